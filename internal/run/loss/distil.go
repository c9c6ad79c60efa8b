package loss

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
)

// distil weighs each label's divergence from a teacher against its cross-entropy. The square of the temperature keeps the
// divergence's gradient at one size.
func distil(c config.Objective) objective.Objective {
	kd := c.Distillation
	means := func(b objective.Batch) objective.Means {
		var divergence graph.Value
		if kd.Teacher != "" {
			divergence = b.Divergence(kd.Temperature)
		} else {
			divergence = topDivergence(b, kd)
		}
		crossEntropy := graph.Neg(b.LogProbs())
		total := graph.Add(graph.Scale(divergence, kd.Alpha*kd.Temperature*kd.Temperature), graph.Scale(crossEntropy, kd.CEAlpha))
		return objective.Means{
			objective.Loss:  {Of: total, Per: objective.Answer},
			"kl":            {Of: divergence, Per: objective.Answer},
			"cross_entropy": {Of: crossEntropy, Per: objective.Answer},
		}
	}
	name := fmt.Sprintf("KD with alphas %v and %v, temperature %v", kd.Alpha, kd.CEAlpha, kd.Temperature)
	if kd.Teacher == "" {
		name += fmt.Sprintf(", beta %v, normalize %v", kd.Beta, kd.NormalizeTopK)
	}
	return objective.Objective{Name: name, Rows: c.Rows(), Means: means}
}

// topDivergence returns each label's divergence over the tokens that its row lists, as axolotl defines it.
func topDivergence(b objective.Batch, kd config.Distillation) graph.Value {
	teacher, student := b.TopLogProbs(kd.Temperature)
	if kd.NormalizeTopK {
		student = normalize(student)
	}
	switch kd.Beta {
	case 0:
		return divergenceOf(teacher, student)
	case 1:
		return divergenceOf(student, teacher)
	}
	top := graph.Detach(graph.Maximum(teacher, student))
	share := func(x graph.Value, weight float64) graph.Value {
		return graph.Scale(graph.Exp(graph.Sub(x, top)), weight)
	}
	mixture := graph.Add(top, graph.Log(graph.Add(share(teacher, kd.Beta), share(student, 1-kd.Beta))))
	return graph.Add(graph.Scale(divergenceOf(teacher, mixture), kd.Beta), graph.Scale(divergenceOf(student, mixture), 1-kd.Beta))
}

// divergenceOf returns KL(p ‖ q) for each row of log-probabilities.
func divergenceOf(p, q graph.Value) graph.Value {
	return graph.Sum(graph.Mul(graph.Exp(p), graph.Sub(p, q)), 1)
}

// normalize shifts each row of log-probabilities so that its probabilities add up to 1.
func normalize(x graph.Value) graph.Value {
	column := func(perRow graph.Value) graph.Value { return graph.Reshape(perRow, x.Dim(0), graph.Fixed(1)) }
	x = graph.Sub(x, column(graph.Detach(graph.Max(x, 1))))
	return graph.Sub(x, column(graph.Log(graph.Sum(graph.Exp(x), 1))))
}
