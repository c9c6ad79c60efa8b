package graph_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

func TestAShapeErrorNamesTheOpAndTheLine(t *testing.T) {
	g := graph.New("g")
	x := g.Input("x", tensor.Float32, graph.Dynamic("tokens", 9), graph.Fixed(3))
	_, _, line, _ := runtime.Caller(0)
	y := graph.MatMul(x, x)
	// Later ops carry on without effect, and do not hide the first error.
	g.Output("dx", graph.Grad(graph.Sum(graph.Reshape(y, y.Dim(5))), x)[0])

	want := fmt.Sprintf("MatMul at graph_test.go:%d: cannot multiply [tokens≤9 3] by [tokens≤9 3]", line+1)
	if err := g.Err(); !strings.HasPrefix(fmt.Sprint(err), want) {
		t.Errorf("got %q, want %q", err, want)
	}
}

func TestMisuseIsAnErrorAndNoPanic(t *testing.T) {
	for words, misuse := range map[string]func(x, ids graph.Value){
		"do not broadcast":          func(x, ids graph.Value) { graph.Add(x, graph.Cast(ids, tensor.Float32)) },
		"cannot mix":                func(x, ids graph.Value) { graph.Add(graph.Sum(x, 1), ids) },
		"not a float":               func(_, ids graph.Value) { graph.Exp(ids) },
		"not int32":                 func(x, _ graph.Value) { graph.Gather(x, x) },
		"cannot cast":               func(x, _ graph.Value) { graph.Cast(x, tensor.Int32) },
		"cannot view":               func(x, _ graph.Value) { graph.Reshape(x, graph.Fixed(27)) },
		"is not a permutation":      func(x, _ graph.Value) { graph.Transpose(x, 0, 0) },
		"dynamic dimension":         func(x, _ graph.Value) { graph.Slice(x, 0, 0, 1) },
		"[2:4] is outside":          func(x, _ graph.Value) { graph.Slice(x, 1, 2, 4) },
		"cannot join":               func(x, _ graph.Value) { graph.Concat(1, x, graph.Cast(x, tensor.BFloat16)) },
		"no dimension 2":            func(x, _ graph.Value) { graph.Sum(x, 2) },
		"not a value of this graph": func(x, _ graph.Value) { graph.Add(x, graph.New("other").Scalar(1)) },
		"argument 2 is not a value": func(x, _ graph.Value) { graph.Add(x, graph.Value{}) },
		"not a float scalar":        func(x, _ graph.Value) { graph.Grad(x, x) },
		"the weight has shape":      func(x, _ graph.Value) { graph.RMSNorm(x, x, 0) },
		"[tokens heads size]":       func(x, ids graph.Value) { graph.Attention(x, x, x, ids, graph.AttentionOptions{}) },
		"outside [0, 1)":            func(x, ids graph.Value) { graph.Dropout(x, ids, 1) },
		"negative size":             func(x, _ graph.Value) { x.Graph().Iota(graph.Fixed(-1)) },
		"variable v is float32[2]":  func(x, _ graph.Value) { x.Graph().Write(graph.NewVariable("v", tensor.Float32, 2), x) },
		"a substitute of its own shape": func(x, _ graph.Value) {
			with := map[*graph.Variable]*graph.Variable{graph.NewVariable("v", tensor.Float32, 2): graph.NewVariable("w", tensor.Float32)}
			x.Graph().Substitute(with, func() {})
		},
		"f has no gradient": func(x, _ graph.Value) {
			f := graph.Function{Name: "f", Results: []graph.Type{x.Type()}, Run: func(_, _ []*tensor.Tensor) error { return nil }}
			graph.Grad(graph.Sum(graph.Opaque(f, x)[0]), x)
		},
	} {
		g, tokens := graph.New("g"), graph.Dynamic("tokens", 9)
		misuse(g.Input("x", tensor.Float32, tokens, graph.Fixed(3)), g.Input("ids", tensor.Int32, tokens))
		if err := fmt.Sprint(g.Err()); !strings.Contains(err, words) || !strings.Contains(err, "graph_test.go:") {
			t.Errorf("%q does not mention %q and the line", err, words)
		}
	}
}

func TestAScalarDoesNotWidenATensor(t *testing.T) {
	g := graph.New("g")
	brain, half := g.Input("a", tensor.BFloat16, graph.Fixed(2)), g.Input("b", tensor.Float16, graph.Fixed(2))
	if got := fmt.Sprint(graph.Mul(g.Scalar(2), brain), graph.Add(brain, half)); got != "bfloat16[2] float32[2]" {
		t.Errorf("the types are %s", got)
	}
}
