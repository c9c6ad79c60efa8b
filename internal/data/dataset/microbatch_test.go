package dataset

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/objective"
)

// drawExamples returns rows of a kind, each with a prompt of its own, and a way to batch them.
func drawExamples(t *testing.T, rng *rand.Rand, kind Kind) (Rows, *Schedule) {
	var text strings.Builder
	for i := range 2 + rng.IntN(12) {
		some := func(letter string) string { return strings.Repeat(letter, 1+rng.IntN(9)) }
		prompt := string(rune('A'+i)) + some("p")
		if kind == Pairs {
			fmt.Fprintf(&text, `{"prompt": %q, "chosen": %q, "rejected": %q}`+"\n", prompt, some("c"), some("r"))
		} else {
			fmt.Fprintf(&text, `{"prompt": %q, "completion": %q, "label": true}`+"\n", prompt, some(string(rune('a'+i))))
		}
	}
	spec := specOf(t, "", text.String())
	spec.Kind = kind
	rows, flip := mustLoad(t, spec).Train, func() bool { return rng.IntN(2) == 0 }
	return rows, mustSchedule(t, rows, Batching{
		MicroBatchSize: 1 + rng.IntN(3), MicroBatches: 1 + rng.IntN(3), Shuffle: flip(), Seed: rng.Int64(),
		Pack: flip(), SequenceLen: 24, ScorePrompts: kind == Pairs && flip(), Unordered: flip(),
	})
}

// documentsOf returns the ids of each whole document, given the indices of their tokens.
func documentsOf(b *MicroBatch, tokens []int32) (documents [][]int32) {
	for _, t := range tokens {
		if b.Positions[t] == 0 {
			documents = append(documents, nil)
		}
		documents[len(documents)-1] = append(documents[len(documents)-1], b.IDs[t])
	}
	return documents
}

func TestAPairUnfoldsIntoItsTwoDocuments(t *testing.T) {
	for seed := range uint64(40) {
		rows, s := drawExamples(t, rand.New(rand.NewPCG(seed, 1)), Pairs)
		var b MicroBatch
		s.Fill(&b, 0, 0)
		var want [][]int32
		var size Counts
		for _, i := range s.RowsOf(0, 0) {
			chosen, _ := rows.Row(i)
			rejected, _ := rows.Rejected(i)
			want = append(want, chosen, rejected)
			size.add(rows.size(i))
		}
		if got := documentsOf(&b, b.Spread); !slices.EqualFunc(got, want, slices.Equal) || len(b.Spread) != size.Whole {
			t.Fatalf("seed %d: got %v, want %v in %d tokens", seed, got, want, size.Whole)
		}
		for token, place := range b.Fold {
			if int(place) != slices.Index(b.Spread, int32(token)) {
				t.Errorf("seed %d: token %d folds to %d in %v", seed, token, place, b.Spread)
			}
		}
		labels := map[objective.Part]int{}
		for i, at := range b.LabelAt {
			document := want[2*b.RowOf[i]]
			if b.Parts[i] == objective.Rejected {
				document = want[2*b.RowOf[i]+1]
			}
			labels[b.Parts[i]]++
			if before := b.Positions[at]; document[before] != b.IDs[at] || document[before+1] != b.Labels[i] {
				t.Errorf("seed %d: label %d does not follow token %d in %v", seed, i, at, document)
			}
		}
		for _, part := range []objective.Part{objective.Prompt, objective.Chosen, objective.Rejected} {
			if counted := size.LabelsIn(part); labels[part] != counted && (part != objective.Prompt || s.batching.ScorePrompts) {
				t.Errorf("seed %d: part %d has %d labels, but %d are counted", seed, part, labels[part], counted)
			}
		}
	}
}

func TestEachAnswerIsMismatchedWithTheNextPromptWithinTheBounds(t *testing.T) {
	const length = 16
	for seed := range uint64(60) {
		rows, s := drawExamples(t, rand.New(rand.NewPCG(seed, 2)), Verdicts)
		most := s.MismatchedBounds(s.Bounds(s.StepsPerEpoch()), length)
		for step := range s.StepsPerEpoch() {
			var order []int
			var got [][]int32
			var b MicroBatch
			for j := range s.batching.MicroBatches {
				s.FillMismatched(&b, step, j, length)
				if len(b.IDs) > most.Tokens || len(b.Labels) > most.Labels {
					t.Fatalf("seed %d: %d tokens and %d labels exceed %+v", seed, len(b.IDs), len(b.Labels), most)
				}
				all := make([]int32, len(b.IDs))
				for i := range all {
					all[i] = int32(i)
				}
				order, got = append(order, s.RowsOf(step, j)...), append(got, documentsOf(&b, all)...)
			}
			for k, i := range order {
				next := order[(k+1)%len(order)]
				if s.batching.Unordered {
					next = (i + 1) % rows.Len()
				}
				prompt, _ := rows.Row(next)
				answer, _ := rows.Row(i)
				want := slices.Concat(prompt[:rows.size(next).shared], answer[rows.size(i).shared:])
				want = want[:min(len(want), length)]
				if !slices.Equal(got[k], want) || len(want) > most.Longest {
					t.Errorf("seed %d: got %v, want %v within %+v", seed, got[k], want, most)
				}
			}
		}
	}
}
