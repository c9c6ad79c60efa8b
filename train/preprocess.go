package train

import (
	"context"
	"fmt"
	"iter"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/objective"
)

// IgnoreLabel is the label of a token that bears no loss.
const IgnoreLabel = dataset.Ignore

// Data is the tokenised rows of a run.
type Data struct {
	// Kind is that of the rows, which the objective decides.
	Kind objective.Rows
	// Splits has the training rows, then those that val_set_size holds out if there are any, then each test set.
	Splits []Split
	// DataSets says what became of the rows of each data set, and then of each test set.
	DataSets []DataSet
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

	rows    dataset.Rows
	prompts bool
}

// Row returns the ids and the unshifted labels of row i, which the caller may keep. Of a pair, they are those of the
// prompt and the chosen answer. The label at the end of a step is 1 if the step is right, and 0 if it is wrong.
func (s Split) Row(i int) (ids, labels []int32) { return s.rows.Row(i) }

// Rejected is Row for a pair's prompt and its rejected answer. It returns nothing for any other row.
func (s Split) Rejected(i int) (ids, labels []int32) { return s.rows.Rejected(i) }

// Values returns the numbers that the objective reads from row i, such as [objective.Label], by their names.
func (s Split) Values(i int) map[string]float64 {
	values := map[string]float64{}
	for k, value := range s.rows.Values(i) {
		values[s.rows.Columns()[k]] = float64(value)
	}
	return values
}

// ForRewards returns what goes with row i of the kind [objective.Prompts]: its own answer if it has one, and a JSON object
// with its other columns.
func (s Split) ForRewards(i int) (expected string, columns []byte) {
	if q, ok := s.rows.Query(i); ok && s.prompts {
		return q.Expected, q.Columns
	}
	return "", nil
}

// Lengths yields the number of tokens in each row, in no particular order. A pair counts as its longer answer and the prompt.
func (s Split) Lengths() iter.Seq[int] { return s.rows.Lengths() }

// Preprocess tokenises the data that cfg describes into the cache, where Run then finds it. It neither reads nor
// downloads weights, and leaves output_dir alone. Ranks matter only to how much of a pretraining_dataset is read.
func Preprocess(ctx context.Context, cfg *Config, options Options) (_ *Data, err error) {
	at, err := options.equip(site.Alone(options.Ranks))
	if err != nil {
		return nil, err
	}
	c, dataRanks := cfg.settings, 1
	if c.Pretraining {
		layout, err := c.Layout(at.Size())
		if err != nil {
			return nil, err
		}
		c, dataRanks = c.WithLayout(layout), layout.DataRanks()
	}
	plan.Remark(at, c, plan.Device{})
	m, err := assemble.Open(ctx, at, assemble.SpecOf(c))
	if err != nil {
		return nil, err
	}
	rows, err := feed.Load(ctx, at, c, m, dataRanks)
	if err != nil {
		return nil, err
	}
	rows.Remark(at)
	d := describeData(rows, c.Objective.Rows())
	if rows.FromText {
		tokenizer, err := m.Vocab.Tokenizer()
		if err != nil {
			return nil, err
		}
		d.Decode = func(ids []int32) string { return tokenizer.Decode(ids, false) }
	}
	return d, nil
}

func describeData(rows feed.Data, kind objective.Rows) *Data {
	d := &Data{Kind: kind, DataSets: dataSets(rows), Decode: func(ids []int32) string { return fmt.Sprint(ids) }}
	for _, a := range rows.Accounts {
		d.Dropped += a.Dropped()
	}
	for _, s := range rows.Splits() {
		size := s.Rows.Counts()
		d.Splits = append(d.Splits, Split{s.Name, size.Rows, size.Tokens, size.Labels, s.Rows, kind == objective.Prompts})
	}
	return d
}
