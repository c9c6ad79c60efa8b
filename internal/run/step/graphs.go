// Package step builds the graphs of a run from its objective, and runs them on one rank.
package step

import (
	"maps"
	"slices"

	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// The names of the graphs' inputs and outputs, besides those of the micro-batch and of the objective's sums.
const (
	inScale = "scale." // before the name of a sum: 1 / its divisor for the whole step
	inOwn   = "own"    // a vector over the data ranks, with a 1 for this one
	inRate  = "learning_rate"
	outNorm = "grad_norm"
)

// Graphs is the entry points of a run's program, and the state that they share.
type Graphs struct {
	*State
	// MicroStep runs one micro-batch forward and backward, and Update ends a step. When a rank has a single
	// micro-batch a step they are the same graph, whose gradients share memory with the activations.
	MicroStep, Update *graph.Graph
	Shape             feed.Shape // of MicroStep

	training *loss.Pass
	sums     map[string]loss.Sum // of MicroStep
	measures []string            // their names, sorted

	evaluation *evaluation // nil if the run never evaluates
	scoring    *scoring    // nil unless the objective's reference is scored before the run
	snapshot   *snapshot   // nil unless it is scored in each step
	sampling   *sampling   // nil if the run never samples
}

// Build builds the graphs that train on a feed, and that evaluate on some others.
func Build(l loss.Loss, c *config.Config, layout config.Layout, training feed.Feed, evaluated []*feed.Fixed) *Graphs {
	gs := &Graphs{State: newState(l.Models(), c, layout)}
	if layout.Accumulation == 1 {
		g := graph.New("step")
		gs.MicroStep, gs.Update = g, g
		gs.descend(gs.differentiate(l, training), c.MaxGradNorm)
	} else {
		gs.MicroStep, gs.Update = graph.New("micro-step"), graph.New("update")
		gs.descend(gs.accumulate(gs.differentiate(l, training)), c.MaxGradNorm)
		sums := gs.Variables[Accumulator]
		foreach.Write(sums, foreach.Zero(foreach.Read(gs.Update, sums)))
	}
	feeds := asFeeds(evaluated)
	if len(feeds) > 0 {
		gs.evaluation = newEvaluation(l, largest(feeds, false), layout.DataRanks())
	}
	gs.addScoring(gs.training, append(feeds, training))
	if gs.training.NeedsSnapshot {
		gs.addSnapshot(l, training.Bounds())
	}
	return gs
}

// BuildEvaluation builds only the graphs that evaluate, for one rank.
func BuildEvaluation(l loss.Loss, evaluated []*feed.Fixed) *Graphs {
	feeds := asFeeds(evaluated)
	gs := &Graphs{evaluation: newEvaluation(l, largest(feeds, false), 1)}
	gs.addScoring(gs.evaluation.pass, feeds)
	return gs
}

func (gs *Graphs) addScoring(p *loss.Pass, feeds []feed.Feed) {
	if p.NeedsReference {
		gs.scoring = newScoring(p.Loss, largest(feeds, p.NeedsKL), p.NeedsKL)
	}
}

func asFeeds(sets []*feed.Fixed) (feeds []feed.Feed) {
	for _, set := range sets {
		feeds = append(feeds, set)
	}
	return feeds
}

// largest returns the bounds of the feeds' micro-batches, and if asked to of their mismatched ones too.
func largest(feeds []feed.Feed, mismatched bool) (most dataset.Counts) {
	for _, f := range feeds {
		most = most.Max(f.Bounds())
		if mismatched {
			most = most.Max(f.MismatchedBounds())
		}
	}
	return most
}

// Measures returns the names of the sums that training measures.
func (gs *Graphs) Measures() []string { return slices.Clone(gs.measures) }

// All returns each graph once.
func (gs *Graphs) All() (all []*graph.Graph) {
	if gs.MicroStep != nil {
		all = slices.Compact([]*graph.Graph{gs.MicroStep, gs.Update})
	}
	if gs.evaluation != nil {
		all = append(all, gs.evaluation.graph)
	}
	if gs.scoring != nil {
		all = append(all, gs.scoring.graph)
	}
	if gs.snapshot != nil {
		all = append(all, gs.snapshot.take, gs.snapshot.score)
	}
	if gs.sampling != nil {
		all = append(all, gs.sampling.all()...)
	}
	return all
}

// terms is a value for each of the objective's measures, and a gradient for each weight that trains.
type terms struct{ measures, grads foreach.List }

// differentiate builds a micro-batch's share of the step. The shares add up to the same, however the step is split.
func (gs *Graphs) differentiate(l loss.Loss, rows feed.Feed) (share terms) {
	g := gs.MicroStep
	gs.training = l.In(g, rows.Bounds())
	gs.training.Train()
	gs.Shape, gs.sums = gs.training.Shape(), gs.training.Sums()
	maps.Copy(gs.sums, gs.training.ExpertSums())
	gs.measures = slices.Sorted(maps.Keys(gs.sums))
	for _, name := range gs.measures {
		scale := g.Input(inScale+name, tensor.Float32)
		share.measures = append(share.measures, graph.Mul(graph.SumBatches(gs.sums[name].Value), scale))
	}
	total := &share.measures[slices.Index(gs.measures, objective.Loss)]
	for i, name := range gs.measures {
		if weight := gs.sums[name].Weight; weight != 0 {
			*total = graph.Add(*total, graph.Scale(share.measures[i], weight))
		}
	}
	share.grads = graph.Grad(gs.lossIn(share), foreach.Read(g, gs.Variables[Weight])...)
	if gs.reproducible {
		for i, grad := range share.grads {
			share.grads[i] = graph.Cast(grad, tensor.Float32) // or ranks would add in bfloat16, and one rank in float32
		}
	}
	return share
}

func (gs *Graphs) lossIn(t terms) graph.Value {
	return t.measures[slices.Index(gs.measures, objective.Loss)]
}

// accumulate makes the micro-step add its share to float32 variables, and returns their sums as the update sees them.
func (gs *Graphs) accumulate(share terms) terms {
	for _, name := range gs.measures {
		var shape []int
		for _, dim := range gs.sums[name].Dims() {
			shape = append(shape, dim.Size())
		}
		gs.add(Accumulator, graph.NewVariable("sum."+name, tensor.Float32, shape...), gs.acrossBatches(gs.whileSummed()))
	}
	for _, t := range gs.trained {
		sum := graph.NewVariable("sum.grad."+t.Variable.Name(), tensor.Float32, t.Variable.Shape()...)
		gs.add(Accumulator, sum, gs.sumLayout(t.Piece))
	}
	sums, addends := gs.Variables[Accumulator], slices.Concat(share.measures, share.grads)
	if gs.reproducible {
		for i, addend := range addends {
			addends[i] = graph.Redistribute(addend, gs.Layouts[sums[i]])
		}
	}
	foreach.Write(sums, foreach.Add(foreach.Read(gs.MicroStep, sums), addends))
	total := foreach.Read(gs.Update, sums)
	return terms{total[:len(gs.measures)], total[len(gs.measures):]}
}

// descend builds the update, which changes nothing unless both the loss and the gradients' norm are finite.
func (gs *Graphs) descend(total terms, maxNorm float64) {
	g := gs.Update
	// The ranks' terms are added here, each where its optimizer state lies: an all-reduce or a reduce-scatter.
	for i, measure := range total.measures {
		total.measures[i] = graph.Redistribute(measure, gs.acrossBatches(mesh.Replicate))
	}
	for i, grad := range total.grads {
		total.grads[i] = graph.Redistribute(grad, gs.stateLayout(gs.trained[i].Piece))
	}
	grads, norm := optim.ClipGradNorm(total.grads, maxNorm)
	finite := graph.Mul(optim.IsFinite(gs.lossIn(total)), optim.IsFinite(norm))
	gs.optimizer.StepIf(finite, grads, g.Input(inRate, tensor.Float32))
	for i, name := range gs.measures {
		g.Output(name, total.measures[i])
	}
	g.Output(outNorm, norm)
}
