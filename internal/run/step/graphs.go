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
	"github.com/shoal/shoal/internal/run/objective"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// The names of the graphs' inputs and outputs, besides those of the micro-batch and of the objective's sums.
const (
	inKeys  = "keys"   // dropout's random bits for each token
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

	evaluate  *graph.Graph // nil if the run never evaluates
	objective objective.Objective
	sums      map[string]objective.Sum // of MicroStep
	measures  []string                 // their names, sorted
}

// Build builds the graphs for micro-batches up to the given sizes. evaluation is zero if the run never evaluates.
func Build(o objective.Objective, c *config.Config, layout config.Layout, training, evaluation dataset.Counts) *Graphs {
	gs := &Graphs{State: newState(o.Models(), c, layout), Shape: feed.NewShape(training), objective: o}
	if layout.Accumulation == 1 {
		g := graph.New("step")
		gs.MicroStep, gs.Update = g, g
		gs.descend(gs.differentiate(), c.MaxGradNorm)
	} else {
		gs.MicroStep, gs.Update = graph.New("micro-step"), graph.New("update")
		gs.descend(gs.accumulate(gs.differentiate()), c.MaxGradNorm)
		sums := gs.Variables[Accumulator]
		foreach.Write(sums, foreach.Zero(foreach.Read(gs.Update, sums)))
	}
	if evaluation.Rows > 0 {
		g := graph.New("evaluate")
		// Each data rank's loss comes out on its own, so that they are added in one order under any layout.
		own := g.BatchInput(inOwn, tensor.Float32, graph.Fixed(layout.DataRanks()))
		loss := o.Sums(feed.NewShape(evaluation).Declare(g))[objective.Loss]
		g.Output(objective.Loss, graph.SumBatches(graph.Mul(own, loss.Value)))
		gs.evaluate = g
	}
	return gs
}

// All returns each graph once.
func (gs *Graphs) All() []*graph.Graph {
	all := slices.Compact([]*graph.Graph{gs.MicroStep, gs.Update})
	if gs.evaluate != nil {
		all = append(all, gs.evaluate)
	}
	return all
}

// terms is a value for each of the objective's measures, and a gradient for each weight that trains.
type terms struct{ measures, grads foreach.List }

// differentiate builds a micro-batch's share of the step. The shares add up to the same, however the step is split.
func (gs *Graphs) differentiate() (share terms) {
	g := gs.MicroStep
	gs.objective.Models()[0].Params.Train(g.BatchInput(inKeys, tensor.Int32, gs.Shape.Tokens))
	gs.sums = gs.objective.Sums(gs.Shape.Declare(g))
	gs.measures = slices.Sorted(maps.Keys(gs.sums))
	for _, name := range gs.measures {
		scale := g.Input(inScale+name, tensor.Float32)
		share.measures = append(share.measures, graph.Mul(graph.SumBatches(gs.sums[name].Value), scale))
	}
	loss := &share.measures[slices.Index(gs.measures, objective.Loss)]
	for i, name := range gs.measures {
		if weight := gs.sums[name].Weight; weight != 0 {
			*loss = graph.Add(*loss, graph.Scale(share.measures[i], weight))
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
