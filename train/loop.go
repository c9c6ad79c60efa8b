package train

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/profile"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// maxSkippedInARow is how many steps in a row may be skipped before a run gives up. A skipped step changes nothing,
// so when that many different batches fail, the weights are to blame.
const maxSkippedInARow = 10

// A worker holds the state of one rank.
type worker struct {
	*job
	outset   outset
	rank     *comm.Rank
	runner   *engine.Runner
	dataRank int // micro-batch j of a step goes to data rank j mod their number
	batch    dataset.MicroBatch
	ahead    preparedBatch
	profile  *profile.Recorder // nil without Options.Profile

	// These are the same on every rank, so all of them take each decision alike.
	progress checkpoint.Progress // without what the observer adds
	saved    savePoint           // what the run started from, or last saved
	measured bool                // this run has evaluated the latest step
	requests requests
}

// An observer is told what a rank measures, which is the same on every rank.
type observer interface {
	step(stepResult) error
	// lastStep says that no step follows the latest. It may be said more than once.
	lastStep() error
	evaluation(Evaluation) error
	// complete adds the totals so far to a worker's progress, and state returns the log so far as a stateFile.
	complete(checkpoint.Progress) checkpoint.Progress
	state() ([]byte, error)
}

// unobserved is the observer of every rank but the first.
type unobserved struct{}

func (unobserved) step(stepResult) error                              { return nil }
func (unobserved) lastStep() error                                    { return nil }
func (unobserved) evaluation(Evaluation) error                        { return nil }
func (unobserved) complete(p checkpoint.Progress) checkpoint.Progress { return p }
func (unobserved) state() ([]byte, error)                             { return nil, nil }

// stepResult is what one step measured.
type stepResult struct {
	step             int // the first is 1
	epoch            float64
	loss, norm, rate float64
	size             dataset.Counts
	took             time.Duration
}

// skipped mirrors the condition under which the update graph changes nothing.
func (r stepResult) skipped() bool { return !finite(r.loss) || !finite(r.norm) }

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// train runs the steps that are left, or those up to a request to stop.
func (w *worker) train(ctx context.Context, log observer) error {
	err := w.betweenSteps(ctx, log)
	for err == nil && !w.atEnd() && !w.stopping() {
		err = w.advance(ctx, log)
		if err == nil {
			err = w.betweenSteps(ctx, log)
		}
	}
	if err != nil {
		return fmt.Errorf("stopped after step %d, and saved no model: %w", w.progress.Step, err)
	}
	return nil
}

func (w *worker) finished() bool { return w.atEnd() && w.progress.Evaluated }

// betweenSteps evaluates and saves, if either is due. Each has a callback, so after each it asks for requests again.
func (w *worker) betweenSteps(ctx context.Context, log observer) error {
	for {
		measured, saved := w.measured, w.saved
		if err := w.poll(); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if w.requests&finishRequest != 0 {
			w.progress.Evaluated = w.measured // the last step is evaluated, whatever the interval
			if err := log.lastStep(); err != nil {
				return err
			}
		}
		if err := w.evaluateIfDue(ctx, log); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if w.measured != measured {
			continue
		}
		if err := w.checkpointIfDue(log); err != nil || w.saved == saved {
			return err
		}
	}
}

// advance makes and logs one step, and gives up on a run that has diverged.
func (w *worker) advance(ctx context.Context, log observer) error {
	p := &w.progress
	result, err := w.step(ctx, p.Step)
	if err != nil {
		return err
	}
	p.Step, p.Evaluated, w.measured = result.step, false, false
	if err := log.step(result); err != nil {
		return err
	}
	threshold := w.config.LossWatchdogThreshold
	p.SkippedInARow++
	if !result.skipped() {
		p.SkippedInARow = 0
	}
	p.HighLossesInARow++
	if threshold == 0 || result.loss <= threshold {
		p.HighLossesInARow = 0
	}
	switch {
	case p.SkippedInARow >= min(maxSkippedInARow, w.steps.Total):
		return fmt.Errorf("the loss or its gradient was not finite %d times in a row; "+
			"lower learning_rate, or check the model's weights", p.SkippedInARow)
	case p.HighLossesInARow >= w.config.LossWatchdogPatience:
		return fmt.Errorf("the loss, now %.4g, was above loss_watchdog_threshold (%v) %d times in a row; "+
			"lower learning_rate, or raise the threshold", result.loss, threshold, p.HighLossesInARow)
	}
	return nil
}

// step makes the update that follows the given number of them.
func (w *worker) step(ctx context.Context, done int) (stepResult, error) {
	defer w.profileStep(done + 1)()
	start := time.Now()
	r := stepResult{
		step: done + 1, epoch: w.batches.EpochAfter(done), size: w.batches.StepCounts(done),
		rate: w.config.LearningRate * w.rateShare(done),
	}
	scale := tensor.Scalar(1 / float32(r.size.Labels))
	inputs := engine.Tensors{}
	defer w.ahead.making.Wait() // so that nothing outlasts a step
	if w.graphs.microStep == w.graphs.update {
		inputs = w.microStepInputs(done, w.dataRank, scale)
	} else {
		// An epoch's last step may be short of micro-batches. A rank that gets none runs an empty one beside the others.
		for first := 0; first < w.batches.MicroBatches(done); first += w.sharding.DataRanks() {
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

// A preparedBatch is micro-batch j of a step, which is made while the one before it runs.
type preparedBatch struct {
	dataset.MicroBatch
	step, j int
	started bool
	making  sync.WaitGroup
}

// microStepInputs returns micro-batch j of a step, and starts on the rank's next. The tensors are valid until the next
// call, or an evaluation.
func (w *worker) microStepInputs(step, j int, scale *tensor.Tensor) engine.Tensors {
	next := &w.ahead
	next.making.Wait()
	if next.started && next.step == step && next.j == j {
		w.batch, next.MicroBatch = next.MicroBatch, w.batch
	} else {
		w.batches.Fill(&w.batch, step, j)
	}
	next.step, next.j = step, j+w.sharding.DataRanks()
	if next.j-w.dataRank >= w.batches.MicroBatches(step) {
		next.step, next.j = step+1, w.dataRank
	}
	next.started = next.step < w.steps.Total
	if next.started {
		next.making.Go(func() { w.batches.Fill(&next.MicroBatch, next.step, next.j) })
	}
	inputs := batchInputs(&w.batch)
	inputs[inKeys], inputs[inScale] = vector(w.batch.Keys), scale
	return inputs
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
