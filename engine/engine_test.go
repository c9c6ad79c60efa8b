package engine_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

func TestOneCompilationServesEveryLength(t *testing.T) {
	onEachDevice(t, oneCompilationServesEveryLength)
}

func oneCompilationServesEveryLength(t *testing.T, d engine.Device) {
	g, n := graph.New("sum"), graph.Dynamic("tokens", 5)
	x, y := g.Input("x", tensor.Float32, n), g.Input("y", tensor.Float32, n)
	g.Output("dot", graph.Sum(graph.Mul(x, y)))
	runner := start(t, engine.Options{Device: d}, g)
	for _, length := range []int{5, 0, 2} {
		ramp := floats([]float32{1, 2, 3, 4, 5}[:length]...)
		got := must(runner.Run(g, engine.Tensors{"x": ramp, "y": ramp}))(t)
		requireClose(t, "dot", got["dot"], tensor.Scalar(float32(length*(length+1)*(2*length+1)/6)), 0)
	}

	for words, inputs := range map[string]engine.Tensors{
		"input y is missing":             {"x": floats(1)},
		"no input z":                     {"x": floats(1), "y": floats(1), "z": floats(1)},
		"y has 2 tokens, but elsewhere":  {"x": floats(1), "y": floats(1, 2)},
		"float32[6], not float32[tokens": {"x": floats(1, 2, 3, 4, 5, 6), "y": floats(1)},
		"x is int32[1]":                  {"x": ints(1), "y": floats(1)},
	} {
		_, err := runner.Run(g, inputs)
		requireError(t, err, words)
	}
	check(t, runner.Close())
	_, err := runner.Run(g, nil)
	requireError(t, err, "closed")
}

func TestGraphsShareVariablesAndWritesAreSimultaneous(t *testing.T) {
	onEachDevice(t, graphsShareVariablesAndWritesAreSimultaneous)
}

func graphsShareVariablesAndWritesAreSimultaneous(t *testing.T, d engine.Device) {
	a, b := graph.NewVariable("a", tensor.Float32, 2), graph.NewVariable("b", tensor.Float32, 2)
	swap, double := graph.New("swap"), graph.New("double")
	oldA, oldB := swap.Read(a), swap.Read(b)
	swap.Write(a, oldB)
	swap.Write(b, oldA)
	before := double.Read(a)
	double.Write(a, graph.Scale(before, 2))
	double.Write(a, graph.Add(double.Read(a), double.Scalar(1)))
	double.Output("growth", graph.Sub(double.Read(a), before))

	runner := start(t, engine.Options{Device: d}, swap, double)
	check(t, errors.Join(runner.Set(a, floats(1, 2)), runner.Set(b, floats(3, 4))))
	must(runner.Run(swap, nil))(t)
	requireClose(t, "growth", must(runner.Run(double, nil))(t)["growth"], floats(4, 5), 0)
	requireClose(t, "a", must(runner.Get(a))(t), floats(7, 9), 0)
	requireClose(t, "b", must(runner.Get(b))(t), floats(1, 2), 0)

	requireError(t, runner.Set(a, floats(1)), "variable a has shape [2]")
	requireError(t, runner.Set(graph.NewVariable("c", tensor.Float32, 1), floats(1)), "variable c")
	requireError(t, runner.ReadRows(a, 2, floats(0)), "row 2")
	other := graph.New("other")
	other.Output("a", other.Read(graph.NewVariable("a", tensor.Float32, 2)))
	_, err := engine.Compile(engine.Options{Device: d}, swap, other)
	requireError(t, err, "two variables are named a")
}

func TestBadIndicesFailTheRun(t *testing.T) { onEachDevice(t, badIndicesFailTheRun) }

func badIndicesFailTheRun(t *testing.T, d engine.Device) {
	for words, build := range map[string]func(x, bad graph.Value) graph.Value{
		"Gather at engine_test.go": graph.Gather,
		"3, at position 1, is outside [0, 3)": func(x, bad graph.Value) graph.Value {
			return graph.LinearCrossEntropy(x, x, bad, graph.LogitOptions{})
		},
		"token 1 has position 3": func(x, bad graph.Value) graph.Value {
			x = graph.Reshape(x, fixed(3, 1, 2)...)
			return graph.Attention(x, x, x, bad, graph.AttentionOptions{})
		},
	} {
		g := graph.New("bad")
		g.Output("y", build(g.Constant(tensor.New(tensor.Float32, 3, 2)), g.Constant(ints(0, 3, 1))))
		_, err := start(t, engine.Options{Device: d}, g).Run(g, nil)
		requireError(t, err, words)
	}
}

func TestOpaqueRunsOnceAndInOrderBetweenCompiledRegions(t *testing.T) {
	onEachDevice(t, opaqueRunsOnceAndInOrderBetweenCompiledRegions)
}

func opaqueRunsOnceAndInOrderBetweenCompiledRegions(t *testing.T, d engine.Device) {
	var calls []string
	failure := errors.New("the disk is full")
	note := func(name string, x graph.Value) {
		graph.Opaque(graph.Function{Name: name, Run: func(args, _ []*tensor.Tensor) error {
			calls = append(calls, fmt.Sprint(name, args[0].Float32s()))
			if len(args[0].Bytes()) == 0 {
				return failure
			}
			return nil
		}}, x)
	}
	g := graph.New("step")
	x := g.Input("x", tensor.Float32, graph.Dynamic("n", 4))
	var y graph.Value
	g.Block(func() {
		y = graph.Scale(opcases.Cube(graph.Neg(x)), 2)
		note("late", y)
		note("early", x)
		note("early", x)
	})
	g.Output("dx", graph.Grad(graph.Sum(y), x)[0])

	program := must(engine.Compile(engine.Options{Device: d, Recompute: true}, g))(t)
	breaks := regexp.MustCompile(`step calls (.*), from`).FindAllStringSubmatch(program.Explain(), -1)
	if len(breaks) != 5 || breaks[4][1] != "the gradient of cube" ||
		!strings.Contains(program.Explain(), "step calls late, from engine_test.go:") {
		t.Errorf("wrong breaks:\n%s", program.Explain())
	}
	runner := start(t, engine.Options{Device: d, Recompute: true}, g)
	requireClose(t, "dx", must(runner.Run(g, engine.Tensors{"x": floats(1, 2)}))(t)["dx"], floats(-6, -24), 0)
	if want := []string{"late[-2 -16]", "early[1 2]", "early[1 2]"}; !slices.Equal(calls, want) {
		t.Errorf("calls were %v, want %v", calls, want)
	}
	if _, err := runner.Run(g, engine.Tensors{"x": floats()}); !errors.Is(err, failure) {
		t.Errorf("the function's error came back as %v", err)
	}
	_, err := engine.Compile(engine.Options{FullGraph: true}, g)
	requireError(t, err, "graph break", "cube", "cases.go:")
}

func TestFusionKeepsRoundingPoints(t *testing.T) { onEachDevice(t, fusionKeepsRoundingPoints) }

func fusionKeepsRoundingPoints(t *testing.T, d engine.Device) {
	g, rng := graph.New("rounding"), rand.New(rand.NewPCG(1, 1))
	w := g.Input("w", tensor.Float32, fixed(40, 40)...)
	x := graph.Cast(g.Input("x", tensor.Float32, fixed(33, 40)...), tensor.BFloat16)
	product := graph.MatMulT(x, graph.Cast(w, tensor.BFloat16))
	y := graph.Cast(graph.Mul(graph.Add(product, x), graph.Cast(graph.Exp(x), tensor.Float16)), tensor.BFloat16)
	g.Output("y", y)
	g.Output("dw", graph.Grad(graph.Sum(y), w)[0])
	inputs := engine.Tensors{"x": random(rng, 33, 40), "w": random(rng, 40, 40)}
	got := run(t, engine.Options{Device: d}, g, inputs)
	want := run(t, engine.Options{Unfused: true}, g, inputs)
	requireClose(t, "y", got["y"], want["y"], 0)
	tolerances := map[string]float64{"cpu": 0, tooltest.Device(): 1e-6} // XLA sums in its own order
	requireClose(t, "dw", got["dw"], want["dw"], tolerances[d.String()])
	if dw := got["dw"]; slices.Equal(dw.Float32s(), dw.To(tensor.BFloat16).Float32s()) {
		t.Error("the master weight's gradient was rounded to bfloat16")
	}
}
