package kernel

import (
	"cmp"
	"math"

	"github.com/shoal/shoal/internal/base/pool"
)

// AttentionArgs describes causal attention, with grouped heads, over a flat run of documents.
type AttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim int
	// ValueDim, unless 0, replaces HeadDim in V and Out.
	ValueDim int
	// Scale multiplies the scores. Dropout is the share of the probabilities to drop.
	Scale, Dropout float32
	// Window, unless 0, is the most keys that a query sees, itself included.
	Window int
	// Chunk, unless 0, cuts each document into chunks of that length, which do not see each other.
	Chunk int
	// Branches lets a position that is neither 0 nor one more than the last start a branch, which continues that many tokens
	// of the document's trunk, the run from its position 0.
	Branches bool
	Picks    Picks
	// Sinks, [Tokens, Heads] or empty, are scores that join the softmax and have no value.
	Sinks []float32
	// SoftCap, unless 0, replaces each scaled score s with SoftCap*tanh(s/SoftCap).
	SoftCap float32
	// Positions holds each token's index in its document. Keys, [Tokens, Heads], is for dropout:
	// a query keeps key j if Uniform(Hash(its Keys entry, Positions[j])) >= Dropout.
	Positions, Keys []int32
	// Q and Out are [Tokens, Heads, HeadDim]; K and V are [Tokens, KVHeads, HeadDim].
	Q, K, V, Out Buf
	// LogSumExp, [Tokens, Heads], is the logarithm of each softmax's denominator.
	LogSumExp []float32
	// The gradients are for AttentionGrad, which reads DOut and overwrites the others.
	DOut, DQ, DK, DV Buf
	DSinks           []float32
}

// KeysInReach returns how many keys a query at a position can see, its own included.
func KeysInReach(position, window, chunk int) int {
	if chunk > 0 {
		position %= chunk
	}
	return min(position+1, cmp.Or(window, math.MaxInt))
}

// AttentionScratch returns the scratch bytes that Attention needs.
func (s *Set) AttentionScratch(args *AttentionArgs, threads int) int {
	var c carver
	a := attention{Set: s, AttentionArgs: *args, threads: threads}
	a.carveShared(&c)
	return c.used
}

// Attention writes Out and LogSumExp. It works tile by tile, and lays the tiles from each
// document's start, so a document's bits do not depend on its neighbours.
func (s *Set) Attention(p *pool.Pool, scratch []byte, args *AttentionArgs) {
	if args.Tokens == 0 || args.Heads == 0 {
		return
	}
	requireLen("Attention's scratch", len(scratch), s.AttentionScratch(args, p.Threads()))
	a := &attention{Set: s, AttentionArgs: *args, threads: p.Threads(), cap: s.newSoftCap(args.SoftCap)}
	a.carveShared(&carver{memory: scratch})
	a.findBlocks()
	p.Run(len(a.blocks)*a.Heads, a.work)
}

// attention is one call's plan.
type attention struct {
	*Set
	AttentionArgs
	threads     int
	cap         *softCap
	blocks      []tokenBlock
	workers     []byte
	workerBytes int
}

func (a *attention) carveShared(c *carver) {
	a.ValueDim = cmp.Or(a.ValueDim, a.HeadDim)
	var worker carver
	a.carveTask(&worker)
	a.workerBytes = worker.used
	a.workers = carve[byte](c, a.threads*a.workerBytes)
	a.blocks = carve[tokenBlock](c, a.Tokens)[:0]
}

func (a *attention) group() int { return a.Heads / a.KVHeads }

// queryTask numbers the pairs of a block and a head. Those that share keys are neighbours,
// and a document's late blocks, which take longest, come first.
func (a *attention) queryTask(task int) (queries *tokenBlock, head int) {
	member, rest := task%a.group(), task/a.group()
	return &a.blocks[len(a.blocks)-1-rest%len(a.blocks)], rest/len(a.blocks)*a.group() + member
}

// headRows is one head of a buffer, as a matrix with a row for each token.
type headRows struct {
	Operand
	size int
}

func headOf(b Buf, head, heads, size int) *headRows {
	return &headRows{Operand{Buf: b.From(head * size), Stride: heads * size}, size}
}

// These return a head of a buffer that is shaped like Q, Out, K or V.
func (a *attention) likeQ(b Buf, head int) *headRows   { return headOf(b, head, a.Heads, a.HeadDim) }
func (a *attention) likeOut(b Buf, head int) *headRows { return headOf(b, head, a.Heads, a.ValueDim) }
func (a *attention) likeK(b Buf, head int) *headRows   { return headOf(b, head, a.KVHeads, a.HeadDim) }
func (a *attention) likeV(b Buf, head int) *headRows   { return headOf(b, head, a.KVHeads, a.ValueDim) }

// headStride is that of a tile with a row of that size for each token.
func headStride(size int) int { return roundUp(size, 16) }

func (a *attention) work(worker, task int) {
	t := a.task(worker)
	if next := task + a.threads; next < len(a.blocks)*a.Heads {
		queries, head := a.queryTask(next)
		t.hint(a.likeQ(a.Q, head), queries.tokenRun)
	}
	t.forward(a.queryTask(task))
}

func (t *attentionTask) forward(block *tokenBlock, head int) {
	queries := block.tokenRun
	t.hint(t.likeOut(t.Out, head), queries)
	t.loadQueries(queries, head)
	fillFloats(t.maxima, -math.MaxFloat32) // finite, since a window may hide a whole tile from a query
	clear(t.sums)
	if len(t.Sinks) > 0 {
		for j := range queries.count {
			t.maxima[j], t.sums[j] = max(t.maxima[j], t.Sinks[(queries.first+j)*t.Heads+head]), 1
		}
	}
	clear(t.resT[:t.ValueDim*attentionBlock])
	for _, run := range block.seen {
		t.mix(queries, run, head)
	}
	for j := range queries.count {
		t.factors[j] = 1 / t.sums[j]
		t.LogSumExp[(queries.first+j)*t.Heads+head] = t.maxima[j] + float32(math.Log(float64(t.sums[j])))
	}
	t.attend.scaleColumns(t.resT, t.factors, t.ValueDim, queries.count)
	t.storeResult(t.likeOut(t.Out, head), queries)
}

// mix extends the running softmax of one head's queries, and their results, by a run of keys.
func (t *attentionTask) mix(queries, run tokenRun, head int) {
	t.loadPicks(queries, run)
	for first := run.first; first < run.end(); {
		p := t.pair(queries, run, first, head)
		t.score(&p, nil)
		t.attend.softmaxStep(t.scores, t.maxima[p.col:], t.sums[p.col:], t.factors, p.keys.count, p.cols)
		t.drop(t.scores, &p)
		t.attend.scaleColumns(t.resT[p.col:], t.factors, t.ValueDim, p.cols)
		t.sumOverKeys(p.v, t.scores, &p)
		first = p.keys.end()
	}
}
