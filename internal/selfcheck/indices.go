package selfcheck

import (
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// badIndices checks that an index out of range gives the CPU's error, and not a result or a fault of the device's.
func badIndices(t *Trial) error {
	const rows = 3
	g := graph.New("indices")
	x := g.Input("x", tensor.Float32, opcases.Fixed(rows, 2)...)
	indices := func(name string) graph.Value { return g.Input(name, tensor.Int32, graph.Fixed(rows)) }
	heads := graph.Reshape(x, opcases.Fixed(rows, 1, 2)...)
	g.Output("gathered", graph.Gather(x, indices("ids")))
	g.Output("losses", graph.LinearCrossEntropy(x, x, indices("labels"), graph.LogitOptions{}))
	g.Output("mixed", graph.Attention(heads, heads, heads, indices("positions"), graph.AttentionOptions{}))

	onCPU, err := engine.Compile(engine.Options{Threads: 1}, g)
	if err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	onDevice, err := engine.Compile(engine.Options{Device: t.device}, g)
	if err != nil {
		return err
	}
	for _, name := range []string{"ids", "labels", "positions"} {
		for _, index := range []int32{rows, -1, 1 << 30} {
			good := opcases.Ints(0, 1, 2)
			inputs := engine.Tensors{"x": tensor.New(tensor.Float32, rows, 2), "ids": good, "labels": good, "positions": good}
			inputs[name] = opcases.Ints(0, index, 0)
			got, want := errorOf(onDevice, g, inputs), errorOf(onCPU, g, inputs)
			same := got != nil && want != nil && got.Error() == want.Error()
			t.expect(same, "with %d among the %s the error is %q, want %q", index, name, fmt.Sprint(got), fmt.Sprint(want))
		}
	}
	return nil
}

// errorOf gives each run a runner of its own, since an error may end one.
func errorOf(program *engine.Program, g *graph.Graph, inputs engine.Tensors) error {
	runner, err := program.Start()
	if err != nil {
		return err
	}
	_, err = runner.Run(g, inputs)
	return errors.Join(err, runner.Close())
}
