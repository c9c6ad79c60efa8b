package kernel

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// A document that arrives in pieces gets what Attention gives for the whole. The caches start as NaNs.
func TestCachedAttentionIsAttention(t *testing.T) {
	const tokens = 150
	rng := rand.New(rand.NewPCG(1, 2))
	sinks := randomBuf(t, rng, tensor.Float32, 4*tokens).Float32s()
	picks := Picks{BlockSize: 3, Count: 2, Blocks: slices.Repeat([]int32{0, 7, 20, 0, 0, -1}, tokens/3)}
	for i, whole := range []AttentionArgs{
		{Heads: 1, KVHeads: 1, HeadDim: 64}, {Heads: 6, KVHeads: 2, HeadDim: 10, Window: 7},
		{Heads: 4, KVHeads: 1, HeadDim: 32, Window: 70, SoftCap: 2},
		{Heads: 4, KVHeads: 2, HeadDim: 20, ValueDim: 36, Chunk: 67, Sinks: sinks},
		{Heads: 2, KVHeads: 1, HeadDim: 24, ValueDim: 8, Picks: picks},
	} {
		for dtype, tolerance := range map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 1.0 / 64} {
			whole.ValueDim = cmp.Or(whole.ValueDim, whole.HeadDim)
			queries, keys := tokens*whole.Heads, tokens*whole.KVHeads
			whole.Tokens, whole.Scale, whole.Positions = tokens, 0.3, make([]int32, tokens)
			for token := range whole.Positions {
				whole.Positions[token] = int32(token)
			}
			whole.Q, whole.Out = randomBuf(t, rng, dtype, queries*whole.HeadDim), guardedBuf(t, dtype, queries*whole.ValueDim)
			whole.K, whole.V = randomBuf(t, rng, dtype, keys*whole.HeadDim), randomBuf(t, rng, dtype, keys*whole.ValueDim)
			whole.LogSumExp = make([]float32, tokens*whole.Heads)
			plain := New(Plain)
			plain.Attention(newPool(t, 1), guardedScratch(t, plain.AttentionScratch(&whole, 1)), &whole)
			t.Run(fmt.Sprint(i, dtype), func(t *testing.T) {
				eachLevel(t, func(t *testing.T, s *Set) {
					got := attendInPieces(t, s, &whole, 1, 1, 110, 0, 1, 37, 1)
					for j := range got.Len() {
						if want := float64(whole.Out.At(j)); !(math.Abs(float64(got.At(j))-want) <= tolerance*(1+math.Abs(want))) {
							t.Fatalf("element %d is %v, want %v", j, got.At(j), want)
						}
					}
					if !bytes.Equal(attendInPieces(t, s, &whole, 5, 20, 1, 129).Data, got.Data) {
						t.Error("the bits depend on the threads or the pieces")
					}
				})
			})
		}
	}
}

func attendInPieces(t *testing.T, s *Set, whole *AttentionArgs, threads int, pieces ...int) Buf {
	dtype := whole.Q.DType
	a := CachedAttentionArgs{
		Tokens: whole.Tokens, Heads: whole.Heads, KVHeads: whole.KVHeads, HeadDim: whole.HeadDim, Capacity: whole.Tokens,
		Scale: whole.Scale, SoftCap: whole.SoftCap, Window: whole.Window,
		ValueDim: whole.ValueDim, Chunk: whole.Chunk, Picks: whole.Picks,
		Keys: guardedBuf(t, dtype, whole.K.Len()), Values: guardedBuf(t, dtype, whole.V.Len()),
	}
	p, scratch := newPool(t, threads), guardedScratch(t, s.CachedAttentionScratch(&a, threads))
	out := guardedBuf(t, dtype, whole.Out.Len())
	for _, a.Tokens = range pieces {
		rest := func(b Buf) Buf { return b.From(a.Past * b.Len() / whole.Tokens) }
		a.Q, a.K, a.V, a.Out = rest(whole.Q), rest(whole.K), rest(whole.V), rest(out)
		a.Sinks, a.Picks.Blocks = whole.Sinks[a.Past*len(whole.Sinks)/whole.Tokens:], whole.Picks.Blocks[a.Past*a.Picks.Count:]
		s.CachedAttention(p, scratch, &a)
		a.Past += a.Tokens
	}
	return out
}
