package kernel

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/internal/pool"
)

// AttentionArgs describes causal attention, with grouped heads, over a flat run of documents.
type AttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim int
	// Scale multiplies the scores. Dropout is the share of the probabilities to drop.
	Scale, Dropout float32
	// Positions holds each token's index in its document. Keys, [Tokens, Heads], is for dropout:
	// a query keeps key j if Uniform(Hash(its Keys entry, Positions[j])) >= Dropout.
	Positions, Keys []int32
	// Q and Out are [Tokens, Heads, HeadDim]; K and V are [Tokens, KVHeads, HeadDim].
	Q, K, V, Out Buf
	// LogSumExp, [Tokens, Heads], is the logarithm of each softmax's denominator.
	LogSumExp []float32
	// The gradients are for AttentionGrad, which reads DOut and overwrites the other three.
	DOut, DQ, DK, DV Buf
}

// AttentionScratch returns the scratch bytes that Attention needs.
func (s *Set) AttentionScratch(args *AttentionArgs, threads int) int {
	var c carver
	(&attention{Set: s, AttentionArgs: *args}).carveShared(&c, threads)
	return c.used
}

// Attention writes Out and LogSumExp. It works tile by tile, and lays the tiles from each
// document's start, so a document's bits do not depend on its neighbours.
func (s *Set) Attention(p *pool.Pool, scratch []byte, args *AttentionArgs) {
	if args.Tokens == 0 || args.Heads == 0 {
		return
	}
	requireLen("Attention's scratch", len(scratch), s.AttentionScratch(args, p.Threads()))
	a := &attention{Set: s, AttentionArgs: *args}
	a.carveShared(&carver{memory: scratch}, p.Threads())
	a.findBlocks()
	p.Run(len(a.blocks)*a.Heads, func(worker, task int) {
		t := a.task(worker)
		t.forward(a.queryTask(task))
	})
}

// attention is one call's plan.
type attention struct {
	*Set
	AttentionArgs
	blocks      []tokenRun // of queries, and equally of keys
	stride      int        // of a tile with a row for each token
	workers     []byte
	workerBytes int
}

// tokenRun is consecutive tokens of one document.
type tokenRun struct{ first, count int }

func (r tokenRun) end() int { return r.first + r.count }

// attentionTask is a worker's memory. Scores have a row for each key and a column for each
// query, which keeps each query's softmax in its own vector lane.
type attentionTask struct {
	*attention
	k, v, q, dOut     []float32 // a row for each token
	qT, dOutT, resT   []float32 // a column for each query; resT sums Out or DQ
	scores, grads     []float32
	maxima, sums      []float32 // one for each query, like the rest
	factors, dots     []float32
	logSums, infinity []float32
	dropKeys          []int32
	hints             hintList
}

func (a *attention) carveShared(c *carver, threads int) {
	a.stride = roundUp(a.HeadDim, 16)
	var worker carver
	a.carveTask(&worker)
	a.workerBytes = worker.used
	a.workers = carve[byte](c, threads*a.workerBytes)
	a.blocks = carve[tokenRun](c, a.Tokens)[:0]
}

func (a *attention) carveTask(c *carver) attentionTask {
	rows := func(n int) []float32 { return carve[float32](c, n*attentionBlock) }
	return attentionTask{
		attention: a,
		k:         rows(a.stride), v: rows(a.stride), q: rows(a.stride), dOut: rows(a.stride),
		qT: rows(a.stride), dOutT: rows(a.stride), resT: rows(a.stride),
		scores: rows(attentionBlock), grads: rows(attentionBlock),
		maxima: rows(1), sums: rows(1), factors: rows(1), dots: rows(1), logSums: rows(1), infinity: rows(1),
		dropKeys: carve[int32](c, attentionBlock),
		hints:    hintList{carve[uintptr](c, maxHints)[:0], uintptr(a.gemm.hintBytes)},
	}
}

func (a *attention) task(worker int) attentionTask {
	t := a.carveTask(&carver{memory: a.workers[worker*a.workerBytes:]})
	fillFloats(t.infinity, float32(math.Inf(-1)))
	return t
}

func fillFloats(values []float32, x float32) {
	for i := range values {
		values[i] = x
	}
}

// findBlocks checks the layout and cuts each document into blocks.
func (a *attention) findBlocks() {
	if a.KVHeads <= 0 || a.Heads%a.KVHeads != 0 {
		panic(fmt.Sprintf("kernel: %d heads cannot share %d key and value heads", a.Heads, a.KVHeads))
	}
	previous := int32(-1)
	for token, position := range a.Positions[:a.Tokens:len(a.Positions)] {
		if position != 0 && position != previous+1 {
			panic(fmt.Sprintf("kernel: token %d has position %d, but should have 0 or %d", token, position, previous+1))
		}
		if position%attentionBlock == 0 {
			a.blocks = append(a.blocks, tokenRun{first: token})
		}
		a.blocks[len(a.blocks)-1].count++
		previous = position
	}
}

func (a *attention) group() int { return a.Heads / a.KVHeads }

// queryTask numbers the pairs of a block and a head. Those that share keys are neighbours,
// and a document's late blocks, which take longest, come first.
func (a *attention) queryTask(task int) (queries tokenRun, head int) {
	member, rest := task%a.group(), task/a.group()
	return a.blocks[len(a.blocks)-1-rest%len(a.blocks)], rest/len(a.blocks)*a.group() + member
}

// visible returns the keys that any of the queries sees.
func (a *attention) visible(queries tokenRun) tokenRun {
	before := int(a.Positions[queries.first])
	return tokenRun{queries.first - before, before + queries.count}
}

// block returns the part of r that is in the block at a token.
func (r tokenRun) block(first int) tokenRun {
	return tokenRun{first, min(attentionBlock, r.end()-first)}
}

// headOf returns one head of a buffer as a matrix with a row for each token.
func (a *attention) headOf(b Buf, head, heads int) *Operand {
	return &Operand{Buf: b.From(head * a.HeadDim), Stride: heads * a.HeadDim}
}

func (t *attentionTask) forward(queries tokenRun, head int) {
	t.loadQueries(queries, head)
	copy(t.maxima, t.infinity)
	clear(t.sums)
	clear(t.resT)
	n, visible := queries.count, t.visible(queries)
	for first := visible.first; first < visible.end(); first += attentionBlock {
		keys := visible.block(first)
		t.loadKeys(keys, visible, head/t.group())
		t.score(queries, keys)
		t.attend.softmaxStep(t.scores, t.maxima, t.sums, t.factors, keys.count, n)
		t.drop(t.scores, queries, keys)
		t.attend.scaleColumns(t.resT, t.factors, t.HeadDim, n)
		t.sumOverKeys(t.v, t.scores, queries, keys)
	}
	for j := range n {
		t.factors[j] = 1 / t.sums[j]
		t.LogSumExp[(queries.first+j)*t.Heads+head] = t.maxima[j] + float32(math.Log(float64(t.sums[j])))
	}
	t.attend.scaleColumns(t.resT, t.factors, t.HeadDim, n)
	t.storeResult(t.headOf(t.Out, head, t.Heads), queries)
}

// loadQueries fills qT, already scaled, and dropKeys.
func (t *attentionTask) loadQueries(queries tokenRun, head int) {
	t.readColumns(t.qT, t.headOf(t.Q, head, t.Heads), queries)
	fillFloats(t.factors, t.Scale)
	t.attend.scaleColumns(t.qT, t.factors, t.HeadDim, queries.count)
	for j := 0; j < queries.count && t.Dropout > 0; j++ {
		t.dropKeys[j] = t.Keys[(queries.first+j)*t.Heads+head]
	}
}

// loadKeys fills k and v, and asks for the next block of a run.
func (t *attentionTask) loadKeys(keys, run tokenRun, kvHead int) {
	k, v := t.headOf(t.K, kvHead, t.KVHeads), t.headOf(t.V, kvHead, t.KVHeads)
	t.readRows(t.k, k, keys)
	t.readRows(t.v, v, keys)
	next := run.block(keys.end())
	t.hints.add(k, next.first, 0, next.count, t.HeadDim)
	t.hints.add(v, next.first, 0, next.count, t.HeadDim)
}

func (t *attentionTask) readRows(tile []float32, from *Operand, tokens tokenRun) {
	t.pack.read(tile, t.stride, from, tokens.first, 0, tokens.count, t.HeadDim)
}

func (t *attentionTask) readColumns(tile []float32, from *Operand, tokens tokenRun) {
	transposed := from.transpose()
	t.pack.read(tile, attentionBlock, &transposed, 0, tokens.first, t.HeadDim, tokens.count)
}

// storeResult writes resT out as rows, by way of k.
func (t *attentionTask) storeResult(to *Operand, queries tokenRun) {
	result := Operand{Buf: Float32Buf(t.resT), Stride: attentionBlock, Transposed: true}
	t.readRows(t.k, &result, tokenRun{0, queries.count})
	t.pack.write(to, queries.first, queries.count, t.HeadDim, t.k, t.stride)
}

// score fills scores, with minus infinity where the key comes after the query.
func (t *attentionTask) score(queries, keys tokenRun) {
	t.dotPairs(t.scores, t.k, t.qT, queries, keys)
	for i := 1; i < keys.count && keys == queries; i++ {
		copy(t.scores[i*attentionBlock:], t.infinity[:i])
	}
}

// dotPairs stores the dot product of each key's row with each query's column.
func (t *attentionTask) dotPairs(tile, keyRows, queryColumns []float32, queries, keys tokenRun) {
	t.gemm.run(&product{
		m: keys.count, n: queries.count, k: t.HeadDim,
		a: keyRows, aRow: t.stride, aStep: 1,
		b: queryColumns, bStep: attentionBlock, bPanel: t.gemm.panel,
		out: tile, outStride: attentionBlock,
		hints: t.hints.take(),
	})
}

// sumOverKeys adds to each query's column of resT the keys' rows, weighted by a tile.
func (t *attentionTask) sumOverKeys(keyRows, weights []float32, queries, keys tokenRun) {
	t.gemm.run(&product{
		m: t.HeadDim, n: queries.count, k: keys.count,
		a: keyRows, aRow: 1, aStep: t.stride,
		b: weights, bStep: attentionBlock, bPanel: t.gemm.panel,
		start: t.resT, startStride: attentionBlock, out: t.resT, outStride: attentionBlock,
	})
}

func (t *attentionTask) drop(tile []float32, queries, keys tokenRun) {
	if t.Dropout > 0 {
		position := uint32(t.Positions[keys.first])
		t.attend.dropScores(tile, t.dropKeys, position, t.Dropout, 1/(1-t.Dropout), keys.count, queries.count)
	}
}
