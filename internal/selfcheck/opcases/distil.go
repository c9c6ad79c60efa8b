package opcases

import (
	"math/rand/v2"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/tensor"
)

// frozen returns a constant of x's type, whose values every float type holds exactly.
func frozen(x graph.Value, shape ...int) graph.Value {
	values := sample.Random(rand.New(rand.NewPCG(8, uint64(shape[0]))), shape...).To(tensor.BFloat16)
	return graph.Cast(x.Graph().Constant(values), x.DType())
}

func distilLabels(x graph.Value) graph.Value { return x.Graph().Constant(Ints(10, 0, 3, 3, 7)) }

// divergences has a row's divergence from a narrower teacher, and then its cross-entropy.
func divergences(student graph.Logits, teacherCap float64, options graph.DivergenceOptions) graph.Value {
	teacher := graph.Logits{X: frozen(student.X, 5, 4), Weight: frozen(student.X, vocabulary, 4)}
	teacher.SoftCap = teacherCap
	divergence, crossEntropy := graph.LinearDivergence(student, teacher, distilLabels(student.X), options)
	return graph.Concat(0, divergence, crossEntropy)
}

// logProbs has those of three ids for each row, one of which repeats, and then the row's cross-entropy.
func logProbs(logits graph.Logits) graph.Value {
	ids := logits.X.Graph().Constant(tensor.FromInt32s([]int32{10, 0, 4, 1, 2, 3, 3, 9, 9, 5, 6, 0, 7, 8, 10}, 5, 3))
	picked, crossEntropy := graph.LinearLogProbs(logits, ids, distilLabels(logits.X), 1.5)
	return graph.Concat(1, picked, graph.Reshape(crossEntropy, Fixed(5, 1)...))
}

func capped(x values) graph.Logits {
	return graph.Logits{X: x[0], Weight: x[1], LogitOptions: graph.LogitOptions{SoftCap: 2}}
}

// partlyFrozen has a weight of which only x[1] trains, with rows on both sides of the last class that is covered.
func partlyFrozen(x values) graph.Logits {
	rows := []graph.Range{{Start: 2, End: 4}, {Start: 9, End: 11}}
	return graph.Logits{X: x[0], Weight: graph.ReplaceRows(frozen(x[0], vocabulary, 6), x[1], rows...)}
}

var tempered = graph.DivergenceOptions{Temperature: 2, Classes: vocabulary - 1}

// The gradients of a case that is linear in the results are merged with them. Tanh keeps the two apart.
var distil = []Case{
	{"Divergence", lossCase.Shapes, func(x values) graph.Value {
		return divergences(graph.Logits{X: x[0], Weight: x[1]}, 0, graph.DivergenceOptions{})
	}},
	{"TemperedDivergence", lossCase.Shapes, func(x values) graph.Value { return divergences(capped(x), 3, tempered) }},
	{"UnmergedDivergence", lossCase.Shapes, func(x values) graph.Value {
		return graph.Tanh(divergences(capped(x), 3, tempered))
	}},
	{"PartlyFrozenDivergence", [][]int{{5, 6}, {4, 6}}, func(x values) graph.Value {
		return divergences(partlyFrozen(x), 0, tempered)
	}},
	{"LogProbs", lossCase.Shapes, func(x values) graph.Value { return logProbs(graph.Logits{X: x[0], Weight: x[1]}) }},
	{"UnmergedLogProbs", lossCase.Shapes, func(x values) graph.Value { return graph.Exp(logProbs(capped(x))) }},
	{"PartlyFrozenLogProbs", [][]int{{5, 6}, {4, 6}}, func(x values) graph.Value { return logProbs(partlyFrozen(x)) }},
}
