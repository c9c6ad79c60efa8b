package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

func TestSoftplusKeepsItsDigitsForAnyInput(t *testing.T) {
	xs := []float32{-80, -30, -17, -9, -1, -1e-3, 0, 1e-3, 0.5, 3, 17, 100, 1e30}
	g := graph.New("softplus")
	x := g.Input("x", tensor.Float32, graph.Fixed(len(xs)))
	y := graph.Softplus(x)
	g.Output("y", y)
	g.Output("slope", graph.Grad(graph.Sum(y), x)[0])
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		got := run(t, engine.Options{Device: d}, g, engine.Tensors{"x": tensor.FromFloat32s(xs, len(xs))})
		for i, x := range xs {
			x := float64(x)
			wants := map[string]float64{"y": max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))), "slope": 1 / (1 + math.Exp(-x))}
			for name, want := range wants {
				if value := float64(got[name].Float32s()[i]); !(math.Abs(value-want) <= 5e-7*want) {
					t.Errorf("%s at %v is %v, want %v", name, x, value, want)
				}
			}
		}
	})
}

const mixerHeads, mixerSize = 2, 4

// recurrentMixer is a convolution and the delta rule over the inputs x and positions, with NaNs in any padding. It also
// returns what it can be differentiated by.
func recurrentMixer(g *graph.Graph, bound int) (y graph.Value, xs values) {
	tokens, rng := graph.Dynamic("tokens", bound), rand.New(rand.NewPCG(1, 2))
	x := opcases.NaNPadded(g.Input("x", tensor.Float32, tokens, graph.Fixed(mixerHeads*mixerSize)))
	positions, weight := g.Input("positions", tensor.Int32, tokens), g.Constant(random(rng, mixerHeads*mixerSize, 4))
	options := graph.ConvOptions{Bias: g.Constant(random(rng, mixerHeads*mixerSize)), SiLU: true}
	mixed := graph.CausalConv(x, weight, positions, options)
	v := graph.Reshape(mixed, tokens, graph.Fixed(mixerHeads), graph.Fixed(mixerSize))
	q := graph.Slice(v, 1, 1, 2)
	k := graph.Scale(graph.Tanh(graph.Slice(v, 1, 0, 1)), 0.5)
	beta := graph.Sigmoid(graph.Sum(v, 2))
	logDecay := graph.Scale(beta, -0.02)
	return graph.DeltaRule(q, k, v, logDecay, beta, positions), values{x, weight, options.Bias}
}

func mixerInputs(documents ...int) engine.Tensors {
	positions := sample.Positions(documents...)
	x := random(rand.New(rand.NewPCG(3, 4)), len(positions), mixerHeads*mixerSize)
	return engine.Tensors{"x": x, "positions": ints(positions...)}
}

func TestARecurrenceOverPackedDocumentsIsTheSameOnEachDevice(t *testing.T) {
	g, inputs := graph.New("packed"), mixerInputs(3, 1, 140, 48, 5)
	y, xs := recurrentMixer(g, 250)
	g.Output("y", y)
	for i, grad := range graph.Grad(graph.SumSquares(y), xs...) {
		g.Output(fmt.Sprint("dx", i), grad)
	}
	want := run(t, engine.Options{Unfused: true}, g, inputs)
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		runner := start(t, engine.Options{Device: d}, g)
		requireAllClose(t, must(runner.Run(g, inputs))(t), want, 1e-5)
		disordered := mixerInputs(3, 1, 140, 48, 5)
		disordered["positions"].Int32s()[3] = 7
		_, err := runner.Run(g, disordered)
		requireError(t, err, "token 3 has position 7; positions count up from 0 in each document")
	})
}

func TestRecurrencesRefuseArgumentsThatDoNotFit(t *testing.T) {
	type input = func(shape ...int) graph.Value
	for phrase, build := range map[string]func(x input, positions graph.Value){
		"are not [tokens channels] and [channels taps]": func(x input, positions graph.Value) {
			graph.CausalConv(x(2, 5), x(4, 5), positions, graph.ConvOptions{})
		},
		"the table of states is float32[2 4 5], not float32[2 3 5]": func(x input, positions graph.Value) {
			graph.SlottedCausalConv(x(2, 5), x(5, 4), positions, positions, x(2, 4, 5), graph.ConvOptions{})
		},
		"the value heads (3) must be a fixed multiple of the key heads (2)": func(x input, positions graph.Value) {
			graph.StateSpace(x(2, 2, 4), x(2, 2, 4), x(2, 3, 4), x(2, 3), positions)
		},
		"logDecay is bfloat16[2 1], not float32[2 1]": func(x input, positions graph.Value) {
			graph.StateSpace(x(2, 1, 4), x(2, 1, 4), x(2, 1, 4), graph.Cast(x(2, 1), tensor.BFloat16), positions)
		},
		"argument 6 is not a value of this graph": func(x input, positions graph.Value) {
			graph.DeltaRule(x(2, 1, 4), x(2, 1, 4), x(2, 1, 4), x(2, 1), graph.Value{}, positions)
		},
	} {
		g := graph.New("wrong")
		build(func(shape ...int) graph.Value { return g.Constant(tensor.New(tensor.Float32, shape...)) }, g.Constant(ints(0, 1)))
		requireError(t, g.Err(), phrase)
	}
}
