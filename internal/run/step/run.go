package step

import (
	"context"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// A Runner runs the graphs on one rank. All ranks must make the same calls.
type Runner struct {
	*Graphs
	Engine    *engine.Runner
	Rank      *comm.Rank
	DataRank  int
	Reference *loss.Reference
}

// A Result is what a step measured. It is the same on every rank, but for the measures of its [feed.Step].
type Result struct {
	Loss, GradNorm float64
	Others         map[string]float64        // the objective's other measures that are scalars
	Tables         map[string]*tensor.Tensor // and those that are not
}

// Skipped reports whether the update changed nothing, because the loss or its gradient was not finite.
func (r Result) Skipped() bool { return !arith.IsFinite(r.Loss) || !arith.IsFinite(r.GradNorm) }

// Run makes one step at that learning rate.
func (r Runner) Run(ctx context.Context, s feed.Step, rate float64) (result Result, err error) {
	var drift drift
	if err := r.addDrift(ctx, s, &drift); err != nil {
		return result, err
	}
	given, rateInput := loss.Given{Reference: r.Reference, KL: drift.kl()}, tensor.Scalar(float32(rate))
	var outputs engine.Tensors
	for given.MicroBatch = range s.Batches {
		given.Snapshot, err = r.scoreSnapshot(ctx, given.MicroBatch)
		if err != nil {
			return result, err
		}
		inputs := r.training.Tensors(given)
		for name, sum := range r.sums {
			inputs[inScale+name] = tensor.Scalar(1 / float32(max(1, sum.Per(s.Size))))
		}
		if r.MicroStep == r.Update {
			inputs[inRate] = rateInput
		}
		outputs, err = r.call(ctx, r.MicroStep, inputs)
		if err != nil {
			return result, err
		}
	}
	if r.MicroStep != r.Update {
		outputs, err = r.call(ctx, r.Update, engine.Tensors{inRate: rateInput})
		if err != nil {
			return result, err
		}
	}
	scalar := func(name string) float64 { return float64(outputs[name].Float32s()[0]) }
	result = Result{scalar(objective.Loss), scalar(outNorm), map[string]float64{}, map[string]*tensor.Tensor{}}
	for name, sum := range r.sums {
		if len(sum.Dims()) > 0 {
			result.Tables[name] = outputs[name]
		} else if name != objective.Loss {
			result.Others[name] = scalar(name)
		}
	}
	loss.Finish(result.Others)
	for name, value := range s.Measures {
		if _, taken := result.Others[name]; !taken {
			result.Others[name] = value
		}
	}
	return result, nil
}

// call runs one entry point, unless the run has been cancelled.
func (r Runner) call(ctx context.Context, g *graph.Graph, inputs engine.Tensors) (engine.Tensors, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	outputs, err := r.Engine.Run(g, inputs)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // another rank saw it first, and left
	}
	return outputs, err
}
