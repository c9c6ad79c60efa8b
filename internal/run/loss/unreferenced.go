package loss

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
)

// orpo adds the answers' odds ratio to the cross-entropy of the prompt and the chosen answer.
func orpo(c config.Objective) objective.Objective {
	means := func(b objective.Batch) objective.Means {
		const whole = objective.Prompt | objective.Chosen
		good, bad := meanOf(b, objective.Chosen), meanOf(b, objective.Rejected)
		odds := graph.Sub(logOdds(good), logOdds(bad))
		means := rewards{chosen: graph.Scale(good, c.ORPOAlpha), rejected: graph.Scale(bad, c.ORPOAlpha)}.measures(good, bad)
		means[objective.Loss] = objective.Mean{Of: graph.Scale(surprise(odds), c.ORPOAlpha)}
		means[nllLoss] = objective.Mean{Of: graph.Neg(sumOf(b, whole)), Per: whole, Weight: 1}
		means["log_odds_ratio"] = objective.Mean{Of: graph.Neg(surprise(odds))}
		means["log_odds_chosen"] = objective.Mean{Of: odds}
		return means
	}
	name := fmt.Sprint("ORPO with alpha ", c.ORPOAlpha)
	return objective.Objective{Name: name, Rows: objective.Pairs, ScorePrompts: true, NoDropout: true, Means: means}
}

// logOdds returns log(p / (1-p)) for a log-probability. By way of tanh, 1-p keeps its digits as p nears 1.
func logOdds(logProb graph.Value) graph.Value {
	const leastDoubt = 1e-10 // float32 gives exactly 0 for an answer that a model is sure of
	t := graph.Tanh(graph.Maximum(graph.Scale(logProb, -0.5), logProb.Graph().Scalar(leastDoubt)))
	return graph.Sub(logProb, graph.Log(graph.Div(graph.Scale(t, 2), plus(t, 1))))
}

// simpo wants a margin between the answers' mean log-probabilities, and adds the chosen one's cross-entropy as CPO does.
func simpo(c config.Objective) objective.Objective {
	means := func(b objective.Batch) objective.Means {
		good, bad := meanOf(b, objective.Chosen), meanOf(b, objective.Rejected)
		r := rewards{chosen: graph.Scale(good, c.Beta), rejected: graph.Scale(bad, c.Beta)}
		means := r.measures(good, bad)
		means[objective.Loss] = objective.Mean{Of: surprise(plus(r.margin(), -c.SimPOGamma))}
		means[nllLoss] = objective.Mean{Of: graph.Neg(sumOf(b, objective.Chosen)), Per: objective.Chosen, Weight: c.CPOAlpha}
		return means
	}
	name := fmt.Sprintf("SimPO with beta %v, gamma %v and alpha %v", c.Beta, c.SimPOGamma, c.CPOAlpha)
	return objective.Objective{Name: name, Rows: objective.Pairs, NoDropout: true, Means: means}
}
