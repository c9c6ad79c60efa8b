package data

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
)

// exactBoundRows is how many rows [Schedule.Bounds] is willing to visit, which takes a fraction of a second.
const exactBoundRows = 1 << 21

// Batching says how a [Schedule] deals out rows.
type Batching struct {
	MicroBatchSize int   // rows in a micro-batch
	MicroBatches   int   // micro-batches in a step, over all data ranks
	Shuffle        bool  // a fresh order each epoch; the opposite of curriculum_sampling
	Seed           int64 // for that order and for [MicroBatch.Keys]
}

// A Schedule maps a step and a micro-batch in it, both counted from 0, to rows. Step k takes the k-th global batch of
// the run's order. A batch never spans epochs, so an epoch's last may be short and some of its micro-batches empty.
//
// A Schedule never changes, so it is safe for concurrent use and a resumed run may start at any step.
type Schedule struct {
	rows     []row
	batching Batching
}

// NewSchedule returns the schedule over rows, of which there must be at least one.
func NewSchedule(rows Rows, b Batching) (*Schedule, error) {
	if rows.Len() == 0 {
		return nil, errors.New("there are no rows to make batches of")
	}
	if b.MicroBatchSize < 1 || b.MicroBatches < 1 || b.MicroBatches > math.MaxInt32/b.MicroBatchSize {
		return nil, fmt.Errorf("a step cannot have %d micro-batches of %d rows; "+
			"check micro_batch_size and gradient_accumulation_steps", b.MicroBatches, b.MicroBatchSize)
	}
	return &Schedule{rows: rows.rows, batching: b}, nil
}

func (s *Schedule) batchSize() int { return s.batching.MicroBatchSize * s.batching.MicroBatches }

// StepsPerEpoch returns the number of steps that take every row once.
func (s *Schedule) StepsPerEpoch() int { return (len(s.rows)-1)/s.batchSize() + 1 }

// EpochAfter returns how many epochs have passed once step is done: 1 after the first epoch's last step.
func (s *Schedule) EpochAfter(step int) float64 { return float64(step+1) / float64(s.StepsPerEpoch()) }

// StepCounts returns the size of a step over all its micro-batches. Its Labels, never 0, divides the step's loss.
func (s *Schedule) StepCounts(step int) Counts { return s.count(step, 0, s.batchSize()) }

// Bounds returns the most rows, tokens and labels that any micro-batch of the first steps has. Where shuffling makes
// that slow to find (past two million rows), it returns the most that any order could put in a micro-batch.
func (s *Schedule) Bounds(steps int) Counts {
	if !s.batching.Shuffle {
		steps = min(steps, s.StepsPerEpoch())
	} else if steps > exactBoundRows/min(s.batchSize(), len(s.rows)) {
		return s.worstCase()
	}
	var most Counts
	size := s.batching.MicroBatchSize
	for step := range steps {
		for first := 0; first < min(s.batchSize(), len(s.rows)); first += size {
			c := s.count(step, first, size)
			most = Counts{max(most.Rows, c.Rows), max(most.Tokens, c.Tokens), max(most.Labels, c.Labels)}
		}
	}
	return most
}

func (s *Schedule) worstCase() Counts {
	n := min(s.batching.MicroBatchSize, len(s.rows))
	sizes := make([]int32, len(s.rows))
	sumOfLargest := func(size func(*row) int32) (sum int) {
		for i := range s.rows {
			sizes[i] = size(&s.rows[i])
		}
		slices.Sort(sizes)
		for _, v := range sizes[len(sizes)-n:] {
			sum += int(v)
		}
		return sum
	}
	return Counts{
		Rows:   n,
		Tokens: sumOfLargest(func(r *row) int32 { return r.tokens }),
		Labels: sumOfLargest(func(r *row) int32 { return r.labels }),
	}
}

func (s *Schedule) count(step, first, n int) Counts {
	var c Counts
	for _, r := range s.batch(step, first, n) {
		c.add(r)
	}
	return c
}

// batch yields up to n rows of a step's global batch from index first on, each with its index in that batch.
func (s *Schedule) batch(step, first, n int) iter.Seq2[int, *row] {
	return func(yield func(int, *row) bool) {
		epoch, start := step/s.StepsPerEpoch(), step%s.StepsPerEpoch()*s.batchSize()
		order := newPermutation(len(s.rows), s.batching.Shuffle, hash(s.batching.Seed, epochStream, epoch))
		for i := first; i < min(first+n, s.batchSize(), len(s.rows)-start); i++ {
			if !yield(i, &s.rows[order.at(start+i)]) {
				return
			}
		}
	}
}

// A MicroBatch is some documents laid end to end, with no padding. The zero value is ready to fill.
type MicroBatch struct {
	IDs       []int32
	Positions []int32 // each token's index in its document, so 0 marks a boundary
	// Keys has random bits for each token's dropout. They depend on the seed, the step, the row's index in the global
	// batch and the position, but not on how the batch is split.
	Keys    []int32
	LabelAt []int32 // ascending indices of the tokens whose next token, in the same document, bears a label
	Labels  []int32 // those labels
}

// Fill overwrites b with micro-batch j of a step, reusing b's buffers.
func (s *Schedule) Fill(b *MicroBatch, step, j int) {
	*b = MicroBatch{b.IDs[:0], b.Positions[:0], b.Keys[:0], b.LabelAt[:0], b.Labels[:0]}
	size := s.batching.MicroBatchSize
	for i, r := range s.batch(step, j*size, size) {
		b.add(r, hash(s.batching.Seed, keyStream, step, i))
	}
}

func (b *MicroBatch) add(r *row, key uint64) {
	for t := range int(r.tokens) {
		if label := r.label(t); t > 0 && label != Ignore {
			b.LabelAt = append(b.LabelAt, int32(len(b.IDs)-1))
			b.Labels = append(b.Labels, label)
		}
		b.IDs = append(b.IDs, r.id(t))
		b.Positions = append(b.Positions, int32(t))
		b.Keys = append(b.Keys, int32(mix(key, uint64(t))))
	}
}
