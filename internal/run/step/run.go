package step

import (
	"context"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/objective"
	"github.com/shoal/shoal/tensor"
)

// A Result is what a step measured. It is the same on every rank.
type Result struct {
	Loss, GradNorm float64
	Others         map[string]float64        // the objective's other measures that are scalars
	Tables         map[string]*tensor.Tensor // and those that are not
}

// Skipped reports whether the update changed nothing, because the loss or its gradient was not finite.
func (r Result) Skipped() bool { return !arith.IsFinite(r.Loss) || !arith.IsFinite(r.GradNorm) }

// Run makes one step at that learning rate. Every rank must call it.
func (gs *Graphs) Run(ctx context.Context, runner *engine.Runner, s feed.Step, rate float64) (r Result, err error) {
	rateInput := tensor.Scalar(float32(rate))
	var outputs engine.Tensors
	for batch := range s.Batches {
		inputs := feed.Tensors(batch)
		inputs[inKeys] = feed.Vector(batch.Keys...)
		for name, sum := range gs.sums {
			inputs[inScale+name] = tensor.Scalar(1 / float32(sum.Per(s.Size)))
		}
		if gs.MicroStep == gs.Update {
			inputs[inRate] = rateInput
		}
		outputs, err = call(ctx, runner, gs.MicroStep, inputs)
		if err != nil {
			return r, err
		}
	}
	if gs.MicroStep != gs.Update {
		outputs, err = call(ctx, runner, gs.Update, engine.Tensors{inRate: rateInput})
		if err != nil {
			return r, err
		}
	}
	scalar := func(name string) float64 { return float64(outputs[name].Float32s()[0]) }
	r = Result{scalar(objective.Loss), scalar(outNorm), map[string]float64{}, map[string]*tensor.Tensor{}}
	for name, sum := range gs.sums {
		if len(sum.Dims()) > 0 {
			r.Tables[name] = outputs[name]
		} else if name != objective.Loss {
			r.Others[name] = scalar(name)
		}
	}
	return r, nil
}

// A Mean is a loss that is being added up.
type Mean struct{ Sum, Divisor float64 }

// Value returns the mean so far.
func (m Mean) Value() float64 { return m.Sum / m.Divisor }

// Evaluate adds the loss of a step's rows to a mean, and trains nothing. Every rank must call it.
func (gs *Graphs) Evaluate(ctx context.Context, runner *engine.Runner, dataRank int, s feed.Step, mean *Mean) error {
	own := tensor.New(tensor.Float32, gs.layout.DataRanks())
	own.Float32s()[dataRank] = 1
	for batch := range s.Batches {
		inputs := feed.Tensors(batch)
		inputs[inOwn] = own
		outputs, err := call(ctx, runner, gs.evaluate, inputs)
		if err != nil {
			return err
		}
		for _, loss := range outputs[objective.Loss].Float32s() {
			mean.Sum += float64(loss)
		}
	}
	mean.Divisor += float64(gs.sums[objective.Loss].Per(s.Size))
	return nil
}

// call runs one entry point, unless the run has been cancelled.
func call(ctx context.Context, runner *engine.Runner, g *graph.Graph, inputs engine.Tensors) (engine.Tensors, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	outputs, err := runner.Run(g, inputs)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // another rank saw it first, and left
	}
	return outputs, err
}
