package kernel

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/base/pool"
)

// ScanArgs describes a linear recurrence over a flat run of documents. Each head has a state S, [KeyDim, ValueDim], which
// starts a document as zeros. A token multiplies S by exp(logDecay), adds kᵀv to it, and gives qS.
type ScanArgs struct {
	// Neighbouring Heads share one of the KeyHeads.
	Tokens, Heads, KeyHeads, KeyDim, ValueDim int
	// Delta makes it the delta rule, in which a token adds beta*kᵀ(v - kS) instead.
	Delta bool
	// Positions holds each token's index in its document.
	Positions []int32
	// Q and K are [Tokens, KeyHeads, KeyDim]; V and Out are [Tokens, Heads, ValueDim].
	Q, K, V, Out Buf
	// LogDecay and Beta are [Tokens, Heads].
	LogDecay, Beta []float32
	// The gradients are for ScanGrad, which reads DOut and overwrites the others.
	DOut, DQ, DK, DV Buf
	DLogDecay, DBeta []float32
}

// scanChunk is how many tokens pass the state together. Their products with each other grow with it, and the passes over
// the state shrink.
const scanChunk = 48

// scan is one call's plan.
type scan struct {
	*Set
	ScanArgs
	documents   []tokenRun // longest first
	workers     []byte
	workerBytes int
}

// carveShared takes a function that carves a worker's memory.
func (s *scan) carveShared(c *carver, threads int, carveTask func(*carver)) {
	var worker carver
	carveTask(&worker)
	s.workerBytes = worker.used
	s.workers = carve[byte](c, threads*worker.used)
	s.documents = carve[tokenRun](c, s.Tokens)[:0]
}

func (s *scan) memoryOf(worker int) *carver { return &carver{memory: s.workers[worker*s.workerBytes:]} }

func (s *scan) findDocuments() {
	for token, position := range s.Positions[:s.Tokens:len(s.Positions)] {
		if token == 0 || position == 0 {
			s.documents = append(s.documents, tokenRun{first: token})
		}
		s.documents[len(s.documents)-1].count++
	}
	slices.SortFunc(s.documents, func(a, b tokenRun) int { return cmp.Compare(b.count, a.count) })
}

func (s *scan) group() int { return s.Heads / s.KeyHeads }

// keysOf and valuesOf return what a head uses of a buffer, as a matrix with a row for each token.
func (s *scan) keysOf(b Buf, head int) *Operand {
	return &Operand{Buf: b.From(head / s.group() * s.KeyDim), Stride: s.KeyHeads * s.KeyDim}
}

func (s *scan) valuesOf(b Buf, head int) *Operand {
	return &Operand{Buf: b.From(head * s.ValueDim), Stride: s.Heads * s.ValueDim}
}

// chunk returns the part of a document that is in the chunk at a token.
func (r tokenRun) chunk(first int) tokenRun { return tokenRun{first, min(scanChunk, r.end()-first)} }

// ScanScratch returns the scratch bytes that Scan needs.
func (s *Set) ScanScratch(args *ScanArgs, threads int) int {
	var c carver
	plan := scan{Set: s, ScanArgs: *args}
	plan.carveShared(&c, threads, func(c *carver) { plan.carveTask(c) })
	return c.used
}

// Scan writes Out. It works chunk by chunk, and lays the chunks from each document's start, so a document's
// bits do not depend on its neighbours.
func (s *Set) Scan(p *pool.Pool, scratch []byte, args *ScanArgs) {
	if args.Tokens == 0 || args.Heads == 0 {
		return
	}
	requireLen("Scan's scratch", len(scratch), s.ScanScratch(args, p.Threads()))
	plan := &scan{Set: s, ScanArgs: *args}
	plan.carveShared(&carver{memory: scratch}, p.Threads(), func(c *carver) { plan.carveTask(c) })
	plan.findDocuments()
	p.Run(len(plan.documents)*plan.Heads, func(worker, task int) {
		t := plan.carveTask(plan.memoryOf(worker))
		t.forward(plan.documents[task/plan.Heads], task%plan.Heads)
	})
}

func (t *scanTask) forward(document tokenRun, head int) {
	t.head = head
	for first := document.first; first < document.end(); first += scanChunk {
		t.load(document.chunk(first), true)
		next := document.chunk(t.tokens.end())
		t.hintKeys(next, t.Q, t.K)
		t.hintValues(next, t.V)
		t.hintValues(t.tokens, t.Out)
		t.findWritten()
		out := t.answers.cut(0, t.tokens.count)
		if t.continues() {
			t.scaleRows(out, out, t.sinceStart)
		}
		scores := t.scores.corner(out.rows, out.rows)
		t.apply(OpMul, scores, scores, t.weights)
		t.multiply(out, scores, t.written, t.continues())
		t.write(t.valuesOf(t.Out, head), first, out)
		if t.tokens.end() < document.end() {
			t.advance()
		}
	}
}
