package rollout

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/run/judge"
)

// randomRound returns a feed with a round of one step. Every token has an id of its own.
func randomRound(rng *rand.Rand) (*Feed, *round) {
	f := &Feed{
		Generations: 2 + rng.IntN(4), Iterations: 1, MaxCompletion: 3, MaskTruncated: rng.IntN(2) == 0,
		microBatchSize: 1 + rng.IntN(8), dataRanks: 1 + rng.IntN(3), promptsPerStep: 1 + rng.IntN(5),
		longestPrompt: 2, context: 5, skipsIdle: true,
	}
	r, id := new(round), int32(0)
	tokens := func(most int) (ids []int32) {
		for range min(most, 1+rng.IntN(2*most)) {
			ids, id = append(ids, id), id+1
		}
		return ids
	}
	for range f.promptsPerStep {
		g, advantage := group{Prompt: tokens(f.longestPrompt)}, float64(rng.IntN(4))
		for range f.Generations {
			g.Completions = append(g.Completions, completion{IDs: tokens(f.MaxCompletion), Ended: rng.IntN(3) > 0, Advantage: advantage})
		}
		r.Groups = append(r.Groups, g)
	}
	return f, r
}

// documentsIn unfolds a micro-batch, and checks that each label follows the token that predicts it.
func documentsIn(t *testing.T, b *dataset.MicroBatch) (documents [][]int32) {
	for _, at := range b.Spread {
		if b.Positions[at] == 0 {
			documents = append(documents, nil)
		}
		documents[len(documents)-1] = append(documents[len(documents)-1], b.IDs[at])
	}
	for i, label := range b.Labels {
		if document, at := documents[b.RowOf[i]], b.LabelAt[i]; document[b.Positions[at]] != b.IDs[at] || document[b.Positions[at]+1] != label {
			t.Fatalf("label %d of %+v is misplaced", i, b)
		}
	}
	for at, first := range b.Fold {
		if slices.Index(b.Spread, int32(at)) != int(first) {
			t.Fatalf("token %d of %+v is folded wrongly", at, b)
		}
	}
	return documents
}

func TestAStepRunsEachUsefulCompletionOnceWithinItsBounds(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		f, r := randomRound(rng)
		var got, want [][]int32
		for _, g := range r.Groups {
			for _, c := range g.Completions {
				if c.Advantage != 0 && (c.Ended || !f.MaskTruncated) {
					want = append(want, slices.Concat(g.Prompt, c.IDs))
				}
			}
		}
		var byRank [][]*dataset.MicroBatch
		for rank := range f.dataRanks {
			byRank = append(byRank, slices.Collect(f.step(r, 0, rank).Batches))
			if len(byRank[rank]) != max(1, len(byRank[0])) {
				t.Fatalf("rank %d has %d micro-batches, and rank 0 has %d", rank, len(byRank[rank]), len(byRank[0]))
			}
		}
		for j := range f.dataRanks * len(byRank[0]) {
			b, most := byRank[j%f.dataRanks][j/f.dataRanks], f.Bounds()
			if len(b.IDs) > most.Tokens || len(b.Labels) > most.Labels || len(b.Spread) > most.Whole || len(b.Rows) > most.Rows {
				t.Fatalf("%+v is beyond %+v", b, most)
			}
			got = append(got, documentsIn(t, b)...)
		}
		if !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("the documents are %v, want %v", got, want)
		}
	}
}

func TestEqualRewardsHaveNoAdvantageAtAll(t *testing.T) {
	scores := judge.Scores{ByReward: [][]float64{{0.1, 0.1, 0.1, 0, 1, 3}, {0.7, 0.7, 0.7, 2, 0, 1}}}
	for _, o := range []config.GRPOOptions{{Scale: config.ByGroup}, {Scale: config.ByBatch}, {NormalizeEach: true}} {
		o.Generations = 3
		if got := weigh(o, scores, []float64{1, 0.3}).advantages; !slices.Equal(got[:3], []float64{0, 0, 0}) || got[5] <= 0 {
			t.Errorf("with %+v, the advantages are %v", o, got)
		}
	}
}
