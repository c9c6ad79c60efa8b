package kernel

import (
	"cmp"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/pool"
)

// AttentionGradScratch returns the scratch bytes that AttentionGrad needs.
func (s *Set) AttentionGradScratch(args *AttentionArgs, threads int) int {
	var c carver
	g := attentionGrad{attention: attention{Set: s, AttentionArgs: *args, threads: threads}}
	g.carveShared(&c)
	return c.used
}

// AttentionGrad writes DQ, DK, DV and any DSinks, from DOut and all that Attention read and wrote.
func (s *Set) AttentionGrad(p *pool.Pool, scratch []byte, args *AttentionArgs) {
	if args.Tokens == 0 || args.Heads == 0 || args.HeadDim == 0 {
		return
	}
	requireLen("AttentionGrad's scratch", len(scratch), s.AttentionGradScratch(args, p.Threads()))
	g := &attentionGrad{attention: attention{Set: s, AttentionArgs: *args, threads: p.Threads()}}
	g.cap = s.newSoftCap(args.SoftCap)
	g.carveShared(&carver{memory: scratch})
	g.findBlocks()
	g.findDocuments()
	if g.documentsFillThreads() {
		p.Run(len(g.documents)*g.KVHeads, g.workOnDocument)
	} else {
		p.Run(len(g.blocks)*(g.KVHeads+g.Heads), g.workOnBlock)
	}
}

// attentionGrad is one call's plan. DQ is summed over keys in order, and DK and DV over blocks
// of queries and, within each, over heads; both ways to split the work keep to that.
type attentionGrad struct {
	attention
	documents []blockRun // longest first
	keySums   []float32  // DK and DV in float32, in one slot per worker or per head, whichever are fewer
}

// blockRun is consecutive blocks, by their indices.
type blockRun struct{ first, end int }

func (g *attentionGrad) carveShared(c *carver) {
	g.attention.carveShared(c)
	g.documents = carve[blockRun](c, g.Tokens)[:0]
	g.keySums = carve[float32](c, min(g.threads, g.KVHeads)*g.Tokens*g.sumsPerKey())
}

func (g *attentionGrad) sumsPerKey() int { return headStride(g.HeadDim) + headStride(g.ValueDim) }

// tokensOf returns the tokens in some blocks.
func (g *attentionGrad) tokensOf(r blockRun) tokenRun {
	first := g.blocks[r.first].first
	return tokenRun{first, g.blocks[r.end-1].end() - first}
}

// startsDocument reports whether no block from this one on sees an earlier one. So a chunk counts as a document, unless a
// branch may reach back past it.
func (g *attentionGrad) startsDocument(block int) bool {
	first := g.blocks[block].first
	return g.Positions[first] == 0 || !g.Branches && g.inChunk(first) == 0
}

func (g *attentionGrad) findDocuments() {
	for i := range g.blocks {
		if g.startsDocument(i) {
			g.documents = append(g.documents, blockRun{first: i})
		}
		g.documents[len(g.documents)-1].end = i + 1
	}
	slices.SortFunc(g.documents, func(a, b blockRun) int { return cmp.Compare(g.tokensOf(b).count, g.tokensOf(a).count) })
}

// documentsFillThreads reports whether a task for each document and key head would finish
// sooner than a task for each block, which takes seven products a tile instead of five.
func (g *attentionGrad) documentsFillThreads() bool {
	const blockwiseCost = 1.6
	var total float64
	for _, d := range g.documents {
		length := float64(g.tokensOf(d).count)
		total += length * length * float64(g.KVHeads)
	}
	longest := float64(g.tokensOf(g.documents[0]).count)
	return longest*longest <= blockwiseCost*total/float64(g.threads)
}

func (g *attentionGrad) workOnDocument(worker, task int) {
	document := g.documents[task/g.KVHeads]
	g.keyGrads(worker, document, g.tokensOf(document), task%g.KVHeads, true)
}

func (g *attentionGrad) workOnBlock(worker, task int) {
	if keyTasks := len(g.blocks) * g.KVHeads; task >= keyTasks {
		t := g.task(worker)
		queries, head := g.queryTask(task - keyTasks)
		t.backward(queries, tokenRun{0, g.Tokens}, head, true, nil, nil)
		return
	}
	index := task / g.KVHeads
	keys, queries := g.blocks[index].tokenRun, blockRun{index, index + 1}
	for i := index + 1; i < len(g.blocks); i++ {
		if g.startsDocument(i) {
			break
		}
		if g.blocks[i].sees(keys) {
			queries.end = i + 1
		}
	}
	g.keyGrads(worker, queries, keys, task%g.KVHeads, false)
}

// keyGrads writes DK and DV of some keys, given blocks that hold all the queries that see them.
func (g *attentionGrad) keyGrads(worker int, queries blockRun, keys tokenRun, kvHead int, withDQ bool) {
	slot, size := kvHead*g.Tokens+keys.first, keys.count*headStride(g.HeadDim)
	if g.threads <= g.KVHeads {
		slot = worker * g.Tokens
	}
	sums := g.keySums[slot*g.sumsPerKey():][:keys.count*g.sumsPerKey()]
	clear(sums)
	dK, dV := sums[:size], sums[size:]
	t := g.task(worker)
	for i := queries.first; i < queries.end; i++ {
		block := &g.blocks[i]
		if !block.sees(keys) {
			continue
		}
		var following tokenRun
		if i+1 < queries.end {
			following = g.blocks[i+1].tokenRun
		}
		firstHead := kvHead * g.group()
		for member := range g.group() {
			next := block.tokenRun
			if member+1 == g.group() {
				next = following
			}
			t.hints.reset()
			nextHead := firstHead + (member+1)%g.group()
			t.hint(g.likeQ(g.Q, nextHead), next)
			t.hint(g.likeOut(g.Out, nextHead), next)
			t.hint(g.likeOut(g.DOut, nextHead), next)
			t.backward(block, keys, firstHead+member, withDQ, dK, dV)
		}
	}
	t.writeRows(g.likeK(g.DK, kvHead), keys, dK)
	t.writeRows(g.likeV(g.DV, kvHead), keys, dV)
}

// backward takes one head's block of queries past those of some keys that it sees. It writes DQ and DSinks if asked,
// and adds to the keys' rows of dK and dV unless those are nil.
func (t *attentionTask) backward(block *tokenBlock, keys tokenRun, head int, withDQ bool, dK, dV []float32) {
	queries := block.tokenRun
	t.loadQueryGrads(queries, head)
	if withDQ {
		clear(t.resT)
		t.hint(t.likeQ(t.DQ, head), queries)
		t.storeSinkGrads(queries, head)
	}
	for _, seen := range block.seen {
		run := seen.within(keys)
		t.loadPicks(queries, run)
		for first := run.first; first < run.end(); {
			p := t.pair(queries, run, first, head)
			t.scoreGrads(&p)
			if withDQ {
				t.sumOverKeys(p.k, t.grads, &p)
			}
			if dK != nil {
				t.sumOverQueries(dK, first-keys.first, t.grads, t.q, t.HeadDim, &p)
				t.drop(t.scores, &p)
				t.sumOverQueries(dV, first-keys.first, t.scores, t.dOut, t.ValueDim, &p)
			}
			first = p.keys.end()
		}
	}
	if withDQ {
		t.storeResult(t.likeQ(t.DQ, head), queries)
	}
}

// scoreGrads fills scores with the probabilities, and grads with the gradients of the scores.
func (t *attentionTask) scoreGrads(p *pairing) {
	t.score(p, t.slopes)
	t.dotPairs(t.grads, p.v, t.dOutT, p)
	t.drop(t.grads, p)
	t.attend.softmaxGrad(t.scores, t.grads, t.logSums[p.col:], t.dots[p.col:], t.Scale, p.keys.count, p.cols)
	if t.cap != nil {
		t.cap.chain(t.grads[:p.keys.count*attentionBlock], t.slopes)
	}
}

// loadQueryGrads fills all that backward needs to know about a block of queries.
func (t *attentionTask) loadQueryGrads(queries tokenRun, head int) {
	t.loadQueries(queries, head)
	dOut := t.likeOut(t.DOut, head)
	t.readRows(t.q, t.likeQ(t.Q, head), queries)
	t.readRows(t.dOut, dOut, queries)
	t.readColumns(t.dOutT, dOut, queries)
	// The mean of the probabilities' gradients, which softmax subtracts, equals DOut · Out.
	t.readColumns(t.resT, t.likeOut(t.Out, head), queries)
	t.attend.dotColumns(t.dots, t.dOutT, t.resT, t.ValueDim, queries.count)
	clear(t.logSums)
	for j := range queries.count {
		t.logSums[j] = t.LogSumExp[(queries.first+j)*t.Heads+head]
	}
}

// storeSinkGrads treats a sink as a key whose value is 0.
func (t *attentionTask) storeSinkGrads(queries tokenRun, head int) {
	if len(t.DSinks) == 0 {
		return
	}
	for j := range queries.count {
		at := (queries.first+j)*t.Heads + head
		t.DSinks[at] = -t.dots[j] * float32(math.Exp(float64(t.Sinks[at]-t.logSums[j])))
	}
}

// sumOverQueries adds the queries' rows of that size, weighted by a tile, to each key's row of sums, from a row on.
func (t *attentionTask) sumOverQueries(sums []float32, row int, weights, queryRows []float32, size int, p *pairing) {
	stride := headStride(size)
	sums = sums[row*stride:]
	t.gemm.run(&product{
		m: p.keys.count, n: size, k: p.cols,
		a: weights, aRow: attentionBlock, aStep: 1,
		b: queryRows[p.col*stride:], bStep: stride, bPanel: t.gemm.panel,
		start: sums, startStride: stride, out: sums, outStride: stride,
	}, &t.hints)
}
