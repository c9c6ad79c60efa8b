package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/objective"
)

// validateIfDue measures the held-out rows and the test sets: before the first step, at the set interval and after the last.
// A request to stop does not wait for it, and the resumed run makes up for that.
func (w *worker) validateIfDue(ctx context.Context) error {
	p, done := w.plan, w.progress.Step
	if w.progress.Evaluated || len(p.Evaluation) == 0 && p.Task == nil || done%p.Steps.Eval != 0 && !w.atEnd() {
		w.progress.Evaluated = true
		return nil
	}
	if w.stopping() {
		return nil
	}
	start, logged := time.Now(), map[string]float64{}
	e := Evaluation{Step: done, Epoch: p.Training.EpochAfter(done - 1), NoLoss: len(p.Evaluation) == 0, Measures: map[string]float64{}}
	if err := w.measureLoss(ctx, &e, logged); err != nil || w.stopping() {
		return err
	}
	scores, err := w.scoreAnswers(ctx)
	if err != nil || w.stopping() {
		return err
	}
	maps.Copy(logged, scores)
	maps.Copy(e.Measures, scores)
	if len(e.Measures) == 0 {
		e.Measures = nil
	}
	w.progress.Evaluated, w.validated, e.Runtime = true, true, time.Since(start)
	if err := w.log.Evaluation(done, logged, e.Runtime); err != nil {
		return err
	}
	tell(w.options.Evaluate, e)
	return nil
}

// measureLoss fills in an evaluation's losses, and what the log gets of them.
func (w *worker) measureLoss(ctx context.Context, e *Evaluation, logged map[string]float64) error {
	p := w.plan
	if e.NoLoss {
		return nil
	}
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
	e.Loss, e.Measures = p.Graphs.Means(overall)
	addMeasures(logged, "", e.Loss, e.Measures)
	return nil
}

func addMeasures(to map[string]float64, prefix string, loss float64, others map[string]float64) {
	to[prefix+objective.Loss] = loss
	for name, value := range others {
		to[prefix+name] = value
	}
}

// scoreAnswers has the ranks answer the task, and returns its measures on rank 0. A reward that fails stops the run as a request
// does, so that it is saved.
func (w *worker) scoreAnswers(ctx context.Context) (measures map[string]float64, _ error) {
	p, done := w.plan, w.progress.Step
	if p.Task == nil {
		return nil, nil
	}
	wanted, cancel := w.options.Control.untilStopped(ctx)
	defer cancel()
	answers, err := w.answerTask(wanted)
	switch {
	case errors.Is(err, infer.ErrNotFinite): // whether the run has diverged is for its steps to say
		tell(w.options.Warning, fmt.Sprintf("no answers were generated at step %d: %v", done, err))
		return nil, nil
	case errors.Is(err, context.Canceled) && ctx.Err() == nil:
		return nil, w.poll()
	case err != nil:
		return nil, err
	case w.rank.ID() != 0:
		return nil, w.poll()
	}
	state := judge.State{Step: done, Steps: p.Steps.Total, Epoch: p.Training.EpochAfter(done - 1)}
	replies, err := p.Task.Judge(wanted, p.TaskJudge, answers, state)
	if err != nil && wanted.Err() == nil {
		w.unjudged = fmt.Errorf("the evaluation at step %d: %w", done, err)
		w.options.Control.Stop()
	}
	if err := cmp.Or(w.poll(), ctx.Err()); err != nil || w.stopping() {
		return nil, err
	}
	return p.Task.Measures(replies), w.log.Answers(done, replies)
}

// answerTask returns the answer to each question. Every rank must call it.
func (w *worker) answerTask(ctx context.Context) ([]infer.Answer, error) {
	p := w.plan
	own, err := w.steps.Sample(ctx, p.Task.Requests(w.steps.DataRank, p.Layout.DataRanks()), nil)
	if err != nil {
		return nil, err
	}
	return p.Task.Gather(w.rank, p.Mesh, own)
}

// checkTask finds what would stop the rewards of an evaluation, before any weight is read.
func (p *process) checkTask(ctx context.Context) error {
	j := p.plan.TaskJudge
	if j == nil {
		return nil
	}
	if j != p.plan.Judge {
		p.closers = append(p.closers, j.Close)
	}
	return j.Check(ctx, p.plan.Task.Rows)
}
