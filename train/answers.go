package train

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/task"
)

// AnswerScores is how good the answers are that a model writes by itself, always taking its likeliest token.
type AnswerScores struct {
	// Scores has the mean of each reward over the rows that it applies to. Unless the config names others, there is only
	// "exact_match", which is the share of the answers that equal the row's own.
	Scores map[string]float64 `json:"scores"`
	// Reward is the mean of the rewards' weighted sum.
	Reward float64 `json:"reward"`
	// CutOff counts the answers that the model had not ended when they reached the limit on their tokens.
	CutOff     int     `json:"cut_off"`
	MeanTokens float64 `json:"mean_tokens"`
}

// prepareTask chooses the questions, and finds now what would stop their answers from being scored or kept.
func (e *evaluator) prepareTask(ctx context.Context, base *assemble.Model) (err error) {
	e.task, err = task.New(e.config, base, e.data.Parts, e.splits)
	switch {
	case err != nil:
		return err
	case e.task == nil && (e.AnswersFile != "" || e.config.IsSet("eval_reward_funcs")):
		e.at.Warning(task.NoQuestions)
		return nil
	case e.task == nil:
		return nil
	case e.AnswersFile != "":
		if err := e.out().Scored(e.AnswersFile).Check(); err != nil {
			return err
		}
	}
	e.task.Remark(e.at)
	e.sheet = e.task.Sheet()
	e.judge, err = judge.Open(ctx, judge.Options{
		Site: e.at, Config: e.config, Rewards: e.config.EvalRewards(), Device: e.device.Device, Longest: e.task.Need(1).Context,
	})
	if err != nil {
		return err
	}
	return e.judge.Check(ctx, e.task.Rows)
}

func (e *evaluator) out() outdir.Dir { return outdir.New(e.at, e.config) }

// answer has a model answer the task, and adds that to its scores on each set.
func (e *evaluator) answer(ctx context.Context, graphs *infer.Graphs, runner *engine.Runner, isBase bool, scores []Score) error {
	left := e.task.Len()
	answers, err := infer.NewBatcher(graphs, runner).AnswerAll(ctx, e.task.Requests(0, 1), nil, func(int) {
		e.advance(graphs.Context)
		left--
	})
	if errors.Is(err, infer.ErrNotFinite) && e.hasLoss() { // which will show that too
		e.advance(left * graphs.Context)
		e.at.Warning("no answers were generated: " + err.Error())
		return nil
	} else if err != nil {
		return err
	}
	replies, err := e.task.Judge(ctx, e.judge, slices.Concat(answers...), judge.State{})
	if err != nil {
		return err
	}
	e.sheet.Fill(replies, isBase)
	for i, ofSet := range task.BySet(e.task, replies) {
		if len(ofSet) > 0 {
			scores[i].Answers = new(AnswerScores(task.Summarize(ofSet)))
		}
	}
	return nil
}

// keepAnswers writes them where the caller has asked. The figures are worth having without output_dir, which may be read-only,
// so trouble there only warns.
func (e *evaluator) keepAnswers() error {
	if e.task == nil || e.AnswersFile == "" && !e.Save {
		return nil
	}
	text, err := e.sheet.Encode()
	if err != nil {
		return err
	}
	out, path := e.out(), e.AnswersFile
	if path == "" {
		path = out.ScoredPath(out.NameOf(e.Result, e.Model.Base))
	}
	switch err := out.Scored(path).Write(text); {
	case err == nil:
		e.at.Notice("the answers are in " + path)
	case e.AnswersFile != "":
		return err
	default:
		e.at.Warning(fmt.Sprintf("the answers were not saved: %v; --answers names another file", err))
	}
	if !e.Save || e.Model.Base {
		return nil
	}
	if report, err := out.ShowAnswers(e.Result, e.sheet.Page()); err != nil {
		e.at.Warning("the report was left as it is: " + err.Error())
	} else if report != "" {
		e.at.Notice("some answers are side by side in " + report)
	}
	return nil
}
