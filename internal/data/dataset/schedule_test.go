package dataset

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/shoal/shoal/objective"
)

func mustSchedule(t testing.TB, rows Rows, b Batching) *Schedule {
	t.Helper()
	s, err := NewSchedule(rows, b)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// rowNumbers returns the numbers of the [numbered] rows in b.
func rowNumbers(b *MicroBatch) (numbers []int) {
	for i, position := range b.Positions {
		if position == 0 {
			numbers = append(numbers, int(b.IDs[i]*256+b.IDs[i+1]))
		}
	}
	return numbers
}

func TestLabelsStayInTheirDocument(t *testing.T) {
	const text = `{"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 9]} {"input_ids": [5, 6]}`
	rows := mustLoad(t, specOf(t, "", text)).Train
	s := mustSchedule(t, rows, Batching{MicroBatchSize: 3, MicroBatches: 1})
	var got MicroBatch
	s.Fill(&got, 0, 0)
	want := MicroBatch{
		IDs:       []int32{1, 2, 3, 4, 5, 6},
		Positions: []int32{0, 1, 2, 3, 0, 1},
		Keys:      got.Keys,
		LabelAt:   []int32{1, 2, 4},
		Labels:    []int32{3, 9, 6},
		Parts:     slices.Repeat([]objective.Part{objective.Answer}, 3),
		RowOf:     []int32{0, 0, 1},
		Rows:      got.Rows,
		row:       got.row,
	}
	if !reflect.DeepEqual(got, want) || rows.Counts() != textCounts(2, 6, 3, 4) {
		t.Errorf("got %+v with %+v, want %+v", got, rows.Counts(), want)
	}
	if n := testing.AllocsPerRun(10, func() { s.Fill(&got, 1, 0) }); n > 0 {
		t.Errorf("filling again allocates %v times", n)
	}
}

func countsOf(b *MicroBatch) Counts {
	return textCounts(len(rowNumbers(b)), len(b.IDs), len(b.Labels), int(slices.Max(append([]int32{-1}, b.Positions...)))+1)
}

func sumOf(a, b Counts) Counts {
	return textCounts(a.Rows+b.Rows, a.Tokens+b.Tokens, a.Labels+b.Labels, max(a.Longest, b.Longest))
}

func TestScheduleAgreesWithItsMicroBatches(t *testing.T) {
	all := mustLoad(t, specOf(t, "", numbered(40))).Train
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		n := 1 + rng.IntN(all.Len())
		b := Batching{
			MicroBatchSize: 1 + rng.IntN(4), MicroBatches: 1 + rng.IntN(4), Shuffle: rng.IntN(2) == 0, Seed: rng.Int64(),
		}
		s := mustSchedule(t, Rows{store: all.store, n: n}, b)
		var most Counts
		var micro MicroBatch
		for epoch := range 3 {
			var seen []int
			for step := epoch * s.StepsPerEpoch(); step < (epoch+1)*s.StepsPerEpoch(); step++ {
				var total Counts
				for j := range b.MicroBatches {
					s.Fill(&micro, step, j)
					c := countsOf(&micro)
					if c.Rows != min(b.MicroBatchSize, n-len(seen)) {
						t.Fatalf("%+v: step %d, micro-batch %d has %d rows", b, step, j, c.Rows)
					}
					seen = append(seen, rowNumbers(&micro)...)
					total = sumOf(total, c)
					most = Counts{
						max(most.Rows, c.Rows), max(most.Tokens, c.Tokens), max(most.Labels, c.Labels), max(most.Longest, c.Longest),
						0, max(most.Prompt, c.Prompt), max(most.Tokens, c.Tokens), 0,
					}
				}
				if s.StepCounts(step) != total || total.Labels == 0 || s.Bounds(step+1) != most {
					t.Fatalf("%+v: step %d has %+v and %+v, want %+v and %+v",
						b, step, s.StepCounts(step), s.Bounds(step+1), total, most)
				}
			}
			if b.Shuffle {
				slices.Sort(seen)
			}
			if !slices.IsSorted(seen) || len(slices.Compact(seen)) != n ||
				s.EpochAfter((epoch+1)*s.StepsPerEpoch()-1) != float64(epoch+1) {
				t.Fatalf("%+v: epoch %d took rows %v of %d", b, epoch, seen, n)
			}
		}
		if ever := s.Bounds(math.MaxInt); ever.Rows != most.Rows || ever.Tokens < most.Tokens || ever.Labels < most.Labels {
			t.Fatalf("%+v: the bounds of an endless run, %+v, are below %+v", b, ever, most)
		}
	}
}

func TestTokensAndKeysDoNotDependOnTheSplit(t *testing.T) {
	rows := mustLoad(t, specOf(t, "", numbered(30))).Train
	run := func(size int, seed int64) (ids, keys []int32) {
		s := mustSchedule(t, rows, Batching{MicroBatchSize: size, MicroBatches: 12 / size, Shuffle: true, Seed: seed})
		var micro MicroBatch
		for i := range 6 * 12 / size {
			s.Fill(&micro, i/(12/size), i%(12/size))
			ids, keys = append(ids, micro.IDs...), append(keys, micro.Keys...)
		}
		return ids, keys
	}
	wantIDs, wantKeys := run(12, 0)
	for _, size := range []int{1, 3, 4} {
		if ids, keys := run(size, 0); !slices.Equal(ids, wantIDs) || !slices.Equal(keys, wantKeys) {
			t.Errorf("micro-batches of %d rows change the run", size)
		}
	}
	if half := len(wantIDs) / 2; slices.Equal(wantIDs[:half], wantIDs[half:]) {
		t.Error("two epochs have the same order")
	}
	_, keys := run(12, 1)
	keys = append(keys, wantKeys...)
	slices.Sort(keys)
	if len(slices.Compact(keys)) != 2*len(wantKeys) {
		t.Error("keys repeat across seeds, steps, rows or positions")
	}
}

func TestPermutationsAreUniform(t *testing.T) {
	const orders, each = 120, 100 // of five rows
	counts := map[[5]int]int{}
	for epoch := range orders * each {
		p := newPermutation(5, true, hash(0, epochStream, epoch))
		counts[[5]int{p.at(0), p.at(1), p.at(2), p.at(3), p.at(4)}]++
	}
	var chiSquared float64
	for _, n := range counts {
		chiSquared += float64((n-each)*(n-each)) / each
	}
	if len(counts) != orders || chiSquared > 173 { // the 99.9th percentile for 119 degrees of freedom
		t.Errorf("saw %d orders, with chi-squared %.0f", len(counts), chiSquared)
	}
}

// A checkpoint resumes correctly only as long as these hold.
func TestGeneratorIsFixed(t *testing.T) {
	if got := mix(0, 0); got != 0xe220a8397b1dcdaf {
		t.Errorf("SplitMix64 starts with %#x", got)
	}
	var micro MicroBatch
	rows := mustLoad(t, specOf(t, "", numbered(300))).Train
	mustSchedule(t, rows, Batching{MicroBatchSize: 4, MicroBatches: 1, Shuffle: true, Seed: 42}).Fill(&micro, 100, 0)
	if got := rowNumbers(&micro); !slices.Equal(got, []int{162, 138, 4, 172}) || micro.Keys[0] != -1460884716 {
		t.Errorf("got rows %#v and first key %d", got, micro.Keys[0])
	}
}

func TestBadBatchings(t *testing.T) {
	rows := mustLoad(t, specOf(t, "", numbered(1))).Train
	for _, b := range []Batching{{MicroBatches: 1}, {MicroBatchSize: 1}, {MicroBatchSize: 1 << 20, MicroBatches: 1 << 20}} {
		if _, err := NewSchedule(rows, b); err == nil {
			t.Errorf("%+v was accepted", b)
		}
	}
	if _, err := NewSchedule(Rows{}, Batching{MicroBatchSize: 1, MicroBatches: 1}); err == nil {
		t.Error("no rows were accepted")
	}
}

// textCounts returns the counts of rows that are plain texts.
func textCounts(rows, tokens, labels, longest int) Counts {
	return Counts{Rows: rows, Tokens: tokens, Labels: labels, Longest: longest, Prompt: tokens - rows - labels, Whole: tokens}
}
