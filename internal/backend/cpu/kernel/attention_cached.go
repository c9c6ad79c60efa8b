package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// CachedAttentionArgs describes the attention of a document's next tokens to themselves and to those before.
type CachedAttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim int
	// Past is the number of tokens in the caches, which have room for Capacity.
	Past, Capacity int
	// Scale, SoftCap and Window are as in AttentionArgs.
	Scale, SoftCap float32
	Window         int
	// Q and Out are [Tokens Heads HeadDim], and K and V are [Tokens KVHeads HeadDim].
	Q, K, V, Out Buf
	// Keys and Values are the caches, [KVHeads Capacity HeadDim], of K's type. K and V are added to them.
	Keys, Values Buf
}

// maxCachedQueries is the most queries in a task. They share one pass over a head's cache.
const maxCachedQueries = 96

// queries returns how many read each head of the caches.
func (a *CachedAttentionArgs) queries() int { return a.Tokens * a.Heads / a.KVHeads }

// cachedSpace is a worker's own memory.
type cachedSpace struct {
	heads, scores []float32 // a row for each query
	products      []byte
}

func (s *Set) carveCachedSpace(c *carver, a *CachedAttentionArgs) cachedSpace {
	rows := min(a.queries(), maxCachedQueries)
	return cachedSpace{
		heads:  carve[float32](c, rows*a.HeadDim),
		scores: carve[float32](c, rows*paddedStride(a.Capacity)),
		products: carve[byte](c, max(s.MatMulScratch(&MatMulArgs{M: rows, N: a.Capacity, K: a.HeadDim}, 1),
			s.MatMulScratch(&MatMulArgs{M: rows, N: a.HeadDim, K: a.Capacity}, 1))),
	}
}

// CachedAttentionScratch returns the scratch bytes that CachedAttention needs.
func (s *Set) CachedAttentionScratch(a *CachedAttentionArgs, threads int) int {
	var c carver
	s.carveCachedSpace(&c, a)
	return threads * c.used
}

// CachedAttention extends the caches, and attends to as much of them as the queries see.
func (s *Set) CachedAttention(p *pool.Pool, scratch []byte, a *CachedAttentionArgs) {
	if a.Tokens == 0 {
		return
	}
	requireLen("CachedAttention's cache", a.Capacity, a.Past+a.Tokens)
	for i := range a.Tokens * a.KVHeads {
		from, to := i*a.HeadDim, (i%a.KVHeads*a.Capacity+a.Past+i/a.KVHeads)*a.HeadDim
		copy(a.Keys.Slice(to, to+a.HeadDim).Data, a.K.Slice(from, from+a.HeadDim).Data)
		copy(a.Values.Slice(to, to+a.HeadDim).Data, a.V.Slice(from, from+a.HeadDim).Data)
	}
	parts := max(arith.CeilDiv(a.queries(), maxCachedQueries), min(a.queries(), arith.CeilDiv(p.Threads(), a.KVHeads)))
	workerBytes := s.CachedAttentionScratch(a, 1)
	p.Run(parts*a.KVHeads, func(worker, task int) {
		first, count := evenPart(a.queries(), 1, parts, parts-1-task/a.KVHeads) // the last queries see the most
		s.attendToCache(s.carveCachedSpace(&carver{memory: scratch[worker*workerBytes:]}, a), a, task%a.KVHeads, first, count)
	})
}

// visible returns the positions that a query sees. A head's queries are counted token by token.
func (a *CachedAttentionArgs) visible(query int) (first, end int) {
	end = a.Past + query/(a.Heads/a.KVHeads) + 1
	if a.Window > 0 {
		first = max(0, end-a.Window)
	}
	return first, end
}

// attendToCache does some queries of one head. A key that a query does not see adds an exact zero, so a query's bits
// do not depend on which others share its task.
func (s *Set) attendToCache(space cachedSpace, a *CachedAttentionArgs, head, firstQuery, queries int) {
	group, size, thread := a.Heads/a.KVHeads, a.HeadDim, pool.New(1)
	offset := func(i int) int { return ((firstQuery+i)/group*a.Heads + head*group + (firstQuery+i)%group) * size }
	for i := range queries {
		row := space.heads[i*size:][:size]
		copy(row, s.loadRow(a.Q, offset(i), row))
	}
	first, _ := a.visible(firstQuery)
	_, end := a.visible(firstQuery + queries - 1)
	keys, stride, start := end-first, paddedStride(end-first), (head*a.Capacity+first)*size
	s.MatMul(thread, space.products, &MatMulArgs{
		M: queries, N: keys, K: size, Out: space.scores, OutStride: stride,
		A: Operand{Buf: Float32Buf(space.heads), Stride: size},
		B: Operand{Buf: a.Keys.From(start), Stride: size, Transposed: true},
	})
	softCap := s.newSoftCap(a.SoftCap)
	for i := range queries {
		from, to := a.visible(firstQuery + i)
		row := space.scores[i*stride:][:keys]
		clear(row[:from-first])
		clear(row[to-first:])
		row = row[from-first : to-first]
		s.scaleLogits(&row[0], len(row), a.Scale)
		if softCap != nil {
			softCap.apply(row, nil)
		}
		largest := s.largestLogit(&row[0], len(row))
		sum := s.expLogits(&row[0], len(row), largest)
		s.scaleLogits(&row[0], len(row), 1/sum)
	}
	s.MatMul(thread, space.products, &MatMulArgs{
		M: queries, N: size, K: keys, Out: space.heads, OutStride: size,
		A: Operand{Buf: Float32Buf(space.scores), Stride: stride}, B: Operand{Buf: a.Values.From(start), Stride: size},
	})
	for i := range queries {
		s.storeRow(a.Out, offset(i), space.heads[i*size:][:size])
	}
}
