package loss

import (
	"fmt"
	"math"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
)

// nllLoss is TRL's name for the cross-entropy that a preference loss adds.
const nllLoss = "nll_loss"

// dpo is a weighted sum of TRL's losses, which compare the answers' log-ratios to the reference.
func dpo(c config.Objective) objective.Objective {
	var terms []string
	for i, name := range c.Losses {
		terms = append(terms, fmt.Sprint(c.LossWeights[i], " ", name))
	}
	means := func(b objective.Batch) objective.Means {
		good, bad := sumOf(b, objective.Chosen), sumOf(b, objective.Rejected)
		r := rewards{
			chosen:   graph.Scale(graph.Sub(good, b.Reference(objective.Chosen)), c.Beta),
			rejected: graph.Scale(graph.Sub(bad, b.Reference(objective.Rejected)), c.Beta),
			batch:    b, beta: c.Beta, smoothing: c.LabelSmoothing,
		}
		means, losses := r.measures(good, bad), graph.Scale(good, 0)
		for i, name := range c.Losses {
			if weight := c.LossWeights[i]; name == "sft" {
				means[nllLoss] = objective.Mean{Of: graph.Neg(good), Per: objective.Chosen, Weight: means[nllLoss].Weight + weight}
			} else if weight != 0 {
				losses = graph.Add(losses, graph.Scale(pairLosses[name](r), weight))
			}
		}
		means[objective.Loss] = objective.Mean{Of: losses}
		return means
	}
	name := fmt.Sprintf("DPO with %s, beta %v and smoothing %v", strings.Join(terms, " + "), c.Beta, c.LabelSmoothing)
	return objective.Objective{Name: name, Rows: objective.Pairs, NoDropout: true, Means: means}
}

// sumOf and meanOf return each row's log-probability in a part, in all and for each label.
func sumOf(b objective.Batch, part objective.Part) graph.Value { return b.ByRow(b.LogProbs(), part) }

func meanOf(b objective.Batch, part objective.Part) graph.Value {
	return graph.Div(sumOf(b, part), b.Lengths(part))
}

// rewards is what a loss takes each pair's answers to be worth.
type rewards struct {
	chosen, rejected graph.Value

	batch           objective.Batch
	beta, smoothing float64
}

func (r rewards) margin() graph.Value { return graph.Sub(r.chosen, r.rejected) }

// marginPerLabel divides each reward by the length of its answer.
func (r rewards) marginPerLabel() graph.Value {
	return graph.Sub(
		graph.Div(r.chosen, r.batch.Lengths(objective.Chosen)), graph.Div(r.rejected, r.batch.Lengths(objective.Rejected)))
}

// measures returns what TRL logs of pairs, given the log-probabilities that the rewards were made of.
func (r rewards) measures(good, bad graph.Value) objective.Means {
	return objective.Means{
		ChosenReward: {Of: r.chosen}, RejectedReward: {Of: r.rejected},
		RewardMargin: {Of: r.margin()}, RewardAccuracy: {Of: graph.Less(r.rejected, r.chosen)},
		"logps/chosen": {Of: good}, "logps/rejected": {Of: bad},
	}
}

// surprise is -log sigmoid(x), in a form that is finite for any x.
func surprise(x graph.Value) graph.Value { return graph.Softplus(graph.Neg(x)) }

func plus(x graph.Value, c float64) graph.Value { return graph.Add(x, x.Graph().Scalar(c)) }

func square(x graph.Value) graph.Value { return graph.Mul(x, x) }

// pairLosses has each of config.PairLosses but sft.
var pairLosses = map[string]func(rewards) graph.Value{
	"sigmoid":      func(r rewards) graph.Value { return surprise(r.margin()) },
	"sigmoid_norm": func(r rewards) graph.Value { return surprise(r.marginPerLabel()) },
	"hinge":        func(r rewards) graph.Value { return graph.ReLU(plus(graph.Neg(r.margin()), 1)) },
	"ipo":          func(r rewards) graph.Value { return r.missOf(r.marginPerLabel()) },
	"sppo_hard":    func(r rewards) graph.Value { return graph.Add(r.missOf(r.chosen), r.missOf(graph.Neg(r.rejected))) },
	"bco_pair":     func(r rewards) graph.Value { return graph.Add(surprise(r.chosen), graph.Softplus(r.rejected)) },
	"nca_pair": func(r rewards) graph.Value {
		return graph.Add(surprise(r.chosen), graph.Scale(graph.Add(graph.Softplus(r.chosen), graph.Softplus(r.rejected)), 0.5))
	},
	"apo_zero": func(r rewards) graph.Value {
		return graph.Add(graph.Sigmoid(graph.Neg(r.chosen)), graph.Sigmoid(r.rejected))
	},
	"apo_down": func(r rewards) graph.Value {
		return graph.Add(graph.Sigmoid(r.chosen), graph.Sigmoid(graph.Neg(r.margin())))
	},
	"robust":   rewards.robust,
	"udpo":     rewards.unbiased,
	"exo_pair": rewards.exo,
	"discopop": rewards.discoPOP,
}

// missOf returns the squared distance of a reward from a half, in the units of a log-ratio.
func (r rewards) missOf(reward graph.Value) graph.Value {
	return square(graph.Scale(plus(reward, -0.5), 1/r.beta))
}

func (r rewards) robust() graph.Value {
	asGiven, flipped := graph.Scale(surprise(r.margin()), 1-r.smoothing), graph.Scale(graph.Softplus(r.margin()), r.smoothing)
	return graph.Scale(graph.Sub(asGiven, flipped), 1/(1-2*r.smoothing))
}

// unbiased is a multiple of -log(sigmoid(m) + odds × sigmoid(-m)), where the odds are those of a flipped pair.
func (r rewards) unbiased() graph.Value {
	odds, loss := r.smoothing/(1-r.smoothing), surprise(r.margin())
	if odds > 0 {
		loss = graph.Sub(loss, surprise(plus(r.margin(), -math.Log(odds))))
	}
	return graph.Scale(loss, (1+math.Sqrt(odds))/(1-math.Sqrt(odds)))
}

// exo is the divergence of the model's belief about which answer wins from the smoothed label.
func (r rewards) exo() graph.Value {
	term := func(margin graph.Value, wanted float64) graph.Value {
		return graph.Mul(graph.Sigmoid(margin), plus(graph.Neg(surprise(margin)), -math.Log(wanted)))
	}
	return graph.Add(term(r.margin(), 1-r.smoothing), term(graph.Neg(r.margin()), r.smoothing))
}

// discoPOP blends a logistic loss into an exponential one. The exponential's share goes into its exponent, since it would
// overflow just where that share is 0.
func (r rewards) discoPOP() graph.Value {
	const temperature = 0.05
	gate := graph.Scale(r.margin(), 1/temperature)
	logistic := graph.Mul(surprise(r.margin()), graph.Sigmoid(graph.Neg(gate)))
	return graph.Add(logistic, graph.Exp(graph.Neg(graph.Add(r.margin(), surprise(gate)))))
}
