package opcases

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// routes gives each of 5 tokens 2 of 4 experts. One expert is idle, one token repeats itself, and some ids name none.
func routes(x graph.Value) graph.Value {
	return x.Graph().Constant(tensor.FromInt32s([]int32{3, 0, 0, 4, 1, 1, -1, 9, 0, 3}, 5, 2))
}

func routedCase(name string, f func(x, weights, ids graph.Value, experts int) graph.Value, shape ...int) Case {
	return Case{name, [][]int{shape, {12, 6}}, func(x values) graph.Value { return f(x[0], x[1], routes(x[0]), 4) }}
}

// gated multiplies two sections of each expert, and leaves a third unused.
func gated(x, weights, ids graph.Value, experts int) graph.Value {
	gate := graph.RoutedSection(x, weights, ids, experts, graph.Range{Start: 0, End: 1})
	return graph.Mul(graph.Tanh(gate), graph.RoutedSection(x, weights, ids, experts, graph.Range{Start: 2, End: 3}))
}

var pickCase = Case{"Pick", [][]int{{5, 4}}, func(x values) graph.Value { return graph.Pick(x[0], routes(x[0])) }}

var routed = []Case{
	pickCase, gradientOf(pickCase),
	unaryCase("TopK", func(x graph.Value) graph.Value { return graph.Pick(x, graph.TopK(x, 3)) }),
	routedCase("RoutedMatMul", graph.RoutedMatMul, 5, 6),
	routedCase("RoutedSum", graph.RoutedSum, 5, 2, 6),
	routedCase("RoutedSections", gated, 5, 6),
	{"RoutedAdapter", [][]int{{5, 6}, {12, 6}, {8, 6}, {12, 2}}, func(x values) graph.Value {
		ids := routes(x[0])
		thin := graph.RoutedMatMul(x[0], x[2], ids, 4)
		return graph.Add(graph.RoutedMatMul(x[0], x[1], ids, 4), graph.RoutedMatMul(thin, x[3], ids, 4))
	}},
	{"RoutedOneToken", [][]int{{1, 2, 6}, {12, 6}}, func(x values) graph.Value {
		return graph.RoutedSum(x[0], x[1], graph.Slice(routes(x[0]), 0, 0, 1), 4)
	}},
	{"RoutedPartlyFrozen", [][]int{{5, 6}, {5, 6}}, func(x values) graph.Value {
		frozen := graph.Broadcast(graph.Cast(x[0].Graph().Scalar(0.5), x[0].DType()), Fixed(12, 6)...)
		weights := graph.ReplaceRows(frozen, x[1], graph.Range{Start: 0, End: 3}, graph.Range{Start: 9, End: 11})
		return graph.RoutedMatMul(x[0], weights, routes(x[0]), 4)
	}},
	{"GradOfRoutedWeights", [][]int{{5, 2, 6}, {12, 6}}, func(x values) graph.Value {
		y := graph.Tanh(graph.RoutedSum(x[0], x[1], routes(x[0]), 4))
		return graph.Grad(graph.Sum(y), x[1])[0]
	}},
}
