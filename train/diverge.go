package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/step"
)

const (
	// maxFailedInARow is how many steps in a row may fail before a run gives up. When that many different batches fail,
	// the weights are to blame.
	maxFailedInARow = 10
	// maxLoss is where the perplexity overflows a float64. Guessing among a million tokens has a loss of only 14.
	maxLoss = 709
)

// The symptoms of weights that are wrecked.
const (
	badLoss   = "the loss or its gradient was huge or not finite"
	badLogits = "the logits were not finite"
)

// fails reports whether a step was skipped, or has a loss that only wrecked weights give.
func (w *worker) fails(r step.Result) bool {
	return r.Skipped() || r.Loss > max(maxLoss, w.plan.Config.LossWatchdogThreshold)
}

// failing reports whether the latest step was a bad one. Old checkpoints then stay, since they may be the only good ones.
func (w *worker) failing() bool { return w.progress.FailedInARow+w.progress.HighLossesInARow > 0 }

// checkDivergence judges the step that has just been made.
func (w *worker) checkDivergence(r step.Result) error {
	p, c := &w.progress, w.plan.Config
	p.FailedInARow = streak(p.FailedInARow, w.fails(r))
	p.HighLossesInARow = streak(p.HighLossesInARow, c.LossWatchdogThreshold != 0 && !(r.Loss <= c.LossWatchdogThreshold))
	switch {
	case p.FailedInARow >= min(maxFailedInARow, w.plan.Steps.Total):
		return w.diverged(fmt.Sprintf("%s %d times in a row", badLoss, p.FailedInARow))
	case p.HighLossesInARow >= c.LossWatchdogPatience:
		return fmt.Errorf("the loss, now %.4g, was above loss_watchdog_threshold (%v) %d times in a row; "+
			"lower learning_rate, or raise the threshold", r.Loss, c.LossWatchdogThreshold, p.HighLossesInARow)
	case w.spare && !w.failing():
		w.spare = false
		w.prune(1)
	}
	return nil
}

// streak returns how many times in a row something has happened.
func streak(before int, again bool) int {
	if again {
		return before + 1
	}
	return 0
}

// checkFinalWeights refuses weights that no step has shown to work. It tries them on rows that gave a sound loss before
// the last update. That leaves the weights as they are, but not the optimizer's state, so no checkpoint may follow.
func (w *worker) checkFinalWeights(ctx context.Context) error {
	failed := w.progress.FailedInARow
	updated := w.progress.Step - failed
	switch {
	case failed > 1 || failed == 1 && updated == 0:
		return w.diverged(fmt.Sprintf("%s in the last %d steps", badLoss, failed))
	case updated == 0:
		return nil
	}
	switch symptom, err := w.try(ctx, updated-1); {
	case err != nil:
		return err
	case symptom != "":
		return w.diverged(symptom + " after the last update")
	case w.progress.HighLossesInARow == 0:
		w.prune(1)
	}
	return nil
}

// try returns a symptom if the weights fail on the rows of step n. Those of a run that samples must still give an answer.
func (w *worker) try(ctx context.Context, n int) (symptom string, _ error) {
	if w.sampler != nil {
		err := w.sampler.Try(ctx, n)
		if errors.Is(err, infer.ErrNotFinite) {
			return badLogits, nil
		}
		return "", err
	}
	rows, err := w.rows(ctx, n)
	if err != nil {
		return "", err
	}
	result, err := w.steps.Run(ctx, firstOf(rows), 0)
	if err != nil || !w.fails(result) {
		return "", err
	}
	return badLoss, nil
}

// firstOf returns a step with only its first micro-batch.
func firstOf(s feed.Step) feed.Step {
	return feed.Step{Size: s.Size, Batches: func(yield func(*dataset.MicroBatch) bool) {
		for batch := range s.Batches {
			yield(batch)
			return
		}
	}}
}

// diverged sets aside the checkpoints that have the failing weights, so that a resumed run starts before them, and
// returns the error that ends the run.
func (w *worker) diverged(symptom string) error {
	remedy := "lower learning_rate, or check the model's weights"
	var moving error
	if updated := w.progress.Step - w.progress.FailedInARow; w.rank.ID() == 0 && updated > 0 {
		moving = w.out.Disown(updated)
		if steps, _ := w.out.Steps(); len(steps) > 0 {
			remedy = "the last checkpoint before that is " + w.out.Path(steps[len(steps)-1]) +
				"; resume with a lower learning_rate"
		}
	}
	// The first rank to fail may end the job, so the others wait.
	if err := cmp.Or(moving, w.rank.Barrier()); err != nil {
		return err
	}
	return fmt.Errorf("the run has diverged: %s; %s", symptom, remedy)
}
