package opcases

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

var recurrent = []Case{
	unaryCase("Softplus", graph.Softplus),
	{"CausalConv", [][]int{{7, 6}, {6, 3}, {6}}, func(x values) graph.Value {
		positions := x[0].Graph().Constant(Ints(0, 1, 2, 3, 0, 0, 1))
		return graph.CausalConv(x[0], x[1], positions, graph.ConvOptions{Bias: x[2], SiLU: true})
	}},
	{"StateSpace", [][]int{{3, 1, 3}, {3, 1, 3}, {3, 6, 2}, {3, 6}}, func(x values) graph.Value {
		return graph.StateSpace(x[0], x[1], x[2], logDecay(x[3]), x[0].Graph().Constant(Ints(0, 0, 1)))
	}},
	{"DeltaRule", [][]int{{3, 2, 3}, {3, 2, 3}, {3, 4, 2}, {3, 4}, {3, 4}}, func(x values) graph.Value {
		beta, positions := graph.Sigmoid(wide(x[4])), x[0].Graph().Constant(Ints(0, 1, 2))
		return graph.DeltaRule(x[0], graph.Scale(x[1], 0.5), x[2], logDecay(x[3]), beta, positions)
	}},
}

func wide(x graph.Value) graph.Value { return graph.Cast(x, tensor.Float32) }

func logDecay(x graph.Value) graph.Value { return graph.Neg(graph.Sigmoid(wide(x))) }
