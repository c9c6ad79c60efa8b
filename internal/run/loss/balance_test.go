package loss

import (
	"math"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// Two layers send three tokens to two of four experts. The first two tokens are one document.
func TestBalanceIsTakenForEachDocumentOverAllLayers(t *testing.T) {
	g := graph.New("balance")
	route := func(chances []float32, ids ...int32) family.Route {
		return family.Route{
			Chances: g.Constant(tensor.FromFloat32s(chances, 3, 4)), IDs: g.Constant(tensor.FromInt32s(ids, 3, 2)),
		}
	}
	routes := []family.Route{
		route([]float32{0.4, 0.3, 0.2, 0.1, 0.1, 0.6, 0.3, 0, 0, 0, 0.5, 0.5}, 0, 1, 1, 2, 2, 3),
		route([]float32{0.7, 0.2, 0, 0.1, 0.2, 0.5, 0.1, 0.2, 0.6, 0, 0, 0.4}, 0, 1, 1, 0, 0, 3),
	}
	g.Output(Balance, balance(routes, g.Constant(tensor.FromInt32s([]int32{0, 1, 0}, 3))))
	g.Output(ExpertLoad, expertLoad(routes))
	got := outputsOf(t, g)
	first, second := 4*(0.75*0.35+1*0.4+0.25*0.15), 4*(0.5*0.3+0.5*0.25+1*0.45)
	if sum := float64(got[Balance].Float32s()[0]); !(math.Abs(sum-(first+second)) < 1e-5) {
		t.Errorf("the sum is %v, want %v + %v", sum, first, second)
	}
	if load := got[ExpertLoad].Float32s(); !slices.Equal(load, []float32{1, 2, 2, 1, 3, 2, 0, 1}) {
		t.Errorf("the load is %v", load)
	}
}

// outputsOf runs a graph that has no inputs.
func outputsOf(t *testing.T, g *graph.Graph) engine.Tensors {
	t.Helper()
	program, err := engine.Compile(engine.Options{}, g)
	if err != nil {
		t.Fatal(err)
	}
	runner, err := program.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = runner.Close() })
	outputs, err := runner.Run(g, nil)
	if err != nil {
		t.Fatal(err)
	}
	return outputs
}
