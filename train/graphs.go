package train

import (
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// The names of the graphs' inputs and outputs.
const (
	inIDs       = "ids"
	inPositions = "positions"
	inKeys      = "keys"
	inLabelAt   = "label_at"
	inLabels    = "labels"
	inScale     = "scale" // 1 / the label tokens of the whole step
	inOwn       = "own"   // a vector over the data ranks, with a 1 for this one
	inRate      = "learning_rate"

	outLoss = "loss"
	outNorm = "grad_norm"
)

// graphs holds the entry points of a run's program, and the state that they share.
type graphs struct {
	// microStep runs one micro-batch forward and backward, and update ends a step. When a rank has a single
	// micro-batch a step they are the same graph, whose gradients share memory with the activations.
	microStep, update *graph.Graph
	evaluate          *graph.Graph // nil if the run never evaluates

	shape        batchShape        // of microStep
	weights      []*graph.Variable // those that train
	frozen       []*graph.Variable
	accumulators []*graph.Variable
	optimizer    *optim.Optimizer

	places  []pieceLayouts // for each weight
	layouts map[*graph.Variable]mesh.Layout
}

// buildGraphs builds the program for micro-batches up to the given sizes. Validation is zero if there is none.
func buildGraphs(model *family.Model, c *config.Config, s sharding, training, validation dataset.Counts) *graphs {
	gs := &graphs{shape: newBatchShape(training), layouts: map[*graph.Variable]mesh.Layout{}}
	gs.declareState(model, c, s)
	if c.GradientAccumulationSteps == 1 {
		g := graph.New("step")
		gs.microStep, gs.update = g, g
		gs.descend(gs.differentiate(model, s), c.MaxGradNorm)
	} else {
		gs.microStep, gs.update = graph.New("micro-step"), graph.New("update")
		gs.descend(gs.accumulate(gs.differentiate(model, s), s), c.MaxGradNorm)
		foreach.Write(gs.accumulators, foreach.Zero(foreach.Read(gs.update, gs.accumulators)))
	}
	if validation.Rows > 0 {
		gs.evaluate = graph.New("evaluate")
		// Each data rank's loss comes out on its own, so that they are added in one order under any layout.
		own := gs.evaluate.BatchInput(inOwn, tensor.Float32, graph.Fixed(s.DataRanks()))
		gs.evaluate.Output(outLoss, graph.SumBatches(graph.Mul(own, newBatchShape(validation).loss(gs.evaluate, model))))
	}
	return gs
}

// declareState lists the weights, makes the optimizer, and places both.
func (gs *graphs) declareState(model *family.Model, c *config.Config, s sharding) {
	var params []optim.Param
	for _, p := range model.Params.All() {
		for _, piece := range p.Pieces() {
			if !piece.Trains {
				gs.frozen, gs.layouts[piece.Variable] = append(gs.frozen, piece.Variable), s.layoutsOf(p, piece).weight
				continue
			}
			param := optim.Param{Variable: piece.Variable, State: statePrecision(c, piece.Variable)}
			if p.Decays() {
				param.WeightDecay = c.WeightDecay
			}
			gs.weights, params = append(gs.weights, piece.Variable), append(params, param)
			gs.places = append(gs.places, s.layoutsOf(p, piece))
		}
	}
	gs.optimizer = optim.New("optimizer", updateRule(c), params)
	for i, w := range gs.weights {
		gs.layouts[w] = gs.places[i].weight
		for _, state := range gs.optimizer.StateOf(i) {
			gs.layouts[state] = gs.places[i].state
		}
	}
}

func statePrecision(c *config.Config, weight *graph.Variable) optim.Precision {
	switch {
	case c.Optimizer == config.AdamW8Bit:
		return optim.EightBitState
	case weight.DType() == tensor.BFloat16:
		return optim.BFloat16State
	}
	return optim.Float32State
}

func updateRule(c *config.Config) optim.Rule {
	args := c.OptimArgs
	if c.Optimizer == config.SGD {
		return optim.SGD{
			Momentum: args.Momentum, Dampening: args.Dampening, Nesterov: args.Nesterov, Maximize: args.Maximize,
		}
	}
	return optim.AdamW{Beta1: c.AdamBeta1, Beta2: c.AdamBeta2, Epsilon: c.AdamEpsilon, Maximize: args.Maximize}
}

// all returns each graph once.
func (gs *graphs) all() []*graph.Graph {
	all := slices.Compact([]*graph.Graph{gs.microStep, gs.update})
	if gs.evaluate != nil {
		all = append(all, gs.evaluate)
	}
	return all
}

// objective is a loss with its gradient for each weight.
type objective struct {
	loss  graph.Value
	grads foreach.List
}

// differentiate builds a micro-batch's share of the step's objective. The shares add up to the mean over all label
// tokens, however the step is split.
func (gs *graphs) differentiate(model *family.Model, s sharding) objective {
	g := gs.microStep
	model.Params.Train(g.BatchInput(inKeys, tensor.Int32, gs.shape.tokens))
	loss := graph.Mul(graph.SumBatches(gs.shape.loss(g, model)), g.Input(inScale, tensor.Float32))
	grads := graph.Grad(loss, foreach.Read(g, gs.weights)...)
	for i := 0; s.reproducible && i < len(grads); i++ {
		grads[i] = graph.Cast(grads[i], tensor.Float32) // or ranks would add in bfloat16, and one rank in float32
	}
	return objective{loss, grads}
}

// accumulate makes the micro-step add its share to float32 variables, and returns their sums as the update sees them.
func (gs *graphs) accumulate(share objective, s sharding) objective {
	declare := func(name string, layout mesh.Layout, shape ...int) {
		sum := graph.NewVariable(name, tensor.Float32, shape...)
		gs.accumulators, gs.layouts[sum] = append(gs.accumulators, sum), layout
	}
	declare("sum.loss", acrossBatches(s.whileSummed()))
	for i, w := range gs.weights {
		declare("sum.grad."+w.Name(), gs.places[i].sum, w.Shape()...)
	}
	terms := append(foreach.List{share.loss}, share.grads...)
	for i := 0; s.reproducible && i < len(terms); i++ {
		terms[i] = graph.Redistribute(terms[i], gs.layouts[gs.accumulators[i]])
	}
	foreach.Write(gs.accumulators, foreach.Add(foreach.Read(gs.microStep, gs.accumulators), terms))
	sums := foreach.Read(gs.update, gs.accumulators)
	return objective{sums[0], sums[1:]}
}

// descend builds the update, which changes nothing unless both the loss and the gradients' norm are finite.
func (gs *graphs) descend(total objective, maxNorm float64) {
	g := gs.update
	// The ranks' terms are added here, each where its optimizer state lies: an all-reduce or a reduce-scatter.
	total.loss = graph.Redistribute(total.loss, acrossBatches(mesh.Replicate))
	for i, grad := range total.grads {
		total.grads[i] = graph.Redistribute(grad, gs.places[i].state)
	}
	grads, norm := optim.ClipGradNorm(total.grads, maxNorm)
	finite := graph.Mul(optim.IsFinite(total.loss), optim.IsFinite(norm))
	gs.optimizer.StepIf(finite, grads, g.Input(inRate, tensor.Float32))
	g.Output(outLoss, total.loss)
	g.Output(outNorm, norm)
}

// batchShape holds the lengths that vary between micro-batches. They are bounded by the largest in the run, so one
// compilation serves every packing.
type batchShape struct{ tokens, labels graph.Dim }

func newBatchShape(largest dataset.Counts) batchShape {
	tokens := graph.Packed("tokens", largest.Tokens, largest.Rows, largest.Longest)
	return batchShape{tokens, graph.Dynamic("labels", largest.Labels)}
}

// loss declares a rank's micro-batch as inputs of g, and returns the sum of its label tokens' losses.
func (s batchShape) loss(g *graph.Graph, model *family.Model) graph.Value {
	return graph.Sum(model.Losses(
		g.BatchInput(inIDs, tensor.Int32, s.tokens), g.BatchInput(inPositions, tensor.Int32, s.tokens),
		g.BatchInput(inLabelAt, tensor.Int32, s.labels), g.BatchInput(inLabels, tensor.Int32, s.labels)))
}

// batchInputs returns the inputs that loss declares.
func batchInputs(b *dataset.MicroBatch) engine.Tensors {
	return engine.Tensors{
		inIDs: vector(b.IDs), inPositions: vector(b.Positions),
		inLabelAt: vector(b.LabelAt), inLabels: vector(b.Labels),
	}
}

func vector(values []int32) *tensor.Tensor { return tensor.FromInt32s(values, len(values)) }
