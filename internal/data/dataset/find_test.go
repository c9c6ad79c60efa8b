package dataset

import (
	"fmt"
	"slices"
	"testing"
)

func loadLines(t *testing.T, spec Spec, lines []byte) *Dataset {
	t.Helper()
	spec.Sources, spec.SequenceLen, spec.VocabSize = []Source{{Path: "rows", Lines: lines}}, 8, 100
	d, err := Load(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestHashIsFixed(t *testing.T) {
	d := loadLines(t, Spec{}, []byte(`{"input_ids": [5, 6, 7], "labels": [-100, 6, 9]}`))
	if got, want := d.Train.Hash(0), uint64(0xd699eafec6e87f0d); got != want { // from Python's hashlib
		t.Errorf("the hash is %#x, want %#x", got, want)
	}
}

func TestHoldOutFindsTheHeldOutRowsUnderAnotherSeed(t *testing.T) {
	var lines []byte
	for i := range 30 {
		lines = fmt.Appendf(lines, "{\"input_ids\": [%d, 1, 2]}\n", i)
	}
	held := loadLines(t, Spec{ShuffleMerged: true, ValSetSize: 6, Seed: 1}, lines).Validation
	hashes := []uint64{held.Hash(0), 17}
	for i := range held.Len() {
		hashes = append(hashes, held.Hash(i))
	}
	d := loadLines(t, Spec{ShuffleMerged: true, ValSetSize: 9, Seed: 2}, lines)
	missing := d.HoldOut(hashes)
	found := d.Validation
	if missing != 1 || d.Train.Len() != 24 || found.Counts() != textCounts(7, 21, 14, 3) {
		t.Fatalf("found %+v, with %d missing", found.Counts(), missing)
	}
	for i := range found.Len() {
		got, _ := found.Row(i)
		if want, _ := held.Row(max(i-1, 0)); !slices.Equal(got, want) {
			t.Errorf("row %d is %v, want %v", i, got, want)
		}
	}
}

func TestASplitByPositionCountsNoCopyOfATrainedRowAsUnseen(t *testing.T) {
	var lines []byte
	for _, id := range []int{1, 2, 3, 1, 4} {
		lines = fmt.Appendf(lines, "{\"input_ids\": [%d, 7]}\n", id)
	}
	all := loadLines(t, Spec{}, lines).Train
	train, unseen := loadLines(t, Spec{ValSetSize: 2}, lines).ByPosition()
	if train.Len() != 3 || !slices.Equal(unseen, []uint64{all.Hash(4)}) {
		t.Errorf("got %d training rows, and the hashes %x", train.Len(), unseen)
	}
}
