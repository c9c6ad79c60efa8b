package train

import (
	"context"
	"time"

	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/step"
)

// validateIfDue measures the loss on the held-out rows and the test sets: before the first step, at the set interval and
// after the last. A request to stop does not wait for it, and the resumed run makes up for that.
func (w *worker) validateIfDue(ctx context.Context) error {
	p, done := w.plan, w.progress.Step
	if w.progress.Evaluated || len(p.Evaluation) == 0 || done%p.Steps.Eval != 0 && !w.atEnd() {
		w.progress.Evaluated = true
		return nil
	}
	start, tests := time.Now(), map[string]float64{}
	e := Evaluation{Step: done, Epoch: p.Training.EpochAfter(done - 1)}
	var overall step.Mean
	for _, set := range p.Evaluation {
		loss, err := w.meanLoss(ctx, set)
		if err != nil || w.stopping() {
			return err
		}
		if set.Test {
			e.Tests = append(e.Tests, TestLoss{set.Name, loss.Value()})
			tests[set.Name] = loss.Value()
		}
		if !set.Test || p.Data.Validation.Len() == 0 {
			overall.Sum += loss.Sum
			overall.Divisor += loss.Divisor
		}
	}
	w.progress.Evaluated, w.validated = true, true
	e.Loss, e.Runtime = overall.Value(), time.Since(start)
	if err := w.log.Evaluation(done, e.Loss, tests, e.Runtime); err != nil {
		return err
	}
	tell(w.options.Evaluate, e)
	return nil
}

// meanLoss makes one pass over a set, unless the run is asked to stop.
func (w *worker) meanLoss(ctx context.Context, set *feed.Fixed) (loss step.Mean, err error) {
	read := set.Open(w.dataRank)
	for n := range set.Steps {
		if err := w.poll(); err != nil || w.stopping() {
			return loss, err
		}
		rows, err := read(ctx, n)
		if err != nil {
			return loss, err
		}
		if err := w.plan.Graphs.Evaluate(ctx, w.runner, w.dataRank, rows, &loss); err != nil {
			return loss, err
		}
	}
	return loss, nil
}
