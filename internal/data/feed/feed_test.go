package feed

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/data/dataset"
)

// Steps are read in any order, and some are left half read, so what was made ahead is often the wrong batch.
func TestReadersGiveEachRankItsBatchesInAnyOrder(t *testing.T) {
	var lines []byte
	for i := range 23 {
		lines = fmt.Appendf(lines, "{\"input_ids\": [%d, 1, 2], \"labels\": [0, 1, 2]}\n", i)
	}
	spec := dataset.Spec{Sources: []dataset.Source{{Path: "rows", Lines: lines}}, SequenceLen: 8, VocabSize: 32, Threads: 1}
	rows, err := dataset.Load(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		ranks, accumulation := rapid.IntRange(1, 4).Draw(t, "ranks"), rapid.IntRange(1, 3).Draw(t, "accumulation")
		batching := dataset.Batching{MicroBatchSize: 2, MicroBatches: ranks * accumulation, Shuffle: true}
		f, err := Data{}.newFixed(Split{Rows: rows.Train}, batching, ranks)
		if err != nil {
			t.Fatal(err)
		}
		rank := rapid.IntRange(0, ranks-1).Draw(t, "rank")
		read := f.Open(rank)
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 5), 1, 12).Draw(t, "steps") {
			s, _ := read(context.Background(), n)
			want, got := min(rapid.IntRange(1, 4).Draw(t, "most"), arith.CeilDiv(f.MicroBatches(n), ranks)), 0
			for batch := range s.Batches {
				var direct dataset.MicroBatch
				f.Fill(&direct, n, got*ranks+rank)
				if !slices.Equal(batch.IDs, direct.IDs) || !slices.Equal(batch.Keys, direct.Keys) {
					t.Fatalf("batch %d of step %d is %v, want %v", got, n, batch.IDs, direct.IDs)
				}
				got++
				if got == want {
					break
				}
			}
			if got != want {
				t.Fatalf("step %d has %d batches, want %d", n, got, want)
			}
		}
	})
}
