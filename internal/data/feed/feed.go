// Package feed decides which rows each step of a run gets, and hands them to the ranks in micro-batches.
package feed

import (
	"context"
	"iter"
	"sync"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
)

// A Feed describes the steps of a run. Which rows a step takes depends on nothing but its number, so a resumed run may start
// at any step.
type Feed interface {
	// Bounds returns the most that any micro-batch holds. The program is compiled for that size.
	Bounds() dataset.Counts
	// MismatchedBounds is Bounds for a step's Mismatched.
	MismatchedBounds() dataset.Counts
	// EpochAfter returns how many epochs have passed once a step is done.
	EpochAfter(step int) float64
	// RowsIn returns the rows in that many full micro-batches. If they are packed, it is their mean number.
	RowsIn(microBatches int) int
	// Volume adds up all the steps. Its first call may visit an epoch's rows.
	Volume() Volume
	// Bytes returns the memory that the feed holds besides the data.
	Bytes() int64
}

// A Reader returns one rank's share of step n. The first step is 0.
type Reader func(ctx context.Context, n int) (Step, error)

// A Step is the rows of one update.
type Step struct {
	// Size counts the rows of all ranks.
	Size dataset.Counts
	// Batches yields this rank's micro-batches, each valid until the next. All ranks get equally many, of which some may
	// be empty.
	Batches iter.Seq[*dataset.MicroBatch]
	// Mismatched, for Verdicts, yields the same with each answer after the next row's prompt.
	Mismatched iter.Seq[*dataset.MicroBatch]
	// Measures has what is to be logged of the rows themselves. Only rank 0 need have them.
	Measures map[string]float64
}

// A Fixed feed has all its rows before the run starts.
type Fixed struct {
	*dataset.Schedule
	Split
	Steps int

	batching  dataset.Batching
	dataRanks int
	bounds    func() dataset.Counts
	volume    func() Volume
	limit     int // the most tokens in a document
}

// Training returns the feed of the training rows, and the length and intervals of the run that they make.
func (d Data) Training(c *config.Config, dataRanks int) (*Fixed, config.Steps, error) {
	f, err := d.newFixed(d.Splits()[0], trainingBatches(c, dataRanks), dataRanks)
	if err != nil {
		return nil, config.Steps{}, err
	}
	rows := f.Rows.Len()
	if c.SamplePacking {
		rows = f.MicroBatchesPerEpoch() * c.MicroBatchSize
	}
	steps := c.Steps(rows, dataRanks)
	f.Steps = steps.Total
	return f, steps, nil
}

func trainingBatches(c *config.Config, dataRanks int) dataset.Batching {
	return dataset.Batching{
		MicroBatchSize: c.MicroBatchSize, MicroBatches: c.GradientAccumulationSteps * dataRanks,
		Shuffle: !c.CurriculumSampling, Seed: int64(c.Seed), Pack: c.SamplePacking, SequenceLen: c.SequenceLen,
		ScorePrompts: c.Objective.ScoresPrompts(),
	}
}

// Evaluation returns a feed for each split, which passes over it once. Each step has one micro-batch for each data rank.
func (d Data) Evaluation(c *config.Config, splits []Split, dataRanks int) (feeds []*Fixed, _ error) {
	batching := dataset.Batching{
		MicroBatchSize: c.EvalBatchSize, MicroBatches: dataRanks, Pack: c.EvalSamplePacking, SequenceLen: c.SequenceLen,
		ScorePrompts: c.Objective.ScoresPrompts(), Unordered: true,
	}
	for _, split := range splits {
		f, err := d.newFixed(split, batching, dataRanks)
		if err != nil {
			return nil, err
		}
		feeds = append(feeds, f)
	}
	return feeds, nil
}

// newFixed returns the feed of one epoch.
func (d Data) newFixed(split Split, batching dataset.Batching, dataRanks int) (*Fixed, error) {
	schedule, err := dataset.NewSchedule(split.Rows, batching)
	if err != nil {
		return nil, err
	}
	f := &Fixed{Schedule: schedule, Split: split, Steps: schedule.StepsPerEpoch(), batching: batching, dataRanks: dataRanks}
	f.limit, f.volume = d.limit, sync.OnceValue(f.addUp)
	f.bounds = sync.OnceValue(func() dataset.Counts { return schedule.Bounds(f.Steps) })
	return f, nil
}

// Bounds implements Feed.
func (f *Fixed) Bounds() dataset.Counts { return f.bounds() }

// MismatchedBounds implements Feed.
func (f *Fixed) MismatchedBounds() dataset.Counts {
	return f.Schedule.MismatchedBounds(f.Bounds(), f.limit)
}

// Volume implements Feed.
func (f *Fixed) Volume() Volume { return f.volume() }

// Open returns the reader of one rank. Micro-batch j of a step goes to data rank j mod their number.
func (f *Fixed) Open(dataRank int) Reader {
	r := &prefetcher{Fixed: f, dataRank: dataRank, step: -1}
	return func(_ context.Context, n int) (Step, error) {
		return Step{Size: f.StepCounts(n), Batches: r.batches(n), Mismatched: r.mismatched(n)}, nil
	}
}

// A prefetcher makes a rank's next micro-batch while the current one runs.
type prefetcher struct {
	*Fixed
	dataRank      int
	current, next dataset.MicroBatch
	step, first   int // next is the rank's among that step's micro-batches from first on
}

func (r *prefetcher) batches(step int) iter.Seq[*dataset.MicroBatch] {
	return func(yield func(*dataset.MicroBatch) bool) {
		var making sync.WaitGroup
		defer making.Wait() // so that nothing outlasts a step
		for first := 0; first < r.MicroBatches(step); first += r.dataRanks {
			making.Wait()
			if r.step != step || r.first != first {
				r.Fill(&r.next, step, first+r.dataRank)
			}
			r.current, r.next = r.next, r.current
			r.step, r.first = step, first+r.dataRanks
			if r.first >= r.MicroBatches(step) {
				r.step, r.first = step+1, 0
			}
			making.Go(func() { r.Fill(&r.next, r.step, r.first+r.dataRank) })
			if !yield(&r.current) {
				return
			}
		}
	}
}

func (r *prefetcher) mismatched(step int) iter.Seq[*dataset.MicroBatch] {
	return func(yield func(*dataset.MicroBatch) bool) {
		var b dataset.MicroBatch
		for first := 0; first < r.MicroBatches(step); first += r.dataRanks {
			r.FillMismatched(&b, step, first+r.dataRank, r.limit)
			if !yield(&b) {
				return
			}
		}
	}
}

// RowsIn implements Feed.
func (f *Fixed) RowsIn(microBatches int) int {
	if !f.batching.Pack {
		return microBatches * f.batching.MicroBatchSize
	}
	packs := f.MicroBatchesPerEpoch()
	return (min(microBatches, packs)*f.Rows.Len() + packs/2) / packs
}

// A Volume is the size of many steps.
type Volume struct{ Rows, Tokens, Labels, Whole int64 }

// addUp visits only the steps of an unfinished last epoch.
func (f *Fixed) addUp() (v Volume) {
	add := func(c dataset.Counts, times int) {
		v.Rows += int64(c.Rows) * int64(times)
		v.Tokens += int64(c.Tokens) * int64(times)
		v.Labels += int64(c.Labels) * int64(times)
		v.Whole += int64(c.Whole) * int64(times)
		if f.batching.ScorePrompts {
			v.Labels += int64(c.Prompt) * int64(times)
		}
	}
	epochs := f.Steps / f.StepsPerEpoch()
	add(f.Rows.Counts(), epochs)
	for step := epochs * f.StepsPerEpoch(); step < f.Steps; step++ {
		add(f.StepCounts(step), 1)
	}
	return v
}
