package train

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/profile"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// A worker runs the loop on one rank.
type worker struct {
	plan    *plan.Plan
	options Options // with callbacks only on rank 0
	out     outdir.Dir
	initial *weights.Initial
	start   outdir.Start
	made    provenance.Record

	rank     *comm.Rank
	runner   *engine.Runner
	steps    step.Runner
	rows     feed.Reader
	sampler  *sampler          // nil unless the run samples its rows
	unjudged error             // the failure of a reward that has stopped the run; only rank 0 reports it
	log      *record.Recorder  // nil but on rank 0
	profile  *profile.Recorder // nil without Options.Profile

	// These are the same on every rank, so all of them take each decision alike.
	progress  checkpoint.Progress // without the totals that the log adds
	saved     savePoint           // what the run started from, or last saved
	overdue   bool                // a checkpoint was put off, because its step failed
	spare     bool                // one checkpoint more than save_total_limit may be left
	validated bool                // this run has evaluated the latest step
	requests  requests
}

// train runs the steps that are left, or those up to a request to stop.
func (w *worker) train(ctx context.Context) error {
	err := w.betweenSteps(ctx)
	for err == nil && !w.atEnd() && !w.stopping() {
		err = w.advance(ctx)
		if err == nil {
			err = w.betweenSteps(ctx)
		}
	}
	if err == nil && w.finished() {
		err = w.checkFinalWeights(ctx)
	}
	if err != nil {
		return fmt.Errorf("stopped after step %d, and saved no model: %w", w.progress.Step, err)
	}
	return nil
}

func (w *worker) finished() bool { return w.atEnd() && w.progress.Evaluated }

// betweenSteps evaluates and saves, if either is due. Each has a callback, so after each it asks for requests again.
func (w *worker) betweenSteps(ctx context.Context) error {
	for {
		validated, saved := w.validated, w.saved
		if err := w.poll(); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if w.requests&finishRequest != 0 {
			w.progress.Evaluated = w.validated // the last step is evaluated, whatever the interval
			if err := w.log.Flush(); err != nil {
				return err
			}
		}
		if err := w.validateIfDue(ctx); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if w.validated != validated {
			continue
		}
		if err := w.checkpointIfDue(); err != nil || w.saved == saved {
			return err
		}
	}
}

// advance makes and logs one step, and gives up on a run that has diverged.
func (w *worker) advance(ctx context.Context) error {
	done, err := w.step(ctx, w.progress.Step)
	if err != nil {
		return w.interrupted(ctx, err)
	}
	w.progress.Step = done.Number
	w.progress.Evaluated, w.validated = false, false
	if err := w.log.Step(done); err != nil {
		return err
	}
	return w.checkDivergence(done.Result)
}

// step makes the update that follows the given number of them.
func (w *worker) step(ctx context.Context, done int) (record.Step, error) {
	defer w.profileStep(done + 1)()
	start, rate := time.Now(), w.plan.Rate(done)
	rows, err := w.rows(ctx, done)
	if err != nil {
		return record.Step{}, err
	}
	result, err := w.steps.Run(ctx, rows, rate)
	return record.Step{Result: result, Number: done + 1, Rate: rate, Size: rows.Size, Took: time.Since(start)}, err
}
