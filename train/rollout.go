package train

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// A sampler makes the rows of a run that learns from its own answers.
type sampler struct {
	rollout.Source
	unshown []rollout.Line
}

// openRows gives the worker its reader.
func (w *worker) openRows(dataRank int) {
	p := w.plan
	if p.Rollouts() == nil {
		w.rows = p.Fixed().Open(dataRank)
		return
	}
	s := &sampler{Feed: p.Rollouts(), Rank: w.rank, DataRank: dataRank, Sample: w.steps.Sample}
	if w.rank.ID() == 0 {
		s.Judge = p.Judge
		s.Log = func(lines []rollout.Line) error {
			s.unshown = lines[:min(len(lines), s.PrintCompletions)]
			return w.log.Completions(lines)
		}
	}
	w.sampler, w.rows = s, func(ctx context.Context, n int) (feed.Step, error) {
		wanted, cancel := w.options.Control.untilStopped(ctx)
		defer cancel()
		return s.Step(wanted, n)
	}
}

// interrupted takes the error of a step. If all ranks have left its sampling together, the weights are still those of the
// step before, so the run is suspended there.
func (w *worker) interrupted(ctx context.Context, err error) error {
	switch {
	case w.sampler == nil || ctx.Err() != nil:
		return err
	case errors.Is(err, infer.ErrNotFinite):
		return w.diverged(badLogits + " in sampling")
	case errors.Is(err, context.Canceled): // by a request to stop
	case errors.Is(err, rollout.ErrUnjudged):
		w.unjudged = fmt.Errorf("step %d: %w", w.progress.Step+1, err)
	default:
		return err
	}
	w.requests |= stopRequest
	return nil
}

// errUnjudged tells the user what became of a run whose reward has failed.
func (w *worker) errUnjudged() error {
	done := w.progress.Step
	if done == 0 {
		return w.unjudged
	}
	saved := w.out.Path(done)
	if from := w.start.From; from != nil && done == from.Progress.Step {
		saved = from.Dir
	}
	return fmt.Errorf("%w\nthe run is saved in %s; mend the reward, and run again with --auto-resume-from-checkpoints",
		w.unjudged, saved)
}

// showCompletions passes on some of the latest round, once.
func (w *worker) showCompletions() {
	if w.sampler == nil || len(w.sampler.unshown) == 0 {
		return
	}
	var shown []Completion
	for _, line := range w.sampler.unshown {
		c := Completion{w.sampler.Format.Tokenizer.Decode(line.PromptIDs, true), line.Completion, math.NaN(), line.Advantage}
		if line.Reward != nil {
			c.Reward = *line.Reward
		}
		shown = append(shown, c)
	}
	w.sampler.unshown = nil
	tell(w.options.Completions, shown)
}

// checkRewards finds what would stop a reward, before any weight is read.
func (p *process) checkRewards(ctx context.Context) error {
	if p.plan.Judge == nil {
		return nil
	}
	p.closers = append(p.closers, p.plan.Judge.Close)
	return p.plan.Judge.Check(ctx, p.plan.Rollouts().Rows)
}

// identifyRewards adds the rewards to a run's identity. Every process must call it.
func (p *process) identifyRewards(ctx context.Context, id checkpoint.Identity) error {
	if p.plan.Rollouts() == nil {
		return nil
	}
	facts, err := site.FromLeader(p.plan.Site, func() (checkpoint.Identity, error) { return p.plan.Judge.Identity(ctx) })
	maps.Copy(id, facts)
	return err
}
