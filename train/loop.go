package train

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data"
	"github.com/shoal/shoal/tensor"
)

// maxSkippedInARow is how many steps in a row may be skipped before a run gives up. A skipped step changes nothing,
// so when that many different batches fail, the weights are to blame.
const maxSkippedInARow = 10

// A worker holds the state of one rank.
type worker struct {
	*job
	runner   *engine.Runner
	dataRank int // micro-batch j of a step goes to data rank j mod their number
	batch    data.MicroBatch
}

// An observer is told what a rank measures, which is the same on every rank.
type observer interface {
	step(stepResult) error
	evaluation(Evaluation) error
}

// unobserved is the observer of every rank but the first.
type unobserved struct{}

func (unobserved) step(stepResult) error       { return nil }
func (unobserved) evaluation(Evaluation) error { return nil }

// stepResult is what one step measured.
type stepResult struct {
	step             int // the first is 1
	epoch            float64
	loss, norm, rate float64
	size             data.Counts
	took             time.Duration
}

// skipped mirrors the condition under which the update graph changes nothing.
func (r stepResult) skipped() bool { return !finite(r.loss) || !finite(r.norm) }

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// train runs every step, with an evaluation before the first, at the set interval and after the last.
func (w *worker) train(ctx context.Context, log observer) error {
	if err := w.evaluateIfDue(ctx, 0, log); err != nil {
		return stopped(0, err)
	}
	skippedInARow := 0
	for done := range w.steps.Total {
		result, err := w.step(ctx, done)
		if err == nil {
			err = log.step(result)
		}
		if err != nil {
			return stopped(done, err)
		}
		if skippedInARow++; !result.skipped() {
			skippedInARow = 0
		}
		if skippedInARow == min(maxSkippedInARow, w.steps.Total) {
			return stopped(result.step, fmt.Errorf("the loss or its gradient was not finite %d times in a row; "+
				"lower learning_rate, or check the model's weights", skippedInARow))
		}
		if err := w.evaluateIfDue(ctx, result.step, log); err != nil {
			return stopped(result.step, err)
		}
	}
	return nil
}

func stopped(done int, cause error) error {
	return fmt.Errorf("stopped after step %d, and saved no model: %w", done, cause)
}

// step makes the update that follows the given number of them.
func (w *worker) step(ctx context.Context, done int) (stepResult, error) {
	start := time.Now()
	r := stepResult{
		step: done + 1, epoch: w.batches.EpochAfter(done), size: w.batches.StepCounts(done),
		rate: w.config.LearningRate * w.rateShare(done),
	}
	scale := tensor.Scalar(1 / float32(r.size.Labels))
	inputs := engine.Tensors{}
	if w.graphs.microStep == w.graphs.update {
		inputs = w.microStepInputs(done, w.dataRank, scale)
	} else {
		// An epoch's last step may be short of micro-batches. A rank that gets none runs an empty one beside the others.
		for first := 0; first*w.config.MicroBatchSize < r.size.Rows; first += w.sharding.DataRanks() {
			if _, err := w.call(ctx, w.graphs.microStep, w.microStepInputs(done, first+w.dataRank, scale)); err != nil {
				return r, err
			}
		}
	}
	inputs[inRate] = tensor.Scalar(float32(r.rate))
	outputs, err := w.call(ctx, w.graphs.update, inputs)
	if err != nil {
		return r, err
	}
	r.loss, r.norm, r.took = scalar(outputs[outLoss]), scalar(outputs[outNorm]), time.Since(start)
	return r, nil
}

// microStepInputs returns micro-batch j of a step. The tensors are valid until the next micro-batch is made.
func (w *worker) microStepInputs(step, j int, scale *tensor.Tensor) engine.Tensors {
	w.batches.Fill(&w.batch, step, j)
	inputs := batchInputs(&w.batch)
	inputs[inKeys], inputs[inScale] = vector(w.batch.Keys), scale
	return inputs
}

// evaluateIfDue measures the mean loss over all label tokens of the validation rows.
func (w *worker) evaluateIfDue(ctx context.Context, done int, log observer) error {
	if w.validation == nil || done%w.steps.Eval != 0 && done != w.steps.Total {
		return nil
	}
	start := time.Now()
	sum, labels := 0.0, 0
	for batch := range w.validation.StepsPerEpoch() {
		w.validation.Fill(&w.batch, batch, w.dataRank)
		outputs, err := w.call(ctx, w.graphs.evaluate, batchInputs(&w.batch))
		if err != nil {
			return err
		}
		sum, labels = sum+scalar(outputs[outLoss]), labels+w.validation.StepCounts(batch).Labels
	}
	return log.evaluation(Evaluation{
		Step: done, Epoch: w.batches.EpochAfter(done - 1), Loss: sum / float64(labels), Runtime: time.Since(start),
	})
}

// call runs one entry point, unless the run has been cancelled.
func (w *worker) call(ctx context.Context, g *graph.Graph, inputs engine.Tensors) (engine.Tensors, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	outputs, err := w.runner.Run(g, inputs)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // another rank saw it first, and left
	}
	return outputs, err
}

func scalar(t *tensor.Tensor) float64 { return float64(t.Float32s()[0]) }
