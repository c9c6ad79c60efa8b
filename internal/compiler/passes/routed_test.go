package passes

import (
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

const experts, chosen = 8, 2

func routedInputs(working tensor.DType) (g *graph.Graph, x, ids graph.Value) {
	g, rows := graph.New("routed"), graph.Dynamic("tokens", tokens)
	return g, g.Input("x", working, rows, graph.Fixed(width)), g.Input("ids", tensor.Int32, rows, graph.Fixed(chosen))
}

func stack(g *graph.Graph, name string, rows, columns int) graph.Value {
	return g.Read(graph.NewVariable(name, tensor.Float32, experts*rows, columns))
}

func TestSectionsOfExpertsShareTheirGradients(t *testing.T) {
	g, x, ids := routedInputs(tensor.Float32)
	w, sum := stack(g, "w", 2*hidden, width), graph.NewVariable("sum", tensor.Float32, experts*2*hidden, width)
	gate := graph.RoutedSection(x, w, ids, experts, graph.Range{End: hidden})
	up := graph.RoutedSection(x, w, ids, experts, graph.Range{Start: hidden, End: 2 * hidden})
	grads := graph.Grad(graph.Sum(graph.Mul(gate, up)), x, w)
	g.Output("dx", grads[0])
	g.Write(sum, graph.Add(g.Read(sum), grads[1]))
	requireCounts(t, compiled(t, g, Options{}), map[string]int{"RoutedProduct": 3, "RoutedOuter": 1, "Add": 0})
}

func TestAnAdaptedQuantizedExpertIsOneProduct(t *testing.T) {
	g, x, ids := routedInputs(tensor.BFloat16)
	codes, scales := graph.Quantize(stack(g, "w", hidden, width), tensor.NF4)
	weights := graph.Cast(graph.Dequantize(codes, scales, tensor.NF4, width), tensor.BFloat16)
	wide := graph.Cast(x, tensor.Float32)
	thin := graph.RoutedMatMul(wide, stack(g, "a", 4, width), ids, experts)
	change := graph.RoutedMatMul(thin, stack(g, "b", hidden, 4), ids, experts)
	y := graph.Add(graph.RoutedMatMul(wide, weights, ids, experts), change)
	g.Output("y", graph.Cast(y, tensor.BFloat16))
	requireCounts(t, compiled(t, g, Options{}), map[string]int{"RoutedProduct": 2, "Dequantize": 0, "Cast": 0, "Add": 0})
}

func TestFrozenExpertsGetNoGradient(t *testing.T) {
	g, x, ids := routedInputs(tensor.Float32)
	trained := g.Read(graph.NewVariable("trained", tensor.Float32, 2*hidden, width))
	w := graph.ReplaceRows(stack(g, "w", hidden, width), trained, graph.Range{Start: 3 * hidden, End: 5 * hidden})
	g.Output("dw", graph.Grad(graph.SumSquares(graph.RoutedMatMul(x, w, ids, experts)), trained)[0])
	f := compiled(t, g, Options{})
	requireCounts(t, f, map[string]int{"RoutedOuter": 1, "Slice": 0})
	for _, n := range f.Nodes {
		if n.Op == ir.RoutedOuter && n.Results[0].Shape[0] != ir.Fixed(2*hidden) {
			t.Errorf("the gradient is %v", n.Results[0].Type)
		}
	}
}

func TestAQuantizedWeightIsRoundedAsItIsPacked(t *testing.T) {
	g, x, ids := routedInputs(tensor.BFloat16)
	codes, scales := graph.Quantize(stack(g, "w", hidden, width), tensor.NF4)
	weights := graph.Cast(graph.Dequantize(codes, scales, tensor.NF4, width), tensor.BFloat16)
	g.Output("dense", graph.MatMulT(x, weights))
	g.Output("routed", graph.RoutedSum(x, weights, ids, experts))
	requireCounts(t, compiled(t, g, Options{}), map[string]int{"Dequantize": 0, "Cast": 0})
}
