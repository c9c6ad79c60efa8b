package train

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
)

// IgnoreLabel is the label of a token that bears no loss.
const IgnoreLabel = dataset.Ignore

// Data is the tokenised rows of a run.
type Data struct {
	// Splits has the training rows, then those that val_set_size holds out if there are any, then each test set.
	Splits []Split
	// Dropped is the number of rows that were left out of all splits.
	Dropped int
	// Decode returns the text of ids. If no data set needs the tokenizer, it spells out the numbers.
	Decode func(ids []int32) string
}

// Split is a list of tokenised rows, in their order before any epoch shuffles or packs them.
type Split struct {
	// Name is "train", "validation", or that of a test set.
	Name string
	// Labels counts the Tokens that bear loss.
	Rows, Tokens, Labels int

	rows dataset.Rows
}

// Row returns the ids and the unshifted labels of row i, which the caller may keep.
func (s Split) Row(i int) (ids, labels []int32) { return s.rows.Row(i) }

// Lengths yields the number of tokens in each row, in no particular order.
func (s Split) Lengths() iter.Seq[int] { return s.rows.Lengths() }

// Preprocess tokenises the data that cfg describes into the cache, where Run then finds it. It neither reads nor
// downloads weights, and leaves output_dir alone. Ranks matter only to how much of a pretraining_dataset is read.
func Preprocess(ctx context.Context, cfg *Config, options Options) (_ *Data, err error) {
	j := &job{config: cfg.settings, site: alone(options.Ranks)}
	j.options, err = options.settle(j.site)
	if err != nil {
		return nil, err
	}
	if j.config.Pretraining {
		if err := j.spread(j.config); err != nil {
			return nil, err
		}
	}
	if err := j.open(ctx); err != nil {
		return nil, err
	}
	j.model, err = j.loadModel(1)
	if err != nil {
		return nil, err
	}
	if err := j.loadData(ctx); err != nil {
		return nil, err
	}
	j.remarkOnData()
	return j.describeData()
}

func (j *job) describeData() (*Data, error) {
	d := &Data{Dropped: j.dataset.Tally.Dropped(), Decode: func(ids []int32) string { return fmt.Sprint(ids) }}
	for _, t := range j.dataset.Tests {
		d.Dropped += t.Tally.Dropped()
	}
	for _, s := range j.splits() {
		size := s.rows.Counts()
		d.Splits = append(d.Splits, Split{s.name, size.Rows, size.Tokens, size.Labels, s.rows})
	}
	isText := func(ds config.Dataset) bool { return ds.Type != config.Pretokenized }
	if slices.ContainsFunc(j.config.Datasets, isText) {
		tokenizer, err := j.vocabulary.Tokenizer()
		if err != nil {
			return nil, err
		}
		d.Decode = func(ids []int32) string { return tokenizer.Decode(ids, false) }
	}
	return d, nil
}
