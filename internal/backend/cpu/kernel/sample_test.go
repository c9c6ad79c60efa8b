package kernel

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// randomSampling has rows with many ties, and rows in which most logits are -Inf.
func randomSampling(rng *rand.Rand, rows, vocabulary int) *SampleArgs {
	a := &SampleArgs{Rows: rows, Vocabulary: vocabulary, MaxTop: 20, IDs: make([]int32, rows), LogProbs: make([]float32, rows)}
	a.TopIDs, a.TopLogProbs = make([]int32, rows*a.MaxTop), make([]float32, rows*a.MaxTop)
	oneOf := func(choices ...float32) float32 { return choices[rng.IntN(len(choices))] }
	for row := range rows {
		for id := range vocabulary {
			x := 3 * rng.NormFloat64()
			if row%3 == 1 {
				x = math.Round(x)
			} else if row%3 == 2 && id%200 != 0 {
				x = math.Inf(-1)
			}
			a.Logits = append(a.Logits, float32(x))
		}
		a.Temperature, a.LogScale = append(a.Temperature, oneOf(0, 0.3, 1, 1, 9)), append(a.LogScale, oneOf(1, 0.4))
		a.TopP, a.MinP = append(a.TopP, oneOf(1, 0.9, 0.2)), append(a.MinP, oneOf(0, 0, 0.05, 1))
		a.TopK, a.Top = append(a.TopK, int32(oneOf(0, 0, 3, 50, 1e6))), append(a.Top, int32(oneOf(0, 2, 30)))
		a.Keys = append(a.Keys, rng.Int32())
	}
	return a
}

// drawBySorting follows the definition, and also returns the ids in order.
func drawBySorting(a *SampleArgs, row int) (winner int32, order []int32) {
	x, temperature := a.Logits[row*a.Vocabulary:][:a.Vocabulary], float64(a.Temperature[row])
	for id := range x {
		order = append(order, int32(id))
	}
	slices.SortStableFunc(order, func(i, j int32) int { return cmp.Compare(x[j], x[i]) })
	score := func(id int32) float64 { return float64(x[id]-x[order[0]]) / temperature }
	kept, total := order, 0.0
	if k := int(a.TopK[row]); k > 0 && k < len(x) {
		kept = slices.DeleteFunc(slices.Clone(order), func(id int32) bool { return x[id] < x[order[k-1]] })
	}
	for _, id := range kept {
		total += math.Exp(score(id))
	}
	winner, best, before := order[0], math.Inf(-1), 0.0
	for i, id := range kept {
		weight, cut := math.Exp(score(id)), a.TopP[row] < 1 && before >= float64(a.TopP[row])*total
		if temperature == 0 || i > 0 && x[id] < x[kept[i-1]] && (cut || weight < float64(a.MinP[row])) {
			break
		}
		before += weight
		if noisy := score(id) + float64(noise(Hash(uint32(a.Keys[row]), uint32(id)))); noisy > best {
			winner, best = id, noisy
		}
	}
	return winner, order
}

func TestSampleIsASortAndAnArgMax(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, vocabulary := range []int{1, 19, 901} {
		a := randomSampling(rng, 90, vocabulary)
		var wantIDs, wantLists []int32
		for row := range a.Rows {
			id, order := drawBySorting(a, row)
			list := slices.Repeat([]int32{-1}, a.MaxTop)
			copy(list, order[:min(vocabulary, int(a.Top[row]))])
			wantIDs, wantLists = append(wantIDs, id), append(wantLists, list...)
		}
		a.Logits[len(a.Logits)-1], wantIDs[a.Rows-1] = float32(math.NaN()), -1
		copy(wantLists[(a.Rows-1)*a.MaxTop:], slices.Repeat([]int32{-1}, a.MaxTop))
		eachLevel(t, func(t *testing.T, s *Set) {
			s.Sample(newPool(t, 3), guardedScratch(t, s.SampleScratch(a, 3)), a)
			if !slices.Equal(a.IDs, wantIDs) || !slices.Equal(a.TopIDs, wantLists) {
				t.Errorf("of %d tokens, drew %v, want %v; or the lists differ", vocabulary, a.IDs, wantIDs)
			}
		})
	}
}

// The share of the hashes with more noise than some hash has must be what the Gumbel distribution says, far into its tail.
func TestNoiseIsGumbelAndWithinItsBound(t *testing.T) {
	hashes := []uint32{math.MaxUint32}
	for hash := 0.0; hash < 0.99*math.MaxUint32; hash = 1.01*hash + 1 {
		hashes = append(hashes, uint32(hash))
	}
	for _, hash := range hashes {
		above, want := -math.Expm1(-math.Exp(-float64(noise(hash)))), (float64(hash)+0.5)/(1<<32)
		if !(math.Abs(above-want) < 1e-5*want) || !isFinite(noise(hash)) || noise(hash) > noiseBound(hash)+1e-4 {
			t.Fatalf("hash %d has noise %v, and its bound is %v", hash, noise(hash), noiseBound(hash))
		}
	}
}
