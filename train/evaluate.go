package train

import (
	"context"
	"time"

	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/tensor"
)

// evaluateIfDue measures the loss on every evaluation set: before the first step, at the set interval and after the
// last. A request to stop does not wait for it, and the resumed run makes up for that.
func (w *worker) evaluateIfDue(ctx context.Context, log observer) error {
	done := w.progress.Step
	if w.progress.Evaluated || len(w.evaluationSets) == 0 || done%w.steps.Eval != 0 && !w.atEnd() {
		w.progress.Evaluated = true
		return nil
	}
	start := time.Now()
	e := Evaluation{Step: done, Epoch: w.batches.EpochAfter(done - 1)}
	var overall lossSum
	for _, set := range w.evaluationSets {
		sum, err := w.evaluate(ctx, set.batches)
		if err != nil || w.stopping() {
			return err
		}
		if set.test {
			e.Tests = append(e.Tests, TestLoss{set.name, sum.mean()})
		}
		if !set.test || w.dataset.Validation.Len() == 0 {
			overall = lossSum{overall.loss + sum.loss, overall.labels + sum.labels}
		}
	}
	w.progress.Evaluated, w.measured = true, true
	e.Loss, e.Runtime = overall.mean(), time.Since(start)
	return log.evaluation(e)
}

// A lossSum is the total loss of some label tokens.
type lossSum struct {
	loss   float64
	labels int
}

func (s lossSum) mean() float64 { return s.loss / float64(s.labels) }

// evaluate makes one pass over the batches, unless the run is asked to stop.
func (w *worker) evaluate(ctx context.Context, batches *dataset.Schedule) (sum lossSum, err error) {
	own := tensor.New(tensor.Float32, w.sharding.DataRanks())
	own.Float32s()[w.dataRank] = 1
	for batch := range batches.StepsPerEpoch() {
		if err := w.poll(); err != nil || w.stopping() {
			return sum, err
		}
		batches.Fill(&w.batch, batch, w.dataRank)
		inputs := batchInputs(&w.batch)
		inputs[inOwn] = own
		outputs, err := w.call(ctx, w.graphs.evaluate, inputs)
		if err != nil {
			return sum, err
		}
		for _, loss := range outputs[outLoss].Float32s() {
			sum.loss += float64(loss)
		}
		sum.labels += batches.StepCounts(batch).Labels
	}
	return sum, nil
}
