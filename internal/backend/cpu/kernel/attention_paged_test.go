package kernel

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// A document that arrives in pieces gets what Attention gives for the whole. It spans two segments, and the caches start as NaNs.
func TestPagedAttentionIsAttention(t *testing.T) {
	const tokens = 270
	rng, best := rand.New(rand.NewPCG(1, 2)), New(slices.Max(Levels()))
	sinks := randomBuf(t, rng, tensor.Float32, 4*tokens).Float32s()
	picks := Picks{BlockSize: 3, Count: 2, Blocks: slices.Repeat([]int32{0, 7, 85, 0, 0, -1}, tokens/3)}
	for i, whole := range []AttentionArgs{
		{Heads: 1, KVHeads: 1, HeadDim: 7, ValueDim: 83}, {Heads: 6, KVHeads: 2, HeadDim: 10, Window: 7},
		{Heads: 5, KVHeads: 1, HeadDim: 16, Window: 40, SoftCap: 2},
		{Heads: 4, KVHeads: 2, HeadDim: 20, ValueDim: 36, Chunk: 37, Sinks: sinks},
		{Heads: 2, KVHeads: 1, HeadDim: 2, ValueDim: 8, Picks: picks},
	} {
		dtype := floatTypes()[i%3]
		tolerance := map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 1.0 / 64, tensor.Float16: 1.0 / 512}[dtype]
		whole.ValueDim = cmp.Or(whole.ValueDim, whole.HeadDim)
		queries, keys := tokens*whole.Heads, tokens*whole.KVHeads
		whole.Tokens, whole.Scale, whole.Positions = tokens, 0.3, make([]int32, tokens)
		for token := range whole.Positions {
			whole.Positions[token] = int32(token)
		}
		whole.Q, whole.Out = randomBuf(t, rng, dtype, queries*whole.HeadDim), guardedBuf(t, dtype, queries*whole.ValueDim)
		whole.K, whole.V = randomBuf(t, rng, dtype, keys*whole.HeadDim), randomBuf(t, rng, dtype, keys*whole.ValueDim)
		whole.LogSumExp = make([]float32, tokens*whole.Heads)
		best.Attention(newPool(t, 1), guardedScratch(t, best.AttentionScratch(&whole, 1)), &whole)
		t.Run(fmt.Sprint(i, dtype), func(t *testing.T) {
			eachLevel(t, func(t *testing.T, s *Set) {
				got := attendInPieces(t, s, &whole, 16, 1, 1, 110, 0, 1, 157, 1)
				for j := range got.Len() {
					if want := float64(whole.Out.At(j)); !(math.Abs(float64(got.At(j))-want) <= tolerance*(1+math.Abs(want))) {
						t.Fatalf("element %d is %v, want %v", j, got.At(j), want)
					}
				}
				for _, pageSize := range []int{48, 21} {
					if !bytes.Equal(attendInPieces(t, s, &whole, pageSize, 5, 20, 1, 234, 3, 1, 11).Data, got.Data) {
						t.Errorf("with pages of %d, the bits depend on the pages, the threads or the pieces", pageSize)
					}
				}
			})
		})
	}
}

func attendInPieces(t *testing.T, s *Set, whole *AttentionArgs, pageSize, threads int, pieces ...int) Buf {
	dtype, pages := whole.Q.DType, Pages{Size: pageSize, Width: arith.CeilDiv(whole.Tokens, pageSize), Sequences: 1}
	for _, page := range rand.New(rand.NewPCG(3, uint64(pageSize))).Perm(pages.Width) {
		pages.Table = append(pages.Table, int32(page))
	}
	cache := func(size int) Buf { return guardedBuf(t, dtype, pages.Width*pageSize*whole.KVHeads*size) }
	a := PagedAttentionArgs{
		Tokens: whole.Tokens, Heads: whole.Heads, KVHeads: whole.KVHeads, HeadDim: whole.HeadDim, ValueDim: whole.ValueDim,
		Scale: whole.Scale, SoftCap: whole.SoftCap, Window: whole.Window, Chunk: whole.Chunk, Picks: whole.Picks,
		Pages: pages, Keys: cache(whole.HeadDim), Values: cache(whole.ValueDim),
	}
	p, scratch := newPool(t, threads), guardedScratch(t, s.PagedAttentionScratch(&a, threads))
	out, past := guardedBuf(t, dtype, whole.Out.Len()), 0
	for _, a.Tokens = range pieces {
		rest := func(b Buf) Buf { return b.From(past * b.Len() / whole.Tokens) }
		a.Q, a.K, a.V, a.Out, a.Positions = rest(whole.Q), rest(whole.K), rest(whole.V), rest(out), whole.Positions[past:]
		a.Sinks, a.Picks.Blocks = whole.Sinks[past*len(whole.Sinks)/whole.Tokens:], whole.Picks.Blocks[past*a.Picks.Count:]
		s.PagedAttention(p, scratch, &a)
		past += a.Tokens
	}
	return out
}
