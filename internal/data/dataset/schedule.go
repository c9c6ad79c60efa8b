package dataset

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

	// Pack is sample_packing: a micro-batch is as many whole rows as fit MicroBatchSize times SequenceLen tokens. The
	// rows are packed once, whatever MicroBatches is, and Shuffle reorders the packs; so every epoch has the same steps.
	Pack        bool
	SequenceLen int // needed only to pack; the longest row takes its place if that is longer

	ScorePrompts bool // as in an objective
	Unordered    bool // the steps only divide up one pass, as in an evaluation, so no result may depend on them
}

// Limit returns how much data is enough for that many steps to pass within the first epoch.
func (b Batching) Limit(steps int) Limit {
	const most = 1 << 62
	rows := float64(steps) * float64(b.MicroBatches) * float64(b.MicroBatchSize)
	limit := Limit{Rows: int(min(rows, most))}
	if b.Pack {
		limit.PackedLen = b.SequenceLen
	}
	return limit
}

// A Schedule maps a step and a micro-batch in it, both counted from 0, to rows. Step k takes the k-th global batch of
// the run's order. A batch never spans epochs, so an epoch's last may be short and some of its micro-batches empty.
//
// A Schedule never changes, so it is safe for concurrent use and a resumed run may start at any step.
type Schedule struct {
	rows     Rows
	batching Batching
	packs    *packing // nil unless the rows are packed
}

// NewSchedule returns the schedule over rows, of which there must be at least one.
func NewSchedule(rows Rows, b Batching) (s *Schedule, err error) {
	if rows.Len() == 0 {
		return nil, errors.New("there are no rows to make batches of")
	}
	if b.MicroBatchSize < 1 || b.MicroBatches < 1 || b.MicroBatches > math.MaxInt32/b.MicroBatchSize {
		return nil, fmt.Errorf("a step cannot have %d micro-batches of %d rows; "+
			"check micro_batch_size and gradient_accumulation_steps", b.MicroBatches, b.MicroBatchSize)
	}
	s = &Schedule{rows: rows, batching: b}
	if b.Pack {
		s.packs, err = pack(rows, b)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Bytes returns the memory that the schedule holds besides the rows: none unless it packs, and then 4 bytes for each
// row and for each pack.
func (s *Schedule) Bytes() int64 {
	if s.packs == nil {
		return 0
	}
	return 4 * int64(len(s.packs.rows)+len(s.packs.starts))
}

// MicroBatchesPerEpoch returns the number of micro-batches that take every row once.
func (s *Schedule) MicroBatchesPerEpoch() int {
	if s.packs != nil {
		return s.packs.len()
	}
	return (s.rows.Len()-1)/s.batching.MicroBatchSize + 1
}

// StepsPerEpoch returns the number of steps that take every row once. It is the same for all epochs.
func (s *Schedule) StepsPerEpoch() int {
	return (s.MicroBatchesPerEpoch()-1)/s.batching.MicroBatches + 1
}

// MicroBatches returns how many of a step's micro-batches have rows. They come first.
func (s *Schedule) MicroBatches(step int) int {
	return min(s.batching.MicroBatches, s.MicroBatchesPerEpoch()-step%s.StepsPerEpoch()*s.batching.MicroBatches)
}

// EpochAfter returns how many epochs have passed once step is done: 1 after the first epoch's last step.
func (s *Schedule) EpochAfter(step int) float64 { return float64(step+1) / float64(s.StepsPerEpoch()) }

// StepCounts returns the size of a step over all its micro-batches. Its Labels, never 0, divides the step's loss.
func (s *Schedule) StepCounts(step int) (c Counts) {
	for j := range s.MicroBatches(step) {
		s.count(&c, step, j)
	}
	return c
}

// Bounds returns the most rows, tokens and labels that any micro-batch of the first steps has. Where that is
// slow to find (past two million rows), it returns the most that any order could put in a micro-batch. For packed
// rows it returns the most in any pack.
func (s *Schedule) Bounds(steps int) (most Counts) {
	b, visits := s.batching, exactBoundRows
	if b.Pack {
		return s.packs.most
	}
	if !b.Shuffle {
		steps = min(steps, s.StepsPerEpoch())
	}
	if s.rows.Len() > exactBoundRows {
		visits /= 64 // Their index does not stay in memory, so each visit may cost a page fault.
	}
	if steps > visits/min(b.MicroBatchSize*b.MicroBatches, s.rows.Len()) {
		return s.worstCase()
	}
	for step := range steps {
		for j := range s.MicroBatches(step) {
			var c Counts
			s.count(&c, step, j)
			most = most.Max(c)
		}
	}
	return most
}

func (s *Schedule) worstCase() Counts {
	n := min(s.batching.MicroBatchSize, s.rows.Len())
	sumOfLargest := func(n int, measure func(size) int32) (sum int) {
		largest := make([]int32, n) // ascending
		for _, size := range s.rows.sizes() {
			if v := measure(size); v > largest[0] {
				i, _ := slices.BinarySearch(largest, v)
				copy(largest, largest[1:i])
				largest[i-1] = v
			}
		}
		for _, v := range largest {
			sum += int(v)
		}
		return sum
	}
	most := Counts{Rows: n}
	for _, c := range countFields {
		rows := n
		if c.isMax {
			rows = 1
		}
		*c.in(&most) = sumOfLargest(rows, c.of)
	}
	return most
}

// count adds micro-batch j of a step to c.
func (s *Schedule) count(c *Counts, step, j int) {
	for _, i := range s.microBatch(step, j) {
		c.add(s.rows.size(i))
	}
}

// microBatch yields, for each row of micro-batch j of a step, its place in the global batch and its index in the rows.
// The places in a pack are counted as if each pack before it had the most rows that any has.
func (s *Schedule) microBatch(step, j int) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		if j >= s.MicroBatches(step) {
			return
		}
		b := s.batching
		key, nth := hash(b.Seed, epochStream, step/s.StepsPerEpoch()), step%s.StepsPerEpoch()*b.MicroBatches+j
		if b.Pack {
			for k, i := range s.packs.at(newPermutation(s.packs.len(), b.Shuffle, key).at(nth)) {
				if !yield(j*s.packs.most.Rows+k, int(i)) {
					return
				}
			}
			return
		}
		order, first := newPermutation(s.rows.Len(), b.Shuffle, key), nth*b.MicroBatchSize
		for k := range min(b.MicroBatchSize, s.rows.Len()-first) {
			if !yield(j*b.MicroBatchSize+k, order.at(first+k)) {
				return
			}
		}
	}
}

// Fill overwrites b with micro-batch j of a step, reusing b's buffers.
func (s *Schedule) Fill(b *MicroBatch, step, j int) {
	b.reset()
	for place, i := range s.microBatch(step, j) {
		s.rows.read(&b.row, i)
		b.add(s.rows.store, &b.row, hash(s.batching.Seed, keyStream, step, place), s.batching.ScorePrompts)
	}
}

// FillMismatched is Fill for Verdicts, with each answer after the prompt of the next row, and cut short if the two have more
// tokens than length. The next row is that in the step, where the first follows the last. With Unordered, it is that in the
// rows.
func (s *Schedule) FillMismatched(b *MicroBatch, step, j, length int) {
	b.reset()
	own := s.RowsOf(step, j)
	for k, i := range own {
		var next int
		switch {
		case s.batching.Unordered:
			next = (i + 1) % s.rows.Len()
		case k+1 < len(own):
			next = own[k+1]
		default:
			next = s.RowsOf(step, (j+1)%s.MicroBatches(step))[0]
		}
		s.rows.read(&b.row, next)
		s.rows.read(&b.other, i)
		b.row.answerWith(&b.other, int32(length))
		b.add(s.rows.store, &b.row, 0, false)
	}
}

// MismatchedBounds returns bounds for what FillMismatched gives, from those for Fill.
func (s *Schedule) MismatchedBounds(own Counts, length int) Counts {
	var prompt, answer int32
	for _, size := range s.rows.sizes() {
		prompt, answer = max(prompt, size.shared), max(answer, size.tokens-size.shared)
	}
	own.Longest = min(length, int(prompt+answer))
	own.Tokens += int(prompt) // a micro-batch loses its first prompt, and gains one
	if s.batching.Unordered && s.batching.Pack {
		own.Tokens += (own.Rows - 1) * int(prompt)
	}
	return own
}

// RowsOf returns the index of each row in micro-batch j of a step.
func (s *Schedule) RowsOf(step, j int) (rows []int) {
	for _, i := range s.microBatch(step, j) {
		rows = append(rows, i)
	}
	return rows
}
