package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// scanBundle is the most heads in a task. The heads that share a key head all add to its DQ and DK: first within each
// bundle, and then bundle by bundle. Larger bundles would take less memory for those sums, and fill fewer threads.
const scanBundle = 4

// scanGrad is one call's plan. A task goes forward through a document to find the state before each chunk, and then back.
type scanGrad struct {
	scan
	threads int
	// These have one slot per worker or per bundle, whichever are fewer. In a slot, statesT has the transposed state before
	// the chunk at token t at index t/scanChunk, which is unique among the chunks that have one, and history has W.
	statesT, history slab
	keySums          slab // for each bundle, DQ and then DK, if heads share keys
}

func (g *scanGrad) bundlesPerGroup() int { return arith.CeilDiv(g.group(), scanBundle) }
func (g *scanGrad) bundles() int         { return g.KeyHeads * g.bundlesPerGroup() }
func (g *scanGrad) statesPerSlot() int   { return arith.CeilDiv(g.Tokens, scanChunk) }

func (g *scanGrad) carveShared(c *carver) {
	g.scan.carveShared(c, g.threads, func(c *carver) { g.carveTask(c) })
	slots := min(g.threads, g.bundles())
	g.statesT = carveSlab(c, slots*g.statesPerSlot()*g.ValueDim, g.KeyDim)
	g.history = carveSlab(c, slots*g.Tokens, g.ValueDim)
	if g.group() > 1 {
		g.keySums = carveSlab(c, g.bundles()*2*g.Tokens, g.KeyDim)
	}
}

// ScanGradScratch returns the scratch bytes that ScanGrad needs.
func (s *Set) ScanGradScratch(args *ScanArgs, threads int) int {
	var c carver
	g := scanGrad{scan: scan{Set: s, ScanArgs: *args}, threads: threads}
	g.carveShared(&c)
	return c.used
}

// ScanGrad writes the gradients of all that Scan reads. It needs none of Scan's results.
func (s *Set) ScanGrad(p *pool.Pool, scratch []byte, args *ScanArgs) {
	if args.Tokens == 0 || args.Heads == 0 {
		return
	}
	requireLen("ScanGrad's scratch", len(scratch), s.ScanGradScratch(args, p.Threads()))
	g := &scanGrad{scan: scan{Set: s, ScanArgs: *args}, threads: p.Threads()}
	g.carveShared(&carver{memory: scratch})
	g.findDocuments()
	p.Run(len(g.documents)*g.bundles(), g.work)
	if g.group() > 1 {
		splitRows(p, g.Tokens, 2*g.bundles()*g.KeyDim, g.sumBundles)
	}
}

func (g *scanGrad) work(worker, task int) {
	t, document := g.carveTask(g.memoryOf(worker)), g.documents[task/g.bundles()]
	t.bundle = task % g.bundles()
	t.slot = t.bundle
	if g.threads <= g.bundles() {
		t.slot = worker
	}
	first := t.bundle % g.bundlesPerGroup() * scanBundle
	for member := first; member < min(first+scanBundle, g.group()); member++ {
		t.head = t.bundle/g.bundlesPerGroup()*g.group() + member
		t.replay(document)
		t.backward(document)
	}
}

// keySum returns some tokens of a bundle's DQ, which is number 0, or DK.
func (g *scanGrad) keySum(bundle, which int, tokens tokenRun) slab {
	return g.keySums.cut((2*bundle+which)*g.Tokens+tokens.first, tokens.count)
}

func (g *scanGrad) sumBundles(_, first, end int) {
	tokens, m := tokenRun{first, end - first}, slabMath{Set: g.Set}
	for keyHead := range g.KeyHeads {
		for which, to := range [...]Buf{g.DQ, g.DK} {
			total := g.keySum(keyHead*g.bundlesPerGroup(), which, tokens)
			for i := 1; i < g.bundlesPerGroup(); i++ {
				m.apply(OpAdd, total, total, g.keySum(keyHead*g.bundlesPerGroup()+i, which, tokens))
			}
			m.write(g.keysOf(to, keyHead*g.group()), first, total)
		}
	}
}

// scanGradTask is a worker's memory. On the way back, state holds the state's gradient.
type scanGradTask struct {
	scanTask
	plan         *scanGrad
	bundle, slot int
	// passedOn says that anything reads the state after the chunk. If not, state may hold anything.
	passedOn bool

	dAnswers        slab // DOut, and then for the delta rule -DV
	dStack, dScores slab
	dWritten        slab
	writtenT        slab
	dStateT         slab

	// For each token, the gradient of beta, and those of the logarithms of sinceStart and untilEnd.
	dBeta, dSinceStart, dUntilEnd []float32
}

func (g *scanGrad) carveTask(c *carver) scanGradTask {
	const n = scanChunk
	return scanGradTask{
		scanTask: g.scan.carveTask(c), plan: g,
		dAnswers: carveSlab(c, 2*n, g.ValueDim), dStack: carveSlab(c, 2*n, g.KeyDim), dScores: carveSlab(c, 2*n, n),
		dWritten: carveSlab(c, n, g.ValueDim), writtenT: carveSlab(c, g.ValueDim, n),
		dStateT: carveSlab(c, g.ValueDim, g.KeyDim),
		dBeta:   carve[float32](c, n), dSinceStart: carve[float32](c, n), dUntilEnd: carve[float32](c, n),
	}
}

// stateT and savedWritten return what replay keeps of the chunk.
func (t *scanGradTask) stateT() slab {
	return t.plan.statesT.cut((t.slot*t.plan.statesPerSlot()+t.tokens.first/scanChunk)*t.ValueDim, t.ValueDim)
}

func (t *scanGradTask) savedWritten(tokens tokenRun) slab {
	return t.plan.history.cut(t.slot*t.Tokens+tokens.first, tokens.count)
}

// replay is the forward pass without the queries.
func (t *scanGradTask) replay(document tokenRun) {
	for first := document.first; first < document.end(); first += scanChunk {
		t.load(document.chunk(first), false)
		next := document.chunk(t.tokens.end())
		t.hintKeys(next, t.K)
		t.hintValues(next, t.V)
		if t.continues() {
			t.flip(t.stateT(), t.state)
		}
		t.values = t.savedWritten(t.tokens)
		t.findWritten()
		if t.tokens.end() < document.end() {
			t.advance()
		}
	}
}

func (t *scanGradTask) backward(document tokenRun) {
	t.passedOn = false
	for first := document.first + (document.count-1)/scanChunk*scanChunk; first >= document.first; first -= scanChunk {
		t.load(document.chunk(first), true)
		if first > document.first {
			next := document.chunk(first - scanChunk)
			t.hintKeys(next, t.Q, t.K)
			t.hintValues(next, t.DOut)
			t.prefetch(t.savedWritten(next))
		}
		t.hintKeys(t.tokens, t.DQ, t.DK)
		t.prefetch(t.stateT())
		t.hintValues(t.tokens, t.DV)
		t.written = t.savedWritten(t.tokens)
		t.valueGrads()
		across := t.keyGrads()
		t.gateGrads(across)
		t.passedOn = true
	}
}
