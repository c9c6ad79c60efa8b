package feed

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/hub"
)

// Data is the tokenised rows of a run.
type Data struct {
	*dataset.Dataset
	limit int // the most tokens in a document that is made of two rows
}

// A Split is the rows that a run trains on, those that it holds out, or those of a test set.
type Split struct {
	Name string
	Test bool
	Rows dataset.Rows
}

// Load tokenises the config's data sets for a model, or finds them in the cache. The number of data ranks matters only
// to how much of a pretraining_dataset is read. Every process of the site must call it.
func Load(ctx context.Context, at site.Site, c *config.Config, m *assemble.Model, dataRanks int) (Data, error) {
	ask := dataset.AskNone
	if c.AnswersInRun() {
		ask = dataset.AskHeldOut
	}
	return LoadAsking(ctx, at, c, m, dataRanks, ask)
}

// LoadAsking is Load with a choice of the rows that keep their questions.
func LoadAsking(ctx context.Context, at site.Site, c *config.Config, m *assemble.Model, dataRanks int, ask dataset.Asking) (
	d Data, err error,
) {
	spec := dataset.Spec{
		Sources: transformed(c, m, c.Datasets), Tests: transformed(c, m, c.TestDatasets), Ask: ask,
		Kind: c.Objective.Rows(), Columns: c.Objective.Columns(),
		SequenceLen: c.SequenceLen, PieceLen: c.SequenceLen, VocabSize: m.Vocabulary, InOrder: inOrder(c),
		TrainOnInputs: c.TrainOnInputs, Deduplicate: c.Deduplicate, ShuffleMerged: c.ShuffleMergedDatasets,
		ValSetSize: c.ValSetSize, Seed: int64(c.Seed), Threads: at.ProcessThreads(),
		LoadTokenizer: func() (dataset.Tokenizer, error) { return m.Vocab.Tokenizer() },
		TokenizerDir:  m.TokenizerDir, TokenizerEdits: fmt.Sprintf("%q %q", m.Spec.Tokens, m.Spec.SpecialTokens),
		CacheDir: cmp.Or(c.DatasetPreparedPath, host.CacheDir(os.Getenv, "data")), Hub: hub.At(at),
	}
	if !c.IsSet("sequence_len") {
		spec.SequenceLen, spec.ModelLimit = min(m.Architecture().Context, dataset.MaxSequenceLen), true
		if spec.Kind == dataset.Prompts {
			spec.SequenceLen-- // which leaves a position for an answer
		}
	}
	d.limit = min(spec.SequenceLen, cmp.Or(m.MaxPositions, spec.SequenceLen))
	if c.IsSet("excess_length_strategy") {
		spec.Excess = dataset.Excess(c.ExcessLengthStrategy)
	}
	if c.Pretraining {
		spec.Limit = trainingBatches(c, dataRanks).Limit(c.MaxSteps)
	}
	err = at.Fetch(func() error {
		d.Dataset, err = dataset.Load(ctx, spec)
		return err
	})
	return d, err
}

// inOrder reports whether the rows are trained in file order. As in axolotl, a curriculum of several data sets can be
// shuffled once; but here only a config that says so gets that.
func inOrder(c *config.Config) bool {
	mixed := len(c.Datasets) > 1 && c.ShuffleMergedDatasets && c.IsSet("shuffle_merged_datasets")
	return c.CurriculumSampling && !mixed
}

// Sources describes a config's data sets to package dataset.
func Sources(datasets []config.Dataset) (list []dataset.Source) {
	for _, ds := range datasets {
		list = append(list, dataset.Source{
			Path: ds.Path, Format: ds.DSType, Name: ds.Name, Split: ds.Split, DataFiles: ds.DataFiles,
			Revision: ds.Revision, Skip: ds.Skip, Lines: ds.Rows,
			Type: string(ds.Type), Field: ds.Field, Custom: dataset.CustomFormat(ds.Custom), Chat: ds.Chat,
			Answers: dataset.AnswerFormat(ds.Answers), Steps: dataset.StepFormat(ds.Steps), Top: dataset.TopFormat(ds.Top),
			SkipUnusable: ds.SkipUnusable, IgnoreColumns: ds.IgnoreColumns,
		})
	}
	return list
}

// Splits returns those that have rows, with the training rows first.
func (d Data) Splits() []Split {
	splits := []Split{{Name: "train", Rows: d.Train}}
	if d.Validation.Len() > 0 {
		splits = append(splits, Split{Name: "validation", Rows: d.Validation})
	}
	for _, t := range d.Tests {
		splits = append(splits, Split{t.Name, true, t.Rows})
	}
	return splits
}

// Remark tells of each data set that lost something, and warns of test rows that are trained on.
func (d Data) Remark(at site.Site) {
	for _, a := range d.Accounts {
		if !a.Whole() {
			at.Notice(a.String())
		}
		if !a.Test || a.Overlap == 0 {
			continue
		}
		remedy := "remove them from one side"
		if a.Overlap == a.Kept.Rows {
			remedy = "check its path and split"
		}
		at.Warning(fmt.Sprintf("%s: the training data has %d of its %d rows too, so its loss will look better than it is; %s",
			a.Title(), a.Overlap, a.Kept.Rows, remedy))
	}
}

// Longest returns the tokens in the longest row.
func (d Data) Longest() (longest int) {
	for _, s := range d.Splits() {
		for tokens := range s.Rows.Lengths() {
			longest = max(longest, tokens)
		}
	}
	return longest
}

// CheckPositions returns an error if a row is longer than one of the models can take.
func (d Data) CheckPositions(models ...*assemble.Model) error {
	for _, m := range models {
		if limit, longest := m.MaxPositions, d.Longest(); limit > 0 && longest > limit {
			return m.Spec.Keys.Errorf("sequence_len", "a row has %d tokens, but the model has only %d positions; "+
				"set sequence_len to %[2]d or less", longest, limit)
		}
	}
	return nil
}
