package train

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/run/task"
)

// EvaluateOptions says what Evaluate measures. The zero value is the run's result and its base, on the held-out rows.
type EvaluateOptions struct {
	// Model is the model to set beside the base. If it is the base, that is measured alone.
	Model ModelChoice
	// Training adds the training rows. They are measured anyway if no others are held out.
	Training bool
	// SkipAnswers measures only the loss. Otherwise each model also answers up to eval_generate_rows of each set.
	SkipAnswers bool
	// Save writes the questions, the answers and their scores to a file in output_dir, and adds some to the run's report.
	Save bool
	// AnswersFile, unless empty, is the file for those instead, and gets them even without Save. It replaces only an
	// earlier file of answers.
	AnswersFile string
	// Progress, unless nil, is called with the tokens that are done, of the total over all sets and models. An answer counts
	// as the most tokens that one can have with its prompt.
	Progress func(done, total int64)
}

// Comparison is how the base and the tuned model do on one set of rows.
type Comparison struct {
	// Name is "train", "validation", or that of a test set as in TestLoss.
	Name string `json:"name"`
	Rows int    `json:"rows"`
	// Labels counts the tokens that bear loss.
	Labels int `json:"label_tokens"`
	// Answered counts the rows that the models were asked, and MaxTokens is the most tokens in an answer.
	Answered  int   `json:"answered_rows,omitzero"`
	MaxTokens int   `json:"max_new_tokens,omitzero"`
	Base      Score `json:"base"`
	// Tuned is nil if only the base was asked for.
	Tuned *Score `json:"tuned,omitempty"`
}

// Score is how well a model predicts label tokens, each given the true tokens before it, and how good its own answers are.
// GRPO's rows have no labels, so it has only Answers.
type Score struct {
	// Loss is their mean cross-entropy, and Perplexity is e to its power.
	Loss       float64 `json:"loss"`
	Perplexity float64 `json:"perplexity"`
	// Accuracy is the share of them that were the model's likeliest token.
	Accuracy float64 `json:"accuracy"`
	// Measures is set if the run has an objective other than the cross-entropy. It is then as in [Metrics], with the base as
	// the reference. Loss is that objective's, and there is neither Perplexity nor Accuracy.
	Measures map[string]float64 `json:"measures,omitzero"`
	// Answers is nil if none were generated.
	Answers *AnswerScores `json:"answers,omitzero"`
}

// MarshalJSON leaves out the figures that the score does not have.
func (s Score) MarshalJSON() ([]byte, error) {
	type plain Score
	if s.Perplexity != 0 {
		return json.Marshal(plain(s), json.Deterministic(true))
	}
	figures := map[string]any{}
	if s.Measures != nil {
		figures["loss"], figures["measures"] = s.Loss, s.Measures
	}
	if s.Answers != nil {
		figures["answers"] = s.Answers
	}
	return json.Marshal(figures, json.Deterministic(true))
}

// Evaluate measures the base and the tuned model on the rows that its run held out and on each of test_datasets,
// tokenised and masked as for training, and scores the answers that they write for those rows. One model is in memory at a
// time, beside any teacher or reward model. Nothing is written to output_dir unless which asks for it.
func Evaluate(ctx context.Context, cfg *Config, options Options, which EvaluateOptions) (_ []Comparison, err error) {
	if which.SkipAnswers && which.AnswersFile != "" {
		return nil, errors.New("a file of answers is asked for, but so is generating none; choose one")
	}
	e := &evaluator{EvaluateOptions: which}
	e.forwardRun, err = newForwardRun(cfg, options, which.Model)
	if err != nil {
		return nil, err
	}
	models, err := e.openModels(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if e.judge != nil {
			err = errors.Join(err, e.judge.Close())
		}
	}()
	if err := e.load(ctx, models[0]); err != nil { // the base's tokenizer is that of training
		return nil, err
	}
	comparisons := e.describe(len(models))
	for i, m := range models {
		scores, err := e.score(ctx, m, i == 0)
		if err != nil {
			return nil, err
		}
		for j := range scores {
			if i == 0 {
				comparisons[j].Base = scores[j]
			} else {
				comparisons[j].Tuned = &scores[j]
			}
		}
	}
	return comparisons, e.keepAnswers()
}

// An evaluator scores models on the same sets of rows.
type evaluator struct {
	forwardRun
	EvaluateOptions
	data    feed.Data
	splits  []feed.Split
	sets    []*feed.Fixed   // one for each split, unless there is no loss
	teacher *assemble.Model // nil if the run has none
	// reference has the base's scores, if the objective needs them. The base is measured first.
	reference loss.Reference

	// These are nil if nothing is asked.
	task  *task.Task
	judge *judge.Judge
	sheet task.Sheet

	done, total int64
}

func (e *evaluator) hasLoss() bool { return e.config.Objective.Rows() != dataset.Prompts }

// openModels returns the base, and then any other model that is asked for.
func (e *evaluator) openModels(ctx context.Context) ([]*assemble.Model, error) {
	base, err := e.open(ctx, true)
	if err != nil {
		return nil, err
	}
	e.teacher, err = plan.OpenTeacher(ctx, e.at, e.config, base)
	if err != nil || e.Model.Base {
		return []*assemble.Model{base}, err
	}
	chosen, err := e.open(ctx, false)
	if err == nil && chosen.Vocabulary != base.Vocabulary {
		err = fmt.Errorf("%s has %d tokens, but the config gives base_model %d; use the config that trained it",
			cmp.Or(chosen.Spec.LoRA.ModelDir, chosen.Spec.BaseModel), chosen.Vocabulary, base.Vocabulary)
	}
	return []*assemble.Model{base, chosen}, err
}

// load reads the rows, and makes a set of each split that is to be measured.
func (e *evaluator) load(ctx context.Context, m *assemble.Model) error {
	ask := dataset.AskHeldOut
	switch {
	case e.SkipAnswers && !e.hasLoss():
		return errors.New("GRPO has no loss to measure, so there is nothing to evaluate without generating answers")
	case e.SkipAnswers:
		ask = dataset.AskNone
	case e.Training:
		ask = dataset.AskAll
	}
	c, err := e.Record.RowsConfig(e.config)
	if err != nil {
		return err
	}
	e.data, err = feed.LoadAsking(ctx, e.at, c, m, 1, ask)
	if err != nil {
		return err
	}
	e.data.Remark(e.at)
	if err := e.Record.HoldOut(e.at, c, e.data); err != nil {
		return err
	}
	e.splits = e.data.Splits()
	if !e.Training && len(e.splits) > 1 {
		e.splits = e.splits[1:]
	} else if !e.Training {
		e.at.Notice("no rows are held out, so these are the training rows; set val_set_size or test_datasets")
	}
	if e.hasLoss() {
		e.sets, err = e.data.Evaluation(c, e.splits, 1)
	}
	if err != nil || e.SkipAnswers {
		return err
	}
	return e.prepareTask(ctx, m)
}

// describe returns a comparison with no scores for each split, and adds up the work for that many models.
func (e *evaluator) describe(models int) (comparisons []Comparison) {
	for i, split := range e.splits {
		counts, tokens := split.Rows.Counts(), 0
		c := Comparison{Name: split.Name, Rows: counts.Rows, Labels: counts.Labels}
		if e.hasLoss() {
			tokens = counts.Tokens
		}
		if e.task != nil && e.task.Sets[i].Asked > 0 {
			c.Answered, c.MaxTokens = e.task.Sets[i].Asked, e.task.MaxTokens
			tokens += c.Answered * e.task.Need(1).Context
		}
		e.total += int64(models) * int64(tokens)
		comparisons = append(comparisons, c)
	}
	return comparisons
}

func (e *evaluator) advance(tokens int) {
	e.done += int64(tokens)
	if e.Progress != nil {
		e.Progress(e.done, e.total)
	}
}

// A gauge measures the loss of a set, on a runner whose program has its graphs.
type gauge func(context.Context, *engine.Runner, *feed.Fixed) (Score, error)

// score loads a model, and measures it on each split.
func (e *evaluator) score(ctx context.Context, m *assemble.Model, isBase bool) (_ []Score, err error) {
	graphs, measure, err := e.buildLoss(m)
	if err != nil {
		return nil, err
	}
	var sampling *infer.Graphs
	remedy := "lower eval_batch_size"
	if e.task != nil {
		sampling = infer.NewGraphs(m.Model, e.device.Bound(e.config, m.Model, e.task.Need(1)), nil)
		graphs, remedy = append(graphs, sampling.All()...), "lower eval_batch_size, sampling_batch_size or eval_max_new_tokens"
	}
	runner, err := e.start(ctx, m, graphs, remedy)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	if err := e.loadTeacher(ctx, runner); err != nil {
		return nil, err
	}
	scores := make([]Score, len(e.splits))
	for i, set := range e.sets {
		scores[i], err = measure(ctx, runner, set)
		if err != nil {
			return nil, err
		}
	}
	if e.task == nil {
		return scores, nil
	}
	return scores, e.answer(ctx, sampling, runner, isBase, scores)
}

// buildLoss returns the graphs that measure a model's loss, if it has one.
func (e *evaluator) buildLoss(m *assemble.Model) ([]*graph.Graph, gauge, error) {
	if !e.hasLoss() {
		return nil, nil, e.data.CheckPositions(m)
	}
	l := e.device.Loss(e.config, m, e.teacher)
	if err := e.data.CheckPositions(l.Models()...); err != nil {
		return nil, nil, err
	}
	if e.config.Objective.Method != config.Supervised {
		graphs := step.BuildEvaluation(l, e.sets)
		return graphs.All(), e.objectiveGauge(graphs), nil
	}
	var largest dataset.Counts
	for _, set := range e.sets {
		largest = largest.Max(set.Bounds())
	}
	scorer := infer.NewScorer(m.Model, largest)
	return scorer.Graphs(), e.crossEntropyGauge(scorer), nil
}

func (e *evaluator) crossEntropyGauge(scorer *infer.Scorer) gauge {
	return func(ctx context.Context, runner *engine.Runner, set *feed.Fixed) (Score, error) {
		var batch dataset.MicroBatch
		var tally infer.Tally
		for n := range set.Steps {
			set.Fill(&batch, n, 0)
			if err := scorer.Add(ctx, runner, &batch, &tally); err != nil {
				return Score{}, err
			}
			e.advance(len(batch.IDs))
		}
		mean := tally.Loss / float64(tally.Labels)
		return Score{Loss: mean, Perplexity: math.Exp(mean), Accuracy: float64(tally.Correct) / float64(tally.Labels)}, nil
	}
}

func (e *evaluator) objectiveGauge(graphs *step.Graphs) gauge {
	return func(ctx context.Context, runner *engine.Runner, set *feed.Fixed) (Score, error) {
		steps := step.Runner{Graphs: graphs, Engine: runner, Rank: comm.Alone(), Reference: &e.reference}
		if graphs.NeedsReference() {
			all := []step.Span{{Fixed: set, End: set.Steps}}
			if err := steps.ScoreReference(ctx, all, func() bool { return false }, func(int, int) {}); err != nil {
				return Score{}, err
			}
		}
		tally, err := steps.Evaluate(ctx, set, func(measured int) (bool, error) {
			e.advance(measured)
			return true, nil
		})
		if err != nil {
			return Score{}, err
		}
		total, others := graphs.Means(tally)
		return Score{Loss: total, Measures: others}, nil
	}
}
