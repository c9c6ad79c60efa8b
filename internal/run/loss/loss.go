// Package loss holds shoal's own objectives, and turns any objective into sums over a micro-batch.
//
// A loss is a sum over a step's examples, divided by a number that is known on the host before the step. That is why
// it does not depend on how the step is split between micro-batches and ranks.
package loss

import (
	"cmp"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/objective"
)

// A Loss is an objective, with the models that it reads.
type Loss struct {
	objective.Objective
	Model   *assemble.Model
	Teacher *assemble.Model // nil if the run has none
	// ForksInAttention says that the device's attention takes a pair's answers as they lie.
	ForksInAttention bool
}

// Of returns the objective that a config asks for.
func Of(c config.Objective) objective.Objective {
	switch c.Method {
	case config.OwnLoss:
		own := *c.Own
		if c.Samples() { // the model that trains must be the one that sampled
			own.Temperature, own.NoDropout = cmp.Or(own.Temperature, c.GRPO.Temperature), true
		}
		return own
	case config.DPO, config.IPO:
		return dpo(c)
	case config.ORPO:
		return orpo(c)
	case config.SimPO:
		return simpo(c)
	case config.KTO:
		return kto(c)
	case config.GRPO:
		return grpo(c)
	case config.Reward:
		return reward(c)
	case config.ProcessReward:
		return processReward
	case config.Distil:
		return distil(c)
	}
	return supervised
}

// supervised is the mean cross-entropy of the labels. It has no name, since the checkpoints of supervised runs have none.
var supervised = objective.Objective{Means: func(b objective.Batch) objective.Means {
	return objective.Means{objective.Loss: {Of: graph.Neg(b.LogProbs()), Per: objective.Answer}}
}}

// Models lists the model that trains, and then any that are only read. Those are frozen, and each has a scope.
func (l Loss) Models() []*assemble.Model {
	if l.Teacher == nil {
		return []*assemble.Model{l.Model}
	}
	return []*assemble.Model{l.Model, l.Teacher}
}

// Identity returns the settings that must stay the same for a run to be resumed.
func (l Loss) Identity() checkpoint.Identity {
	if l.Name == "" {
		return nil
	}
	return checkpoint.Identity{"the objective": l.Name}
}
