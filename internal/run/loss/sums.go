package loss

import (
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// The names of the sums that a model with experts adds to any objective's.
const (
	// Balance is the routers' balancing loss, under the name that transformers and TRL give it.
	Balance = "aux_loss"
	// ExpertLoad is a table [layers experts] of how often a token chooses each expert, for the layers that have any.
	ExpertLoad = "expert_load"
)

// amongSuffix follows the name of a mean to name the sum that divides it.
const amongSuffix = " among"

// takenNames are those that a line of the log has anyway.
var takenNames = append(strings.Fields(`step epoch grad_norm learning_rate tokens_per_second memory_bytes device_peak_bytes
	skipped runtime expert_imbalance`), "", Balance, ExpertLoad)

// IsTaken reports whether a line of the log has a name whatever the objective.
func IsTaken(name string) bool { return name == objective.Loss || slices.Contains(takenNames, name) }

// A Sum is a float32 measure of a micro-batch. It is a scalar, or a table that is only recorded.
type Sum struct {
	graph.Value
	// Per returns what the sum over a step of that size is divided by.
	Per func(step dataset.Counts) int
	// Weight, unless 0, multiplies the step's mean, which is then added to the loss.
	Weight float64
}

func rows(c dataset.Counts) int   { return c.Rows }
func tokens(c dataset.Counts) int { return c.Tokens }
func once(dataset.Counts) int     { return 1 }

// Sums returns the objective's means as sums, by name. A fault in them becomes the graph's error.
func (p *Pass) Sums() map[string]Sum {
	sums, means := map[string]Sum{}, p.Means(p)
	if _, found := means[objective.Loss]; !found {
		means = objective.Means{objective.Loss: {}}
	}
	for _, name := range slices.Sorted(maps.Keys(means)) {
		m := means[name]
		if fault := p.faultIn(name, m); fault != "" {
			p.g.Failf("Means", "%q %s", name, fault)
			m = objective.Mean{Of: p.LogProbs()}
		}
		sum := Sum{Value: total(m.Of), Per: rows, Weight: m.Weight}
		if m.Per != 0 {
			sum.Per = func(c dataset.Counts) int { return c.LabelsIn(m.Per) }
		}
		if m.Among != (graph.Value{}) {
			sum.Per, sums[name+amongSuffix] = once, Sum{Value: total(m.Among), Per: once}
		}
		sums[name] = sum
	}
	return sums
}

func total(terms graph.Value) graph.Value { return graph.Sum(graph.Cast(terms, tensor.Float32)) }

func (p *Pass) faultIn(name string, m objective.Mean) string {
	switch {
	case m.Of == graph.Value{}:
		return "is missing, or has no terms"
	case slices.Contains(takenNames, name):
		return "is a name that the log already uses; choose another"
	case name == objective.Loss && m.Weight != 0:
		return "cannot have a Weight; scale its terms"
	case m.Among != graph.Value{} && (name == objective.Loss || m.Weight != 0 || m.Per != 0):
		return "has Among, so it can only be logged, and takes neither Per nor Weight"
	case m.Per&^p.parts() != 0:
		return "is divided by labels in a part that these rows do not have"
	}
	return ""
}

// ExpertSums returns the sums of the routers. They belong to training alone.
func (p *Pass) ExpertSums() map[string]Sum {
	p.forward()
	if len(p.routes) == 0 {
		return nil
	}
	sums := map[string]Sum{ExpertLoad: {Value: expertLoad(p.routes), Per: tokens}}
	if p.Model.Balance == 0 {
		return sums
	}
	routes, positions := slices.Clone(p.routes), p.positions()
	if p.shape.Forks {
		whole := p.forks().Spread
		for i, r := range routes {
			routes[i].Chances, routes[i].IDs = graph.Gather(r.Chances, whole), graph.Gather(r.IDs, whole)
		}
		positions = graph.Gather(positions, whole)
	}
	per := func(c dataset.Counts) int { return len(p.Answers()) * c.Rows }
	sums[Balance] = Sum{Value: balance(routes, positions), Per: per, Weight: p.Model.Balance}
	return sums
}

// The names that TRL gives the rewards which a preference loss implies.
const (
	ChosenReward   = "rewards/chosen"
	RejectedReward = "rewards/rejected"
	RewardMargin   = "rewards/margins"
	RewardAccuracy = "rewards/accuracies"
)

// Finish turns the scalar sums of a step, each already divided as its Per says, into the measures to log.
func Finish(measures map[string]float64) {
	for divisor, among := range measures {
		name, found := strings.CutSuffix(divisor, amongSuffix)
		if !found {
			continue
		}
		measures[name] /= among
		delete(measures, divisor)
		if among == 0 {
			delete(measures, name)
		}
	}
	// Where the good and the bad answers are rows of their own, the margin is that between their means.
	chosen, hasChosen := measures[ChosenReward]
	rejected, hasRejected := measures[RejectedReward]
	if _, hasMargin := measures[RewardMargin]; hasChosen && hasRejected && !hasMargin {
		measures[RewardMargin] = chosen - rejected
	}
}
