package train

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/infer"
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
}

// Evaluate measures the base and the tuned model on the validation rows and each of test_datasets, tokenised and masked
// as for training. One model is in memory at a time, and nothing is written to output_dir.
func Evaluate(ctx context.Context, cfg *Config, options Options, which EvaluateOptions) ([]Comparison, error) {
	chosen, err := chooseModelToRun(ctx, cfg, options, which.Model)
	if err != nil {
		return nil, err
	}
	models := []chosenModel{chosen}
	if !which.Model.Base {
		base, err := chooseModelToRun(ctx, cfg, options, ModelChoice{Base: true})
		if err != nil {
			return nil, err
		}
		models = []chosenModel{base, chosen}
		if chosen.model.Vocabulary != base.model.Vocabulary {
			return nil, fmt.Errorf("%s has %d tokens, but the config gives base_model %d; use the config that trained it",
				chosen.dir, chosen.model.Vocabulary, base.model.Vocabulary)
		}
	}
	base := models[0] // its tokenizer and settings are those of training
	if err := base.chooseSets(ctx, which.Training); err != nil {
		return nil, err
	}
	comparisons := make([]Comparison, len(base.evaluationSets))
	var done, total int64
	for i, set := range base.evaluationSets {
		counts := set.rows.Counts()
		comparisons[i] = Comparison{Name: set.name, Rows: counts.Rows, Labels: counts.Labels}
		total += int64(len(models)) * int64(counts.Tokens)
	}
	advance := func(tokens int) {
		done += int64(tokens)
		if which.Progress != nil {
			which.Progress(done, total)
		}
	}
	for _, m := range models {
		m.dataset, m.evaluationSets = base.dataset, base.evaluationSets
		scores, err := m.score(ctx, advance)
		if err != nil {
			return nil, err
		}
		for i := range scores {
			if m == base {
				comparisons[i].Base = scores[i]
			} else {
				comparisons[i].Tuned = &scores[i]
			}
		}
	}
	return comparisons, nil
}

// chooseSets loads the rows, and makes an evaluation set of each split that is to be measured.
func (j *job) chooseSets(ctx context.Context, training bool) error {
	j.config.Sharding = config.Sharding{} // however many ranks trained it
	if err := j.spread(j.config); err != nil {
		return err
	}
	if err := j.loadData(ctx); err != nil {
		return err
	}
	j.remarkOnData()
	splits := j.splits()
	if !training && len(splits) > 1 {
		splits = splits[1:]
	} else if !training {
		j.options.Notice("no rows are held out, so these are the training rows; set val_set_size or test_datasets")
	}
	return j.scheduleEvaluation(splits)
}

// score loads the model, and measures it on each evaluation set.
func (m chosenModel) score(ctx context.Context, advance func(tokens int)) (scores []Score, err error) {
	if err := m.checkPositions(); err != nil {
		return nil, err
	}
	scorer := infer.NewScorer(m.model.Model, m.evaluationBounds())
	runner, err := m.start(ctx, scorer.Graphs(), "lower eval_batch_size")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	var batch dataset.MicroBatch
	for _, set := range m.evaluationSets {
		var tally infer.Tally
		for step := range set.batches.StepsPerEpoch() {
			set.batches.Fill(&batch, step, 0)
			if err := scorer.Add(ctx, runner, &batch, &tally); err != nil {
				return nil, err
			}
			advance(len(batch.IDs))
		}
		loss := tally.Loss / float64(tally.Labels)
		scores = append(scores, Score{loss, math.Exp(loss), float64(tally.Correct) / float64(tally.Labels)})
	}
	return scores, nil
}
