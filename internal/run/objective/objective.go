// Package objective says what a run minimises.
//
// A loss is a sum over a step's examples, divided by a number that is known on the host before the step. That is why
// it does not depend on how the step is split between micro-batches and ranks.
package objective

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// The names of the sums that have a meaning of their own.
const (
	// Loss is the sum that training minimises, together with any that have a weight. Evaluation measures it alone.
	Loss = "loss"
	// Balance is the routers' balancing loss, under the name that transformers and TRL give it.
	Balance = "aux_loss"
	// ExpertLoad is a table [layers experts] of how often a token chooses each expert, for the layers that have any.
	ExpertLoad = "expert_load"
)

// A Sum is a float32 measure of a micro-batch. It is a scalar, or a table that is only recorded.
type Sum struct {
	graph.Value
	// Per returns what the sum over a step of that size is divided by.
	Per func(step dataset.Counts) int
	// Weight, unless 0, multiplies the step's mean, which is then added to the [Loss].
	Weight float64
}

func labels(c dataset.Counts) int { return c.Labels }
func rows(c dataset.Counts) int   { return c.Rows }
func tokens(c dataset.Counts) int { return c.Tokens }

// An Objective is a loss, with the models that it needs.
type Objective interface {
	// Models lists the model that trains, and then any that are only read. Those must be frozen, and each needs a scope.
	Models() []*assemble.Model
	// Sums returns sums over a micro-batch, by name: the [Loss], and any other measures to log.
	Sums(feed.Batch) map[string]Sum
	// Identity returns the settings that must stay the same for a run to be resumed.
	Identity() checkpoint.Identity
}

// Supervised is the mean cross-entropy of the label tokens, plus the balancing loss of a model that asks for one.
type Supervised struct{ Model *assemble.Model }

// Models implements Objective.
func (s Supervised) Models() []*assemble.Model { return []*assemble.Model{s.Model} }

// Sums implements Objective.
func (s Supervised) Sums(b feed.Batch) map[string]Sum {
	m := s.Model
	states, routes := m.Forward(b.IDs, b.Positions)
	sums := map[string]Sum{Loss: {Value: graph.Sum(m.LossesOf(states, b.LabelAt, b.Labels)), Per: labels}}
	if len(routes) == 0 {
		return sums
	}
	sums[ExpertLoad] = Sum{Value: expertLoad(routes), Per: tokens}
	if m.Balance != 0 {
		sums[Balance] = Sum{Value: balance(routes, b.Positions), Per: rows, Weight: m.Balance}
	}
	return sums
}

// Identity implements Objective. It must stay empty, since the checkpoints of supervised runs name no objective.
func (Supervised) Identity() checkpoint.Identity { return nil }
