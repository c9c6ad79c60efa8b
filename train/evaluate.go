package train

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/step"
)

// EvaluateOptions says what Evaluate measures. The zero value is the run's result and its base, on the held-out rows.
type EvaluateOptions struct {
	// Model is the model to set beside the base. If it is the base, that is measured alone.
	Model ModelChoice
	// Training adds the training rows. They are measured anyway if no others are held out.
	Training bool
	// Progress, unless nil, is called with the tokens that are done, of the total over all sets and models.
	Progress func(done, total int64)
}

// Comparison is how the base and the tuned model do on one set of rows.
type Comparison struct {
	// Name is "train", "validation", or that of a test set as in TestLoss.
	Name string `json:"name"`
	Rows int    `json:"rows"`
	// Labels counts the tokens that bear loss.
	Labels int   `json:"label_tokens"`
	Base   Score `json:"base"`
	// Tuned is nil if only the base was asked for.
	Tuned *Score `json:"tuned,omitempty"`
}

// Score is how well a model predicts label tokens, each given the true tokens before it.
type Score struct {
	// Loss is their mean cross-entropy, and Perplexity is e to its power.
	Loss       float64 `json:"loss"`
	Perplexity float64 `json:"perplexity"`
	// Accuracy is the share of them that were the model's likeliest token.
	Accuracy float64 `json:"accuracy"`
	// Measures is set if the run has an objective other than the cross-entropy. It is then as in [Metrics], with the base as
	// the reference. Loss is that objective's, and there is neither Perplexity nor Accuracy.
	Measures map[string]float64 `json:"measures,omitzero"`
}

// MarshalJSON leaves out the figures that the score does not have.
func (s Score) MarshalJSON() ([]byte, error) {
	if s.Measures != nil {
		return json.Marshal(map[string]any{"loss": s.Loss, "measures": s.Measures}, json.Deterministic(true))
	}
	type plain Score
	return json.Marshal(plain(s))
}

// Evaluate measures the base and the tuned model on the rows that its run held out and on each of test_datasets,
// tokenised and masked as for training. One model is in memory at a time, beside a teacher if the run has one, and
// nothing is written to output_dir.
func Evaluate(ctx context.Context, cfg *Config, options Options, which EvaluateOptions) ([]Comparison, error) {
	r, err := newForwardRun(cfg, options, which.Model)
	if err != nil {
		return nil, err
	}
	base, err := r.open(ctx, true)
	if err != nil {
		return nil, err
	}
	chosen := base
	if !which.Model.Base {
		chosen, err = r.open(ctx, false)
		if err != nil {
			return nil, err
		}
	}
	models := slices.Compact([]*assemble.Model{base, chosen})
	if chosen.Vocabulary != base.Vocabulary {
		return nil, fmt.Errorf("%s has %d tokens, but the config gives base_model %d; use the config that trained it",
			cmp.Or(chosen.Spec.LoRA.ModelDir, chosen.Spec.BaseModel), chosen.Vocabulary, base.Vocabulary)
	}
	e := &evaluator{forwardRun: r, progress: which.Progress}
	e.teacher, err = plan.OpenTeacher(ctx, r.at, r.config, base)
	if err != nil {
		return nil, err
	}
	if err := e.load(ctx, base, which.Training); err != nil { // the base's tokenizer is that of training
		return nil, err
	}
	comparisons := make([]Comparison, len(e.sets))
	for i, set := range e.sets {
		counts := set.Rows.Counts()
		comparisons[i] = Comparison{Name: set.Name, Rows: counts.Rows, Labels: counts.Labels}
		e.total += int64(len(models)) * int64(counts.Tokens)
	}
	for _, m := range models {
		scores, err := e.score(ctx, m)
		if err != nil {
			return nil, err
		}
		for j := range scores {
			if m == base {
				comparisons[j].Base = scores[j]
			} else {
				comparisons[j].Tuned = &scores[j]
			}
		}
	}
	return comparisons, nil
}

// An evaluator scores models on the same sets of rows.
type evaluator struct {
	forwardRun
	data    feed.Data
	sets    []*feed.Fixed
	teacher *assemble.Model // nil if the run has none
	// reference has the base's scores, if the objective needs them. The base is measured first.
	reference loss.Reference

	progress    func(done, total int64)
	done, total int64
}

// load reads the rows, and makes a set of each split that is to be measured.
func (e *evaluator) load(ctx context.Context, m *assemble.Model, training bool) error {
	c, err := e.Record.RowsConfig(e.config)
	if err != nil {
		return err
	}
	e.data, err = feed.Load(ctx, e.at, c, m, 1)
	if err != nil {
		return err
	}
	e.data.Remark(e.at)
	if err := e.Record.HoldOut(e.at, c, e.data); err != nil {
		return err
	}
	splits := e.data.Splits()
	if !training && len(splits) > 1 {
		splits = splits[1:]
	} else if !training {
		e.at.Notice("no rows are held out, so these are the training rows; set val_set_size or test_datasets")
	}
	e.sets, err = e.data.Evaluation(c, splits, 1)
	return err
}

// score loads a model, and measures it on each set.
func (e *evaluator) score(ctx context.Context, m *assemble.Model) (scores []Score, err error) {
	l := e.device.Loss(e.config, m, e.teacher)
	if err := e.data.CheckPositions(l.Models()...); err != nil {
		return nil, err
	}
	if e.config.Objective.Method != config.Supervised {
		return e.measure(ctx, l)
	}
	var largest dataset.Counts
	for _, set := range e.sets {
		largest = largest.Max(set.Bounds())
	}
	scorer := infer.NewScorer(m.Model, largest)
	runner, err := e.start(ctx, m, scorer.Graphs(), "lower eval_batch_size")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	var batch dataset.MicroBatch
	for _, set := range e.sets {
		var tally infer.Tally
		for n := range set.Steps {
			set.Fill(&batch, n, 0)
			if err := scorer.Add(ctx, runner, &batch, &tally); err != nil {
				return nil, err
			}
			e.advance(len(batch.IDs))
		}
		mean := tally.Loss / float64(tally.Labels)
		scores = append(scores, Score{Loss: mean, Perplexity: math.Exp(mean), Accuracy: float64(tally.Correct) / float64(tally.Labels)})
	}
	return scores, nil
}

func (e *evaluator) advance(tokens int) {
	e.done += int64(tokens)
	if e.progress != nil {
		e.progress(e.done, e.total)
	}
}

// measure is score for any objective but the cross-entropy.
func (e *evaluator) measure(ctx context.Context, l loss.Loss) (scores []Score, err error) {
	graphs := step.BuildEvaluation(l, e.sets)
	runner, err := e.start(ctx, l.Model, graphs.All(), "lower eval_batch_size")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	if err := e.loadTeacher(ctx, runner); err != nil {
		return nil, err
	}
	steps := step.Runner{Graphs: graphs, Engine: runner, Rank: comm.Alone(), Reference: &e.reference}
	for _, set := range e.sets {
		if graphs.NeedsReference() {
			all := []step.Span{{Fixed: set, End: set.Steps}}
			if err := steps.ScoreReference(ctx, all, func() bool { return false }, func(int, int) {}); err != nil {
				return nil, err
			}
		}
		tally, err := steps.Evaluate(ctx, set, func(measured int) (bool, error) {
			e.advance(measured)
			return true, nil
		})
		if err != nil {
			return nil, err
		}
		total, others := graphs.Means(tally)
		scores = append(scores, Score{Loss: total, Measures: others})
	}
	return scores, nil
}
