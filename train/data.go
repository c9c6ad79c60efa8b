package train

import (
	"context"
	"fmt"
	"os"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
)

// The names of the splits that are not test sets.
const (
	trainingSplit   = "train"
	validationSplit = "validation"
)

// A split is the rows that a run trains on, those that it holds out, or those of a test set.
type split struct {
	name string
	test bool
	rows dataset.Rows
}

// splits returns those that have rows, the training rows first.
func (j *job) splits() []split {
	splits := []split{{name: trainingSplit, rows: j.dataset.Train}}
	if j.dataset.Validation.Len() > 0 {
		splits = append(splits, split{name: validationSplit, rows: j.dataset.Validation})
	}
	for _, t := range j.dataset.Tests {
		splits = append(splits, split{t.Name, true, t.Rows})
	}
	return splits
}

func (j *job) loadData(ctx context.Context) (err error) {
	c := j.config
	spec := dataset.Spec{
		Sources: sources(c.Datasets), Tests: sources(c.TestDatasets),
		SequenceLen: c.SequenceLen, VocabSize: j.model.Vocabulary, Excess: dataset.Excess(c.ExcessLengthStrategy),
		TrainOnInputs: c.TrainOnInputs, Deduplicate: c.Deduplicate, ShuffleMerged: c.ShuffleMergedDatasets,
		ValSetSize: c.ValSetSize, Seed: int64(c.Seed), Threads: j.processThreads(),
		LoadTokenizer: func() (dataset.Tokenizer, error) { return j.vocabulary.Tokenizer() },
		TokenizerDir:  j.tokenizerDir, TokenizerEdits: fmt.Sprintf("%q %q", c.Tokens, c.SpecialTokens),
		CacheDir: j.cacheDir(), Hub: j.hubOptions(),
	}
	if c.Pretraining {
		spec.Limit = j.batching().Limit(c.MaxSteps)
	}
	j.dataset, err = dataset.Load(ctx, spec)
	return err
}

func (j *job) cacheDir() string {
	if dir := j.config.DatasetPreparedPath; dir != "" {
		return dir
	}
	return host.CacheDir(os.Getenv, "data")
}

func sources(datasets []config.Dataset) (list []dataset.Source) {
	for _, ds := range datasets {
		list = append(list, dataset.Source{
			Path: ds.Path, Format: ds.DSType, Name: ds.Name, Split: ds.Split, DataFiles: ds.DataFiles,
			Revision: ds.Revision, Skip: ds.Skip, Lines: ds.Rows,
			Type: string(ds.Type), Field: ds.Field, Custom: dataset.CustomFormat(ds.Custom), Chat: ds.Chat,
		})
	}
	return list
}

// remarkOnData tells of rows that were dropped or cut short.
func (j *job) remarkOnData() {
	remark := func(prefix string, tally dataset.Tally) {
		if tally.Dropped()+tally.Truncated > 0 {
			j.options.Notice(prefix + tally.String())
		}
	}
	remark("", j.dataset.Tally)
	for _, t := range j.dataset.Tests {
		remark("test set "+t.Name+": ", t.Tally)
	}
}

// longestRow returns the tokens in the longest row that was kept.
func (j *job) longestRow() (longest int) {
	for _, s := range j.splits() {
		for tokens := range s.rows.Lengths() {
			longest = max(longest, tokens)
		}
	}
	return longest
}

func (j *job) batching() dataset.Batching {
	c := j.config
	return dataset.Batching{
		MicroBatchSize: c.MicroBatchSize, MicroBatches: c.GradientAccumulationSteps * j.sharding.DataRanks(),
		Shuffle: !c.CurriculumSampling, Seed: int64(c.Seed), Pack: c.SamplePacking, SequenceLen: c.SequenceLen,
	}
}

// An evaluationSet is a split that the run evaluates on, with a micro-batch for each data rank a step.
type evaluationSet struct {
	split
	batches *dataset.Schedule
}

// schedule settles which rows and which learning rate each step gets.
func (j *job) schedule() (err error) {
	c, dataRanks := j.config, j.sharding.DataRanks()
	j.batches, err = dataset.NewSchedule(j.dataset.Train, j.batching())
	if err != nil {
		return err
	}
	rows := j.dataset.Train.Len()
	if c.SamplePacking {
		rows = j.batches.MicroBatchesPerEpoch() * c.MicroBatchSize
	}
	j.steps = c.Steps(rows, dataRanks)
	j.rateShare = rateSchedule(c, j.steps)
	if j.steps.Eval == 0 {
		return nil
	}
	return j.scheduleEvaluation(j.splits()[1:])
}

func (j *job) scheduleEvaluation(splits []split) error {
	c, dataRanks := j.config, j.sharding.DataRanks()
	for _, s := range splits {
		batches, err := dataset.NewSchedule(s.rows, dataset.Batching{
			MicroBatchSize: c.EvalBatchSize, MicroBatches: dataRanks,
			Pack: c.EvalSamplePacking, SequenceLen: c.SequenceLen,
		})
		if err != nil {
			return err
		}
		j.evaluationSets = append(j.evaluationSets, evaluationSet{s, batches})
	}
	return nil
}

// evaluationBounds returns the most that a micro-batch of any evaluation set holds.
func (j *job) evaluationBounds() (most dataset.Counts) {
	for _, set := range j.evaluationSets {
		most = most.Max(set.batches.Bounds(set.batches.StepsPerEpoch()))
	}
	return most
}

// rowsIn returns the rows in that many full micro-batches. With sample_packing it is their mean number.
func (j *job) rowsIn(microBatches int) int {
	if !j.config.SamplePacking {
		return microBatches * j.config.MicroBatchSize
	}
	packs := j.batches.MicroBatchesPerEpoch()
	return (min(microBatches, packs)*j.dataset.Train.Len() + packs/2) / packs
}

// dataBytes returns the most memory that the rows and their schedules hold.
func (j *job) dataBytes() int64 {
	bytes := j.dataset.Bytes + j.batches.Bytes()
	for _, set := range j.evaluationSets {
		bytes += set.batches.Bytes()
	}
	return bytes
}
