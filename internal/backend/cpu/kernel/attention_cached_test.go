package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// A document that arrives in pieces gets what Attention gives for the whole. The caches start as NaNs.
func TestCachedAttentionIsAttention(t *testing.T) {
	const tokens = 150
	rng := rand.New(rand.NewPCG(1, 2))
	for i, whole := range []AttentionArgs{
		{Heads: 1, KVHeads: 1, HeadDim: 64}, {Heads: 6, KVHeads: 2, HeadDim: 10, Window: 7},
		{Heads: 4, KVHeads: 1, HeadDim: 32, Window: 70, SoftCap: 2},
	} {
		for dtype, tolerance := range map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 1.0 / 64} {
			width, kvWidth := whole.Heads*whole.HeadDim, whole.KVHeads*whole.HeadDim
			whole.Tokens, whole.Scale, whole.Positions = tokens, 0.3, make([]int32, tokens)
			for token := range whole.Positions {
				whole.Positions[token] = int32(token)
			}
			whole.Q, whole.Out = randomBuf(t, rng, dtype, tokens*width), guardedBuf(t, dtype, tokens*width)
			whole.K, whole.V = randomBuf(t, rng, dtype, tokens*kvWidth), randomBuf(t, rng, dtype, tokens*kvWidth)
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
	dtype, width, kvWidth := whole.Q.DType, whole.Heads*whole.HeadDim, whole.KVHeads*whole.HeadDim
	a := CachedAttentionArgs{
		Tokens: whole.Tokens, Heads: whole.Heads, KVHeads: whole.KVHeads, HeadDim: whole.HeadDim, Capacity: whole.Tokens,
		Scale: whole.Scale, SoftCap: whole.SoftCap, Window: whole.Window,
		Keys: guardedBuf(t, dtype, whole.K.Len()), Values: guardedBuf(t, dtype, whole.V.Len()),
	}
	p, scratch := newPool(t, threads), guardedScratch(t, s.CachedAttentionScratch(&a, threads))
	out := guardedBuf(t, dtype, whole.Out.Len())
	for _, a.Tokens = range pieces {
		a.Q, a.Out = whole.Q.From(a.Past*width), out.From(a.Past*width)
		a.K, a.V = whole.K.From(a.Past*kvWidth), whole.V.From(a.Past*kvWidth)
		s.CachedAttention(p, scratch, &a)
		a.Past += a.Tokens
	}
	return out
}
