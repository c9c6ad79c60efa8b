package kernel

import (
	"cmp"
	"math"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// CachedAttentionArgs describes the attention of a document's next tokens to themselves and to those before.
type CachedAttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim int
	// Past is the number of tokens in the caches, which have room for Capacity.
	Past, Capacity int
	// These are as in AttentionArgs.
	Scale, SoftCap          float32
	ValueDim, Window, Chunk int
	Picks                   Picks
	Sinks                   []float32
	// Q and Out are [Tokens Heads HeadDim], and K and V are [Tokens KVHeads HeadDim].
	Q, K, V, Out Buf
	// Keys and Values are the caches, [KVHeads Capacity HeadDim], of Q's type. K and V are added to them, unless they are
	// empty because the caches already hold these tokens.
	Keys, Values Buf
}

// maxCachedQueries is the most queries in a task. They share one pass over a head's cache.
const maxCachedQueries = 96

// queries returns how many read each head of the caches.
func (a *CachedAttentionArgs) queries() int { return a.Tokens * a.Heads / a.KVHeads }

func (a *CachedAttentionArgs) valueDim() int { return cmp.Or(a.ValueDim, a.HeadDim) }

// cachedSpace is a worker's own memory.
type cachedSpace struct {
	heads, scores []float32 // a row for each query
	products      []byte
	picked        []bool // for each block, whether the query at hand sees it
}

func (s *Set) carveCachedSpace(c *carver, a *CachedAttentionArgs) cachedSpace {
	rows := min(a.queries(), maxCachedQueries)
	return cachedSpace{
		heads:  carve[float32](c, rows*max(a.HeadDim, a.valueDim())),
		picked: carve[bool](c, a.Picks.blocksIn(a.Capacity)),
		scores: carve[float32](c, rows*paddedStride(a.Capacity)),
		products: carve[byte](c, max(s.MatMulScratch(&MatMulArgs{M: rows, N: a.Capacity, K: a.HeadDim}, 1),
			s.MatMulScratch(&MatMulArgs{M: rows, N: a.valueDim(), K: a.Capacity}, 1))),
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
	if len(a.K.Data) > 0 {
		a.extend(a.Keys, a.K, a.HeadDim)
		a.extend(a.Values, a.V, a.valueDim())
	}
	parts := max(arith.CeilDiv(a.queries(), maxCachedQueries), min(a.queries(), arith.CeilDiv(p.Threads(), a.KVHeads)))
	workerBytes := s.CachedAttentionScratch(a, 1)
	p.Run(parts*a.KVHeads, func(worker, task int) {
		first, count := evenPart(a.queries(), 1, parts, parts-1-task/a.KVHeads) // the last queries see the most
		s.attendToCache(s.carveCachedSpace(&carver{memory: scratch[worker*workerBytes:]}, a), a, task%a.KVHeads, first, count)
	})
}

// extend puts the new tokens' rows of that size into a cache.
func (a *CachedAttentionArgs) extend(cache, rows Buf, size int) {
	for i := range a.Tokens * a.KVHeads {
		from, to := i*size, (i%a.KVHeads*a.Capacity+a.Past+i/a.KVHeads)*size
		copy(cache.Slice(to, to+size).Data, rows.Slice(from, from+size).Data)
	}
}

// visible returns the positions that a query sees. A head's queries are counted token by token.
func (a *CachedAttentionArgs) visible(query int) (first, end int) {
	end = a.Past + query/(a.Heads/a.KVHeads) + 1
	return end - KeysInReach(end-1, a.Window, a.Chunk), end
}

// attendToCache does some queries of one head. A key that a query does not see adds an exact zero, so a query's bits
// do not depend on which others share its task.
func (s *Set) attendToCache(space cachedSpace, a *CachedAttentionArgs, head, firstQuery, queries int) {
	group, size, valueSize, thread := a.Heads/a.KVHeads, a.HeadDim, a.valueDim(), pool.New(1)
	index := func(i int) int { return (firstQuery+i)/group*a.Heads + head*group + (firstQuery+i)%group }
	for i := range queries {
		row := space.heads[i*size:][:size]
		copy(row, s.loadRow(a.Q, index(i)*size, row))
	}
	first, _ := a.visible(firstQuery)
	_, end := a.visible(firstQuery + queries - 1)
	keys, stride, start := end-first, paddedStride(end-first), head*a.Capacity+first
	s.MatMul(thread, space.products, &MatMulArgs{
		M: queries, N: keys, K: size, Out: space.scores, OutStride: stride,
		A: Operand{Buf: Float32Buf(space.heads), Stride: size},
		B: Operand{Buf: a.Keys.From(start * size), Stride: size, Transposed: true},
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
		a.Picks.hideInRow(row, from, to-1-a.Past, to-1, space.picked)
		sink := float32(math.Inf(-1))
		if len(a.Sinks) > 0 {
			sink = a.Sinks[index(i)]
		}
		largest := max(sink, s.largestLogit(&row[0], len(row)))
		sum := s.expLogits(&row[0], len(row), largest) + expNormal(sink-largest)
		s.scaleLogits(&row[0], len(row), 1/sum)
	}
	s.MatMul(thread, space.products, &MatMulArgs{
		M: queries, N: valueSize, K: keys, Out: space.heads, OutStride: valueSize,
		A: Operand{Buf: Float32Buf(space.scores), Stride: stride},
		B: Operand{Buf: a.Values.From(start * valueSize), Stride: valueSize},
	})
	for i := range queries {
		s.storeRow(a.Out, index(i)*valueSize, space.heads[i*valueSize:][:valueSize])
	}
}
