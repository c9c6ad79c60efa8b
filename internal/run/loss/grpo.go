package loss

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
)

// grpo makes each answer likelier in proportion to its advantage. TRL's types of loss differ only in the Span.
func grpo(c config.Objective) objective.Objective {
	o := c.GRPO
	means := func(b objective.Batch) objective.Means {
		logProbs := b.LogProbs()
		logRatios, policyLoss := graph.Sub(logProbs, graph.Detach(logProbs)), freshLoss
		if o.Reuses() {
			logRatios, policyLoss = graph.Sub(logProbs, b.SampledLogProbs()), clippedLoss
		}
		losses := policyLoss(b, logRatios, o)
		means := clipRatios(b, logRatios, o)
		if c.Beta != 0 {
			gap := graph.Sub(b.ReferenceLogProbs(), logProbs)
			kl := plus(graph.Sub(graph.Exp(gap), gap), -1)
			if o.CorrectKL {
				kl = graph.Mul(kl, graph.Exp(logRatios))
			}
			losses = graph.Add(losses, graph.Scale(kl, c.Beta))
			means["kl"] = objective.Mean{Of: kl, Per: objective.Answer}
		}
		means[objective.Loss] = objective.Mean{Of: graph.Div(losses, b.ByLabel(b.Column(objective.Span)))}
		return means
	}
	name := fmt.Sprintf("GRPO with beta %v, epsilons %v and %v", c.Beta, o.Epsilon, o.EpsilonHigh)
	if o.SequenceLevel {
		name += ", by sequence"
	}
	if c.Beta != 0 && !o.CorrectKL {
		name += ", plain KL"
	}
	// Dropout would make the model that trains differ from the one that sampled.
	return objective.Objective{Name: name, Rows: objective.Prompts, NoDropout: true, Temperature: o.Temperature, Means: means}
}

// freshLoss is clippedLoss where every ratio is 1. Its value and gradient are the same, but the gradient plainly does not depend
// on the logits, so the compiler makes one sweep over them.
func freshLoss(b objective.Batch, logRatios graph.Value, _ config.GRPOOptions) graph.Value {
	return graph.Neg(graph.Mul(plus(logRatios, 1), b.ByLabel(b.Column(objective.Advantage))))
}

// clippedLoss returns each label's loss, which has no gradient once its ratio has moved far enough the way that it should.
func clippedLoss(b objective.Batch, logRatios graph.Value, o config.GRPOOptions) graph.Value {
	r := ratiosOf(b, logRatios, o)
	clipped := graph.Select(r.isLow(), r.low, graph.Select(r.isHigh(), r.high, r.ratios))
	losses := graph.Neg(graph.Mul(clipped, r.advantages))
	if o.SequenceLevel {
		return b.ByLabel(losses)
	}
	return losses
}

// clipRatios returns the shares of the ratios that are clipped.
func clipRatios(b objective.Batch, logRatios graph.Value, o config.GRPOOptions) objective.Means {
	r := ratiosOf(b, logRatios, o)
	return objective.Means{
		"clip_ratio/low_mean":    {Of: r.isLow(), Per: r.per},
		"clip_ratio/high_mean":   {Of: r.isHigh(), Per: r.per},
		"clip_ratio/region_mean": {Of: graph.Add(r.isLow(), r.isHigh()), Per: r.per},
	}
}

// ratios says how much likelier each label, or each answer, has become since it was sampled.
type ratios struct {
	ratios, advantages graph.Value
	low, high          graph.Value
	per                objective.Part
}

func ratiosOf(b objective.Batch, logRatios graph.Value, o config.GRPOOptions) ratios {
	g := logRatios.Graph()
	r := ratios{advantages: b.Column(objective.Advantage), low: g.Scalar(1 - o.Epsilon), high: g.Scalar(1 + o.EpsilonHigh)}
	if o.SequenceLevel {
		logRatios = graph.Div(b.ByRow(logRatios, objective.Answer), b.Lengths(objective.Answer))
	} else {
		r.advantages, r.per = b.ByLabel(r.advantages), objective.Answer
	}
	r.ratios = graph.Exp(logRatios)
	return r
}

func (r ratios) isLow() graph.Value {
	return graph.Mul(graph.Less(r.ratios, r.low), graph.Less(r.advantages, graph.ZerosLike(r.advantages)))
}

func (r ratios) isHigh() graph.Value {
	return graph.Mul(graph.Less(r.high, r.ratios), graph.Less(graph.ZerosLike(r.advantages), r.advantages))
}
