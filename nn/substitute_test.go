package nn_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

func TestOneGraphReadsAPartlyFrozenMatrixWithAndWithoutASubstitute(t *testing.T) {
	p := nn.NewParams(tensor.Float32).New("w", nn.Init{}, 3, 1)
	p.Freeze()
	check(t, p.Unfreeze(graph.Range{Start: 1, End: 2}))
	rows, other := p.Pieces()[1].Variable, graph.NewVariable("other", tensor.BFloat16, 1, 1)
	g := graph.New("g")
	g.Output("before", p.Value(g))
	g.Substitute(map[*graph.Variable]*graph.Variable{rows: other}, func() {
		g.Output("within", p.Value(g))
		g.Write(rows, graph.Scale(g.Read(rows), 2))
	})
	g.Output("after", p.Value(g))

	program, err := engine.Compile(engine.Options{}, g)
	check(t, err)
	runner, err := program.Start()
	check(t, err)
	t.Cleanup(func() { check(t, runner.Close()) })
	check(t, errors.Join(p.Load(runner, reader(p.Shape(), []float32{1, 2, 3})), runner.Set(other, tensor.FromFloat32s([]float32{7}, 1, 1))))
	for _, substitute := range []float32{7, 14} {
		got, err := runner.Run(g, nil)
		check(t, err)
		for name, middle := range map[string]float32{"before": 2, "within": substitute, "after": 2} {
			if want := []float32{1, middle, 3}; !slices.Equal(got[name].Float32s(), want) {
				t.Errorf("%s is %v, want %v", name, got[name].Float32s(), want)
			}
		}
	}
}
