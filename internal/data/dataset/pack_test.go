package dataset

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestPackedEpochsTakeEveryRowOnce(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	spec := specOf(t, "", numbered(120))
	for range 50 {
		spec.ShuffleMerged, spec.ValSetSize = rng.IntN(2) == 0, float64(rng.IntN(120))
		rows := mustLoad(t, spec).Train
		b := Batching{
			MicroBatchSize: 1 + rng.IntN(3), MicroBatches: 1 + rng.IntN(4), Shuffle: rng.IntN(2) == 0, Seed: rng.Int64(),
			Pack: true, SequenceLen: 42 + rng.IntN(20),
		}
		s := mustSchedule(t, rows, b)
		var want []int
		for i := range rows.Len() {
			ids, _ := rows.Row(i)
			want = append(want, int(ids[1]))
		}
		slices.Sort(want)
		for epoch := range 2 {
			got, most := packedEpoch(t, s, epoch)
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Fatalf("%+v: epoch %d takes rows %v, want %v", b, epoch, got, want)
			}
			if most != s.Bounds(s.StepsPerEpoch()) || most.Tokens > b.MicroBatchSize*b.SequenceLen {
				t.Fatalf("%+v: the largest micro-batch is %+v, with bounds %+v", b, most, s.Bounds(s.StepsPerEpoch()))
			}
		}
	}
}

// packedEpoch returns the numbers of an epoch's rows and the most in a micro-batch, and checks each step's counts.
func packedEpoch(t *testing.T, s *Schedule, epoch int) (numbers []int, most Counts) {
	var b MicroBatch
	for step := epoch * s.StepsPerEpoch(); step < (epoch+1)*s.StepsPerEpoch(); step++ {
		var sum Counts
		for j := range s.batching.MicroBatches {
			s.Fill(&b, step, j)
			c := countsOf(&b)
			if (c.Rows > 0) != (j < s.MicroBatches(step)) {
				t.Fatalf("micro-batch %d has %d rows, but the step has %d micro-batches", j, c.Rows, s.MicroBatches(step))
			}
			sum = sumOf(sum, c)
			numbers, most = append(numbers, rowNumbers(&b)...), most.Max(c)
		}
		if sum != s.StepCounts(step) {
			t.Fatalf("step %d has %+v, but counts %+v", step, sum, s.StepCounts(step))
		}
	}
	return numbers, most
}

func TestBinsAreFirstFit(t *testing.T) {
	rng, b := rand.New(rand.NewPCG(5, 6)), newBins(100)
	var room []int32
	for range 2000 {
		size := 1 + rng.Int32N(100)
		want := slices.IndexFunc(room, func(r int32) bool { return r >= size })
		if want < 0 {
			want, room = len(room), append(room, 100)
		}
		room[want] -= size
		if got := b.place(size); int(got) != want || b.used != len(room) {
			t.Fatalf("put %d in bin %d of %d, want %d of %d", size, got, b.used, want, len(room))
		}
	}
}

func TestPacksDependOnSeedAndEpochButNotOnTheirGrouping(t *testing.T) {
	rows := mustLoad(t, specOf(t, "", numbered(100))).Train
	packs := func(microBatches, epoch int, seed int64) (packs [][]int) {
		s := mustSchedule(t, rows, Batching{
			MicroBatchSize: 2, MicroBatches: microBatches, Shuffle: true, Seed: seed, Pack: true, SequenceLen: 50,
		})
		var b MicroBatch
		for n := range s.MicroBatchesPerEpoch() {
			s.Fill(&b, epoch*s.StepsPerEpoch()+n/microBatches, n%microBatches)
			packs = append(packs, rowNumbers(&b))
		}
		return packs
	}
	want := packs(1, 1, 7)
	if !reflect.DeepEqual(packs(4, 1, 7), want) {
		t.Error("the packs depend on how many make a step")
	}
	if reflect.DeepEqual(packs(1, 2, 7), want) || reflect.DeepEqual(packs(1, 1, 8), want) {
		t.Error("the packs do not depend on the epoch and the seed")
	}
}

func TestAPackedDocumentIsAsItIsAlone(t *testing.T) {
	const second = `{"input_ids": [5, 6, 7]}`
	for _, first := range []string{`{"input_ids": [1, 2]}`, `{"input_ids": [9, 9, 9, 9], "labels": [9, 3, 9, -100]}`} {
		rows := mustLoad(t, specOf(t, "", first+second)).Train
		var b MicroBatch
		mustSchedule(t, rows, Batching{MicroBatchSize: 1, MicroBatches: 1, Pack: true, SequenceLen: 8}).Fill(&b, 0, 0)
		start := int32(len(b.IDs) - 3)
		from := slices.IndexFunc(b.LabelAt, func(at int32) bool { return at >= start-1 }) // from the first's last token
		got := [][]int32{b.IDs[start:], b.Positions[start:], b.LabelAt[from:], b.Labels[from:]}
		want := [][]int32{{5, 6, 7}, {0, 1, 2}, {start, start + 1}, {6, 7}}
		if start == 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("after %s: got %v, want %v", first, got, want)
		}
	}
}

func TestPackedTokensHaveKeysOfTheirOwn(t *testing.T) {
	s := mustSchedule(t, mustLoad(t, specOf(t, "", numbered(30))).Train,
		Batching{MicroBatchSize: 2, MicroBatches: 3, Pack: true, SequenceLen: 50})
	var b MicroBatch
	var keys []int32
	for n := range 12 {
		s.Fill(&b, n/3, n%3)
		keys = append(keys, b.Keys...)
	}
	slices.Sort(keys)
	if len(slices.Compact(slices.Clone(keys))) != len(keys) {
		t.Error("keys repeat")
	}
}

func TestBadPackings(t *testing.T) {
	rows := mustLoad(t, specOf(t, "", numbered(30))).Train
	_, err := NewSchedule(rows, Batching{MicroBatchSize: 2, MicroBatches: 1, Pack: true, SequenceLen: 1 << 30})
	if err == nil || !strings.Contains(err.Error(), "cannot pack") {
		t.Errorf("got %v", err)
	}
}

func TestPacksGrowToTheLongestRow(t *testing.T) {
	rows := mustLoad(t, specOf(t, "", numbered(30))).Train
	packs := func(length int) *packing {
		return mustSchedule(t, rows, Batching{MicroBatchSize: 2, MicroBatches: 1, Pack: true, SequenceLen: length}).packs
	}
	if got, want := packs(5), packs(rows.Counts().Longest); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
