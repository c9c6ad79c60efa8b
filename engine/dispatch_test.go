package engine_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

func TestWorkDividedByHandGivesWhatOneRankDoes(t *testing.T) {
	onAnyMesh(t, dividesAnMLP)
}

// dividesAnMLP gives each rank along some axes a share of the hidden units, however the weights lie.
func dividesAnMLP(t *rapid.T, options engine.Options) {
	const tokens, width = 5, 3
	var axes []mesh.Axis
	for _, axis := range rapid.Permutation(options.Mesh.Axes()).Draw(t, "order") {
		if rapid.Bool().Draw(t, "divides") {
			axes = append(axes, axis)
		}
	}
	rng, units := rand.New(rand.NewPCG(1, 2)), options.Mesh.Size()
	weight, weights := graph.NewVariable("weight", tensor.Float32, units, width), random(rng, units, width)
	gain, gains := graph.NewVariable("gain", tensor.Float32, width), random(rng, width)
	rows := random(rng, tokens, width).Float32s()
	compute := func(options engine.Options, axes []mesh.Axis) []engine.Tensors {
		g := graph.New("divided")
		x := g.BatchInput("x", tensor.Float32, graph.Dynamic("tokens", tokens), graph.Fixed(width))
		own := graph.Own(g.Read(weight), axes...)
		hidden := graph.Cos(graph.MatMulT(graph.Dispatch(graph.Mul(x, g.Read(gain)), axes...), own))
		loss := graph.SumBatches(graph.Sum(graph.Sin(graph.Combine(graph.MatMul(hidden, own), x.Dim(0), axes...))))
		grads := graph.Grad(loss, g.Read(weight), g.Read(gain))
		g.Output("loss", loss)
		g.Output("weight", grads[0])
		g.Output("gain", grads[1])
		return onEveryRank(t, options, g, func(r *engine.Runner, rank *engine.Rank) (engine.Tensors, error) {
			if err := errors.Join(r.Set(weight, weights), r.Set(gain, gains)); err != nil {
				return nil, err
			}
			batch, batches := options.Mesh.Batch(rank.ID())
			start, end := mesh.Span(tokens, batches, batch)
			return r.Run(g, engine.Tensors{"x": tensor.FromFloat32s(rows[start*width:end*width], end-start, width)})
		})
	}
	options.Layouts = map[*graph.Variable]mesh.Layout{weight: drawLayout(t, options.Mesh, 2)}
	want := compute(engine.Options{}, nil)[0]
	for _, got := range compute(options, axes) {
		requireAllClose(t, got, want, 1e-4)
	}
}

func TestMisusedDivisionsAreRefused(t *testing.T) {
	axis := mesh.Axis{Name: "tp", Size: 2}
	for words, build := range map[string]func(x graph.Value) graph.Value{
		"pass it through Combine": func(x graph.Value) graph.Value { return graph.Own(x, axis) },
		"which the mesh lacks":    func(x graph.Value) graph.Value { return graph.Own(x, mesh.Axis{Name: "tp", Size: 4}) },
		"equal shares of 4 rows":  func(x graph.Value) graph.Value { return graph.Own(x, mesh.Axis{Name: "tp", Size: 3}) },
		"named twice":             func(x graph.Value) graph.Value { return graph.Dispatch(x, axis, axis) },
		"but Dispatch gives 3":    func(x graph.Value) graph.Value { return graph.Combine(x, graph.Fixed(3), axis) },
	} {
		g := graph.New("misuse")
		g.Output("y", build(g.Input("x", tensor.Float32, graph.Fixed(4))))
		if _, err := engine.Compile(engine.Options{Mesh: newMesh(t, axis)}, g); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
}

func TestDeviceDividesWorkByHand(t *testing.T) { drawn(t, 5, dividesAnMLP) }
