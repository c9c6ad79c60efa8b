package kernel

import (
	"cmp"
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

// AttentionGrad writes DQ, DK and DV, from DOut and all that Attention read and wrote.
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
	documents []tokenRun // longest first
	keySums   []float32  // DK and DV in float32, in one slot per worker or per head, whichever are fewer
}

func (g *attentionGrad) carveShared(c *carver) {
	g.attention.carveShared(c)
	g.documents = carve[tokenRun](c, g.Tokens)[:0]
	g.keySums = carve[float32](c, min(g.threads, g.KVHeads)*2*g.Tokens*g.stride)
}

func (g *attentionGrad) findDocuments() {
	for _, b := range g.blocks {
		if g.Positions[b.first] == 0 {
			g.documents = append(g.documents, tokenRun{first: b.first})
		}
		g.documents[len(g.documents)-1].count += b.count
	}
	slices.SortFunc(g.documents, func(a, b tokenRun) int { return cmp.Compare(b.count, a.count) })
}

// documentsFillThreads reports whether a task for each document and key head would finish
// sooner than a task for each block, which takes seven products a tile instead of five.
func (g *attentionGrad) documentsFillThreads() bool {
	const blockwiseCost = 1.6
	var total float64
	for _, d := range g.documents {
		total += float64(d.count) * float64(d.count) * float64(g.KVHeads)
	}
	longest := float64(g.documents[0].count)
	return longest*longest <= blockwiseCost*total/float64(g.threads)
}

func (g *attentionGrad) workOnDocument(worker, task int) {
	document := g.documents[task/g.KVHeads]
	g.keyGrads(worker, document, document, task%g.KVHeads, true)
}

func (g *attentionGrad) workOnBlock(worker, task int) {
	if keyTasks := len(g.blocks) * g.KVHeads; task >= keyTasks {
		t := g.task(worker)
		queries, head := g.queryTask(task - keyTasks)
		t.backward(queries, g.visible(queries), head, true, nil, nil)
		return
	}
	index := task / g.KVHeads
	keys := g.blocks[index]
	queries := keys
	for _, b := range g.blocks[index+1:] {
		if g.visible(b).first > keys.first {
			break
		}
		queries.count += b.count
	}
	g.keyGrads(worker, queries, keys, task%g.KVHeads, false)
}

// keyGrads writes DK and DV of some keys, given all the queries that see them.
func (g *attentionGrad) keyGrads(worker int, queries, keys tokenRun, kvHead int, withDQ bool) {
	slot, size := kvHead*g.Tokens+keys.first, keys.count*g.stride
	if g.threads <= g.KVHeads {
		slot = worker * g.Tokens
	}
	sums := g.keySums[2*slot*g.stride:][:2*size]
	clear(sums)
	dK, dV := sums[:size], sums[size:]
	t := g.task(worker)
	for first := queries.first; first < queries.end(); first += attentionBlock {
		block := queries.block(first)
		seen := tokenRun{keys.first, min(keys.end(), block.end()) - keys.first}
		firstHead := kvHead * g.group()
		for member := range g.group() {
			next := block
			if member+1 == g.group() {
				next = queries.block(block.end())
			}
			t.hints.reset()
			t.hintQueries(next, firstHead+(member+1)%g.group(), g.Q, g.Out, g.DOut)
			t.backward(block, seen, firstHead+member, withDQ, dK, dV)
		}
	}
	g.pack.write(g.headOf(g.DK, kvHead, g.KVHeads), keys.first, keys.count, g.HeadDim, dK, g.stride)
	g.pack.write(g.headOf(g.DV, kvHead, g.KVHeads), keys.first, keys.count, g.HeadDim, dV, g.stride)
}

// backward takes one head's block of queries past a run of keys. It writes DQ if asked,
// and adds to the keys' rows of dK and dV unless those are nil.
func (t *attentionTask) backward(queries, run tokenRun, head int, withDQ bool, dK, dV []float32) {
	t.loadQueryGrads(queries, head)
	if withDQ {
		clear(t.resT)
		t.hintQueries(queries, head, t.DQ)
	}
	for first := max(run.first, t.visible(queries).first); first < run.end(); {
		p := t.pair(queries, run, first, head)
		t.score(&p, t.slopes)
		t.dotPairs(t.grads, p.v, t.dOutT, &p)
		t.drop(t.grads, &p)
		t.attend.softmaxGrad(t.scores, t.grads, t.logSums[p.col:], t.dots[p.col:], t.Scale, p.keys.count, p.cols)
		if t.cap != nil {
			t.cap.chain(t.grads[:p.keys.count*attentionBlock], t.slopes)
		}
		if withDQ {
			t.sumOverKeys(p.k, t.grads, &p)
		}
		if dK != nil {
			at := (first - run.first) * t.stride
			t.sumOverQueries(dK[at:], t.grads, t.q, &p)
			t.drop(t.scores, &p)
			t.sumOverQueries(dV[at:], t.scores, t.dOut, &p)
		}
		first = p.keys.end()
	}
	if withDQ {
		t.storeResult(t.headOf(t.DQ, head, t.Heads), queries)
	}
}

// loadQueryGrads fills all that backward needs to know about a block of queries.
func (t *attentionTask) loadQueryGrads(queries tokenRun, head int) {
	t.loadQueries(queries, head)
	dOut := t.headOf(t.DOut, head, t.Heads)
	t.readRows(t.q, t.headOf(t.Q, head, t.Heads), queries)
	t.readRows(t.dOut, dOut, queries)
	t.readColumns(t.dOutT, dOut, queries)
	// The mean of the probabilities' gradients, which softmax subtracts, equals DOut · Out.
	t.readColumns(t.resT, t.headOf(t.Out, head, t.Heads), queries)
	t.attend.dotColumns(t.dots, t.dOutT, t.resT, t.HeadDim, queries.count)
	clear(t.logSums)
	for j := range queries.count {
		t.logSums[j] = t.LogSumExp[(queries.first+j)*t.Heads+head]
	}
}

// sumOverQueries adds to each key's row of sums the queries' rows, weighted by a tile.
func (t *attentionTask) sumOverQueries(sums, weights, queryRows []float32, p *pairing) {
	t.gemm.run(&product{
		m: p.keys.count, n: t.HeadDim, k: p.cols,
		a: weights, aRow: attentionBlock, aStep: 1,
		b: queryRows[p.col*t.stride:], bStep: t.stride, bPanel: t.gemm.panel,
		start: sums, startStride: t.stride, out: sums, outStride: t.stride,
	}, &t.hints)
}
