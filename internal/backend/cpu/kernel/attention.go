package kernel

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/internal/base/pool"
)

// AttentionArgs describes causal attention, with grouped heads, over a flat run of documents.
type AttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim int
	// Scale multiplies the scores. Dropout is the share of the probabilities to drop.
	Scale, Dropout float32
	// Window, unless 0, is the most keys that a query sees, itself included.
	Window int
	// SoftCap, unless 0, replaces each scaled score s with SoftCap*tanh(s/SoftCap).
	SoftCap float32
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
	blocks      []tokenRun // of queries, and equally of keys
	stride      int        // of a tile with a row for each token
	workers     []byte
	workerBytes int
}

// tokenRun is consecutive tokens of one document.
type tokenRun struct{ first, count int }

func (r tokenRun) end() int { return r.first + r.count }

func (a *attention) carveShared(c *carver) {
	a.stride = roundUp(a.HeadDim, 16)
	var worker carver
	a.carveTask(&worker)
	a.workerBytes = worker.used
	a.workers = carve[byte](c, a.threads*a.workerBytes)
	a.blocks = carve[tokenRun](c, a.Tokens)[:0]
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

// visible returns the blocks of keys that any of the queries sees.
func (a *attention) visible(queries tokenRun) tokenRun {
	before := int(a.Positions[queries.first])
	if a.Window > 0 {
		before = min(before, roundUp(a.Window-1, attentionBlock))
	}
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

func (a *attention) work(worker, task int) {
	t := a.task(worker)
	if next := task + a.threads; next < len(a.blocks)*a.Heads {
		queries, head := a.queryTask(next)
		t.hintQueries(queries, head, a.Q)
	}
	t.forward(a.queryTask(task))
}

func (t *attentionTask) forward(queries tokenRun, head int) {
	t.hintQueries(queries, head, t.Out)
	t.loadQueries(queries, head)
	fillFloats(t.maxima, -math.MaxFloat32) // finite, since a window may hide a whole tile from a query
	clear(t.sums)
	clear(t.resT)
	visible := t.visible(queries)
	for first := visible.first; first < visible.end(); {
		p := t.pair(queries, visible, first, head)
		t.score(&p, nil)
		t.attend.softmaxStep(t.scores, t.maxima[p.col:], t.sums[p.col:], t.factors, p.keys.count, p.cols)
		t.drop(t.scores, &p)
		t.attend.scaleColumns(t.resT[p.col:], t.factors, t.HeadDim, p.cols)
		t.sumOverKeys(p.v, t.scores, &p)
		first = p.keys.end()
	}
	for j := range queries.count {
		t.factors[j] = 1 / t.sums[j]
		t.LogSumExp[(queries.first+j)*t.Heads+head] = t.maxima[j] + float32(math.Log(float64(t.sums[j])))
	}
	t.attend.scaleColumns(t.resT, t.factors, t.HeadDim, queries.count)
	t.storeResult(t.headOf(t.Out, head, t.Heads), queries)
}
