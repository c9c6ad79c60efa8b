package train

import (
	"context"
	"time"

	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/objective"
)

// validateIfDue measures the loss on the held-out rows and the test sets: before the first step, at the set interval and
// after the last. A request to stop does not wait for it, and the resumed run makes up for that.
func (w *worker) validateIfDue(ctx context.Context) error {
	p, done := w.plan, w.progress.Step
	if w.progress.Evaluated || len(p.Evaluation) == 0 || done%p.Steps.Eval != 0 && !w.atEnd() {
		w.progress.Evaluated = true
		return nil
	}
	if w.stopping() {
		return nil
	}
	start, logged := time.Now(), map[string]float64{}
	e := Evaluation{Step: done, Epoch: p.Training.EpochAfter(done - 1)}
	goOn := func(int) (bool, error) {
		err := w.poll()
		return !w.stopping(), err
	}
	var overall step.Tally
	for _, set := range p.Evaluation {
		tally, err := w.steps.Evaluate(ctx, set, goOn)
		if err != nil || w.stopping() {
			return err
		}
		if set.Test {
			loss, others := p.Graphs.Means(tally)
			e.Tests = append(e.Tests, TestLoss{set.Name, loss})
			addMeasures(logged, set.Name+"_", loss, others)
		}
		if !set.Test || p.Data.Validation.Len() == 0 {
			overall.Add(tally)
		}
	}
	w.progress.Evaluated, w.validated = true, true
	loss, others := p.Graphs.Means(overall)
	addMeasures(logged, "", loss, others)
	e.Loss, e.Runtime = loss, time.Since(start)
	if len(others) > 0 {
		e.Measures = others
	}
	if err := w.log.Evaluation(done, logged, e.Runtime); err != nil {
		return err
	}
	tell(w.options.Evaluate, e)
	return nil
}

func addMeasures(to map[string]float64, prefix string, loss float64, others map[string]float64) {
	to[prefix+objective.Loss] = loss
	for name, value := range others {
		to[prefix+name] = value
	}
}
