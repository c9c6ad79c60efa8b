package dataset

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCopiesOfARowFallOnOneSide(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := append(rapid.SliceOfN(rapid.IntRange(0, 25), 0, 60).Draw(t, "rows"), 0, 1)
		var lines []byte
		for i, n := range numbers { // Copies have the same ids, whatever their labels.
			lines = fmt.Appendf(lines, "{\"input_ids\": [%d, 1, 2], \"labels\": [0, 1, %d]}\n", n, i)
		}
		held := rapid.IntRange(1, len(numbers)-1).Draw(t, "held")
		spec := Spec{
			Sources: []Source{{Path: "rows", Lines: lines}}, SequenceLen: 8, VocabSize: 100, ValSetSize: float64(held), Threads: 1,
			ShuffleMerged: rapid.Bool().Draw(t, "shuffle"), InOrder: rapid.Bool().Draw(t, "in order"), Seed: rapid.Int64().Draw(t, "seed"),
		}
		set, err := Load(t.Context(), spec)
		if err != nil {
			t.Fatal(err)
		}
		side, sizes := map[int32]int{}, map[int32]int{}
		var lineOf [2][]int32
		for k, rows := range []Rows{set.Train, set.Validation} {
			for i := range rows.Len() {
				ids, labels := rows.Row(i)
				if other, seen := side[ids[0]]; seen && other != k {
					t.Fatalf("row %d is on both sides", ids[0])
				}
				side[ids[0]], lineOf[k] = k, append(lineOf[k], labels[2])
				sizes[ids[0]]++
			}
		}
		all, got := slices.Sorted(slices.Values(slices.Concat(lineOf[:]...))), len(lineOf[1])
		if len(all) != len(numbers) || len(slices.Compact(all)) != len(numbers) || got == 0 || got == len(numbers) {
			t.Fatalf("the sides have the lines %v", lineOf)
		}
		if largest := slices.Max(slices.Collect(maps.Values(sizes))); max(got-held, held-got) >= largest {
			t.Fatalf("%d rows are held out and not %d, with groups of %d at most", got, held, largest)
		}
		if (spec.InOrder || !spec.ShuffleMerged) && !slices.IsSorted(lineOf[0]) || set.Accounts[0].HeldOut != got {
			t.Fatalf("the lines are %v, and the account is %v", lineOf, set.Accounts[0])
		}
	})
}

func TestAFileListedTwiceIsHeldOutInPairs(t *testing.T) {
	spec := specOf(t, "", numbered(3000))
	spec.Sources, spec.ShuffleMerged, spec.ValSetSize = append(spec.Sources, spec.Sources[0]), true, 0.1
	set := mustLoad(t, spec)
	if set.Accounts[0].HeldOut != 300 || set.Accounts[1].HeldOut != 300 || shared(set.Train, newContents(set.Validation)) {
		t.Errorf("got %v", set.Accounts)
	}
	if slices.IsSorted(show(set.Train)[:100]) {
		t.Error("the training rows are not shuffled")
	}
	spec = specOf(t, "", strings.Repeat(numbered(1), 4))
	spec.ValSetSize = 1
	expectError(t, spec, "all 4 rows have the same tokens")
}

// Checkpoints hold these digests.
func TestDigestsAreFixed(t *testing.T) {
	spec := specOf(t, "", numbered(50))
	spec.ShuffleMerged, spec.ValSetSize, spec.Seed = true, 7, 42
	if got, want := mustLoad(t, spec).Train.Digest(), "6909617ba34608766c4ff184dd6311152a46b858a18ad48f6174a37c39a71e41"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRowsInOrderStillHoldOutARandomSample(t *testing.T) {
	spec := specOf(t, "", numbered(50))
	inFile := mustLoad(t, spec).Train
	spec.ShuffleMerged, spec.InOrder = true, true
	if mustLoad(t, spec).Train.Digest() != inFile.Digest() {
		t.Error("the rows are not those of the file")
	}
	spec.ValSetSize = 10
	set := mustLoad(t, spec)
	spec.InOrder = false
	held := slices.Sorted(slices.Values(show(mustLoad(t, spec).Validation)))
	rest := slices.DeleteFunc(show(inFile), func(row string) bool { return slices.Contains(held, row) })
	if !slices.Equal(show(set.Validation), held) || !slices.Equal(show(set.Train), rest) {
		t.Errorf("got %q and %q", show(set.Train), show(set.Validation))
	}
}

func TestOverlapWithTestSetsIsCounted(t *testing.T) {
	source := func(firsts ...int) Source {
		var text string
		for _, id := range firsts {
			text += fmt.Sprintf("{\"input_ids\": [%d, 1]}\n", id)
		}
		return Source{Path: write(t, "rows.jsonl", text)}
	}
	spec := specOf(t, "", "")
	spec.Sources, spec.ValSetSize = []Source{source(1, 2, 2), source(3, 4, 5)}, 1
	spec.Tests = []Source{source(2, 3, 3, 5, 9), source(8)}
	var got [][2]int
	for _, a := range mustLoad(t, spec).Accounts {
		got = append(got, [2]int{a.HeldOut, a.Overlap})
	}
	if want := [][2]int{{0, 2}, {1, 1}, {0, 3}, {0, 0}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
