package engine_test

import (
	"fmt"
	"math"
	"strings"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) func(tester) T {
	return func(t tester) T {
		t.Helper()
		if err != nil {
			t.Fatalf("%v", err)
		}
		return value
	}
}

func check(t tester, err error) {
	t.Helper()
	must(0, err)(t)
}

func start(t tester, options engine.Options, graphs ...*graph.Graph) *engine.Runner {
	t.Helper()
	runner := must(must(engine.Compile(options, graphs...))(t).Start())(t)
	t.Cleanup(func() { check(t, runner.Close()) })
	return runner
}

func run(t tester, options engine.Options, g *graph.Graph, inputs engine.Tensors) engine.Tensors {
	t.Helper()
	return must(start(t, options, g).Run(g, inputs))(t)
}

var random, ints, fixed = sample.Random, opcases.Ints, opcases.Fixed

func allCases() (cases []opcases.Case) {
	for _, group := range opcases.Groups {
		cases = append(cases, group.Cases...)
	}
	return cases
}

// graphOf returns a graph of one case, and values for its inputs.
func graphOf(c opcases.Case, dtype tensor.DType) (*graph.Graph, engine.Tensors) {
	g := graph.New(c.Name)
	return g, c.AddTo(g, "", dtype, nil)
}

func floats(values ...float32) *tensor.Tensor { return tensor.FromFloat32s(values, len(values)) }

// requireClose allows an error of tolerance times the largest wanted magnitude, or 1.
func requireClose(t tester, what string, got, want *tensor.Tensor, tolerance float64) {
	t.Helper()
	if got.String() != want.String() {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
	gots, wants, scale := got.Float32s(), want.Float32s(), 1.0
	for _, x := range wants {
		if magnitude := math.Abs(float64(x)); magnitude > scale && !math.IsInf(magnitude, 0) {
			scale = magnitude
		}
	}
	for i, x := range wants {
		if gots[i] != x && !(math.Abs(float64(gots[i]-x)) <= tolerance*scale) {
			t.Fatalf("%s[%d] is %v, want %v", what, i, gots[i], x)
		}
	}
}

func requireAllClose(t tester, got, want engine.Tensors, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d outputs, want %d", len(got), len(want))
	}
	for name := range want {
		requireClose(t, name, got[name], want[name], tolerance)
	}
}

func requireError(t tester, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(err), word) {
			t.Fatalf("error %q does not mention %q", fmt.Sprint(err), word)
		}
	}
}
