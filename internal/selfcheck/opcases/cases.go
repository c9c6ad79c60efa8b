// Package opcases has a small case of every op, for the engine's tests and for the check of a device. It only builds graphs.
package opcases

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/tensor"
)

type values = []graph.Value

// A Case builds one op over float inputs of the given shapes.
type Case struct {
	Name   string
	Shapes [][]int
	Build  func(x values) graph.Value
}

// A Group is cases of one kind, few enough to share a graph.
type Group struct {
	Name  string
	Cases []Case
}

// Groups holds every case.
var Groups = []Group{{"binary", binary}, {"unary", unary}, {"shapes", shapes}, {"layers", layers},
	{"attention", attention}, {"routed", routed}, {"recurrent", recurrent}, {"distil", distil}, {"decoding", decoding}}

func unaryCase(name string, f func(graph.Value) graph.Value) Case {
	return Case{name, [][]int{{5, 7}}, func(x values) graph.Value { return f(x[0]) }}
}

func binaryCases(name string, f func(a, b graph.Value) graph.Value) []Case {
	var cases []Case
	for _, shape := range [][]int{{3, 4, 5}, {}, {5}, {3, 1, 1}, {3, 1, 5}} {
		cases = append(cases, Case{fmt.Sprint(name, shape), [][]int{{3, 4, 5}, shape}, func(x values) graph.Value {
			return f(x[0], x[1])
		}})
	}
	return cases
}

func positive(x graph.Value) graph.Value { return graph.Add(graph.Mul(x, x), x.Graph().Scalar(0.5)) }

// Cube is an opaque function with a gradient.
func Cube(x graph.Value) graph.Value {
	wide := graph.Cast(x, tensor.Float32)
	return graph.Cast(graph.Opaque(graph.Function{
		Name: "cube", Results: []graph.Type{wide.Type()},
		Run: func(args, results []*tensor.Tensor) error {
			for i, x := range args[0].Float32s() {
				results[0].Float32s()[i] = x * x * x
			}
			return nil
		},
		Grad: func(args, _, dResults, dArgs []*tensor.Tensor) error {
			for i, x := range args[0].Float32s() {
				dArgs[0].Float32s()[i] = 3 * x * x * dResults[0].Float32s()[i]
			}
			return nil
		},
	}, wide)[0], x.DType())
}

// gradientOf is a case whose own gradient is a second derivative.
func gradientOf(c Case) Case {
	return Case{"GradOf" + c.Name, c.Shapes, func(x values) graph.Value {
		return graph.Grad(graph.SumSquares(c.Build(x)), x[0])[0]
	}}
}

var (
	someRows   = []graph.Range{{Start: 1, End: 3}, {Start: 4, End: 4}, {Start: 6, End: 9}}
	gatherCase = Case{"Gather", [][]int{{6, 5}}, func(x values) graph.Value {
		return graph.Gather(x[0], x[0].Graph().Constant(Ints(4, 0, 4, 5, 4, 1, 0)))
	}}
	layerNormCase = Case{"LayerNorm", [][]int{{5, 9}, {9}, {9}}, func(x values) graph.Value {
		return graph.LayerNorm(x[0], x[1], x[2], 1e-5)
	}}
	lossCase = Case{"LinearCrossEntropy", [][]int{{5, 6}, {11, 6}}, func(x values) graph.Value {
		return graph.LinearCrossEntropy(x[0], x[1], x[0].Graph().Constant(Ints(10, 0, 3, 3, 7)), graph.LogitOptions{})
	}}
)

var binary = slices.Concat(
	binaryCases("Add", graph.Add), binaryCases("Sub", graph.Sub), binaryCases("Mul", graph.Mul),
	binaryCases("Div", func(a, b graph.Value) graph.Value { return graph.Div(a, positive(b)) }),
	binaryCases("Maximum", graph.Maximum), binaryCases("Minimum", graph.Minimum),
	binaryCases("Select", func(a, b graph.Value) graph.Value { return graph.Select(graph.Less(a, b), graph.Neg(a), b) }),
)

var unary = []Case{
	unaryCase("Abs", graph.Abs), unaryCase("Exp", graph.Exp), unaryCase("Sin", graph.Sin),
	unaryCase("Cos", graph.Cos), unaryCase("Tanh", graph.Tanh), unaryCase("Erf", graph.Erf),
	unaryCase("Sigmoid", graph.Sigmoid), unaryCase("ReLU", graph.ReLU), unaryCase("SiLU", graph.SiLU),
	unaryCase("GELU", graph.GELU), unaryCase("GELUTanh", graph.GELUTanh), unaryCase("Opaque", Cube),
	unaryCase("SumSquares", graph.SumSquares),
	unaryCase("Sqrt", func(x graph.Value) graph.Value { return graph.Sqrt(positive(x)) }),
	unaryCase("Log", func(x graph.Value) graph.Value { return graph.Log(positive(x)) }),
	unaryCase("Sign", func(x graph.Value) graph.Value { return graph.Mul(x, graph.Sign(x)) }),
	unaryCase("Dropout", func(x graph.Value) graph.Value {
		return graph.Dropout(x, x.Graph().Constant(Ints(5, 4, 3, 2, 1)), 0.3)
	}),
}

var shapes = []Case{
	unaryCase("Slice", func(x graph.Value) graph.Value { return graph.Slice(x, 1, 2, 6) }),
	unaryCase("SliceRows", func(x graph.Value) graph.Value { return graph.Slice(x, 0, 0, 3) }),
	unaryCase("SumAll", func(x graph.Value) graph.Value { return graph.Sum(x) }),
	unaryCase("SumRows", func(x graph.Value) graph.Value { return graph.Sum(x, 0) }),
	unaryCase("Max", func(x graph.Value) graph.Value { return graph.Max(x, -1) }),
	{"SumApart", [][]int{{3, 4, 5}}, func(x values) graph.Value { return graph.Sum(x[0], 0, 2) }},
	{"Transpose", [][]int{{3, 4, 5}}, func(x values) graph.Value { return graph.Transpose(x[0], 2, 0, 1) }},
	{"Reshape", [][]int{{6, 8}}, func(x values) graph.Value { return graph.Reshape(x[0], Fixed(2, 3, 4, 2)...) }},
	{"Broadcast", [][]int{{3, 1, 5}}, func(x values) graph.Value { return graph.Broadcast(x[0], Fixed(2, 3, 4, 5)...) }},
	{"Concat", [][]int{{3, 2}, {3, 0}, {3, 5}}, func(x values) graph.Value { return graph.Concat(1, x...) }},
}

var layers = []Case{
	{"MatMul", [][]int{{5, 7}, {7, 3}}, func(x values) graph.Value { return graph.MatMul(x[0], x[1]) }},
	{"MatMulT", [][]int{{2, 5, 7}, {2, 3, 7}}, func(x values) graph.Value { return graph.MatMulT(x[0], x[1]) }},
	{"Epilogue", [][]int{{5, 7}, {7, 7}, {7}}, func(x values) graph.Value {
		return graph.Add(x[0], graph.Tanh(graph.Add(graph.MatMul(x[0], x[1]), x[2])))
	}},
	{"RMSNorm", [][]int{{5, 9}, {9}}, func(x values) graph.Value { return graph.RMSNorm(x[0], x[1], 1e-5) }},
	{"SumOfProducts", [][]int{{5, 7}, {3, 7}, {5, 2}, {2, 3}}, func(x values) graph.Value {
		return graph.Add(graph.MatMulT(x[0], x[1]), graph.MatMul(x[2], x[3]))
	}},
	{"ReplaceRows", [][]int{{9, 4}, {5, 4}}, func(x values) graph.Value {
		return graph.ReplaceRows(x[0], x[1], someRows...)
	}},
	{"PartlyFrozen", [][]int{{5, 4}, {6, 4}}, func(x values) graph.Value {
		g := x[0].Graph()
		frozen := graph.Cast(g.Constant(sample.Random(rand.New(rand.NewPCG(1, 1)), 9, 4).To(tensor.BFloat16)), x[0].DType())
		table, ids := graph.ReplaceRows(frozen, x[0], someRows...), g.Constant(Ints(1, 0, 8, 2, 5, 1))
		hidden := graph.MatMul(graph.Scale(graph.MatMulT(graph.Add(x[1], graph.Gather(table, ids)), table), 0.1), table)
		return graph.LinearCrossEntropy(hidden, table, ids, graph.LogitOptions{})
	}},
	gatherCase, layerNormCase, lossCase,
	{"OneRow", [][]int{{1, 7}, {3, 7}, {1, 2}, {2, 3}}, func(x values) graph.Value {
		return graph.Add(graph.MatMulT(x[0], x[1]), graph.MatMul(x[2], x[3]))
	}},
	{"CappedLogits", lossCase.Shapes, func(x values) graph.Value {
		labels := x[0].Graph().Constant(Ints(10, 0, 3, 3, 7))
		return graph.LinearCrossEntropy(x[0], x[1], labels, graph.LogitOptions{SoftCap: 2})
	}},
	gradientOf(gatherCase), gradientOf(layerNormCase), gradientOf(lossCase),
	gradientOf(unaryCase("SiLU", graph.SiLU)),
}
