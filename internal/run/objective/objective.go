// Package objective says what a run minimises.
//
// A loss is a sum over a step's examples, divided by one number that is known on the host before the step. That is why
// it does not depend on how the step is split between micro-batches and ranks.
package objective

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// Loss is the name of the sum that training minimises.
const Loss = "loss"

// An Objective is a loss, with the models that it needs.
type Objective interface {
	// Models lists the model that trains, and then any that are only read. Those must be frozen, and each needs a scope.
	Models() []*assemble.Model
	// Sums returns scalar sums over a micro-batch, by name: the [Loss], and any other measures to log.
	Sums(feed.Batch) map[string]graph.Value
	// Divisor returns what the sums over a step of that size are divided by.
	Divisor(step dataset.Counts) float64
	// Identity returns the settings that must stay the same for a run to be resumed.
	Identity() checkpoint.Identity
}

// Supervised is the mean cross-entropy of the label tokens.
type Supervised struct{ Model *assemble.Model }

// Models implements Objective.
func (s Supervised) Models() []*assemble.Model { return []*assemble.Model{s.Model} }

// Sums implements Objective.
func (s Supervised) Sums(b feed.Batch) map[string]graph.Value {
	return map[string]graph.Value{Loss: graph.Sum(s.Model.Losses(b.IDs, b.Positions, b.LabelAt, b.Labels))}
}

// Divisor implements Objective.
func (Supervised) Divisor(step dataset.Counts) float64 { return float64(step.Labels) }

// Identity implements Objective. It must stay empty, since the checkpoints of supervised runs name no objective.
func (Supervised) Identity() checkpoint.Identity { return nil }
