package opcases

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

var recurrent = []Case{
	unaryCase("Softplus", graph.Softplus),
	{"CausalConv", [][]int{{7, 5}, {5, 3}}, func(x values) graph.Value {
		return graph.CausalConv(x[0], x[1], threeDocuments(x), graph.ConvOptions{})
	}},
	{"CausalConvSiLU", [][]int{{7, 6}, {6, 4}, {6}}, func(x values) graph.Value {
		return graph.CausalConv(x[0], x[1], threeDocuments(x), graph.ConvOptions{Bias: x[2], SiLU: true})
	}},
	{"CachedCausalConv", [][]int{{2, 6}, {6, 4}, {3, 6}}, func(x values) graph.Value {
		positions := x[0].Graph().Constant(Ints(2, 3))
		out, state := graph.CachedCausalConv(x[0], x[1], positions, wide(x[2]), graph.ConvOptions{SiLU: true})
		return graph.Concat(0, out, graph.Cast(state, out.DType()))
	}},
	{"DeltaRule", [][]int{{7, 2, 3}, {7, 2, 3}, {7, 4, 5}, {7, 4}, {7, 4}}, func(x values) graph.Value {
		return graph.DeltaRule(x[0], short(x[1]), x[2], logDecay(x[3]), graph.Sigmoid(wide(x[4])), threeDocuments(x))
	}},
	{"StateSpace", [][]int{{7, 1, 3}, {7, 1, 3}, {7, 6, 2}, {7, 6}}, func(x values) graph.Value {
		return graph.StateSpace(x[0], x[1], x[2], logDecay(x[3]), threeDocuments(x))
	}},
	{"CachedDeltaRule", [][]int{{2, 2, 3}, {2, 2, 3}, {2, 2, 4}, {2, 2}, {2, 2}, {2, 3, 4}}, func(x values) graph.Value {
		beta, positions := graph.Sigmoid(wide(x[4])), x[0].Graph().Constant(Ints(2, 3))
		out, state := graph.CachedDeltaRule(x[0], short(x[1]), x[2], logDecay(x[3]), beta, positions, wide(x[5]))
		return graph.Concat(1, out, graph.Cast(state, out.DType()))
	}},
}

func threeDocuments(x values) graph.Value { return x[0].Graph().Constant(Ints(0, 1, 2, 3, 0, 0, 1)) }

func wide(x graph.Value) graph.Value { return graph.Cast(x, tensor.Float32) }

// short keeps keys about as short as the delta rule needs them.
func short(x graph.Value) graph.Value { return graph.Scale(x, 0.5) }

func logDecay(x graph.Value) graph.Value { return graph.Neg(graph.Sigmoid(wide(x))) }
