package kernel

import "math"

// scanTask is a worker's memory, and the chunk of one head that it holds.
//
// Let S be the state before the chunk, e[i] the decay from then to token i, and D[i,j] the decay from token j to token i, or
// 0 if i is the earlier. Token j adds beta[j]*kᵀw to the state, where w is row j of
//
//	W = (I + L)⁻¹ (V - e∘KS), with L[i,j] = (k[i]·k[j]) D[i,j] beta[j] below the diagonal.
//
// Without the delta rule, W is V and beta is 1. The outputs are then e∘QS + (QKᵀ∘D∘beta) W. Queries and the delta rule's
// keys take part in the same products, so they are stacked as the readers of the state.
type scanTask struct {
	*scan
	slabMath
	head   int
	tokens tokenRun

	state slab
	// These are cut to the size of the chunk. All but written are views of the slabs below.
	readers, keys, written slab
	stack                  slab // room for the queries and then the keys
	keysT, values, spare   slab
	answers, scores        slab // the products of the readers with S and with the keys
	decays, weights        slab // D, and D∘beta
	inverse                slab // -(I + L)⁻¹

	// One value for each token: beta, e, and the last row of weights.
	beta, sinceStart, untilEnd []float32
	coefficients               []float32
	running                    []float64
}

func (s *scan) carveTask(c *carver) scanTask {
	const n = scanChunk
	return scanTask{
		scan: s, slabMath: s.carveSlabMath(c, max(s.KeyDim, s.ValueDim)),
		state: carveSlab(c, s.KeyDim, s.ValueDim), stack: carveSlab(c, 2*n, s.KeyDim), keysT: carveSlab(c, s.KeyDim, n),
		values: carveSlab(c, n, s.ValueDim), spare: carveSlab(c, n, s.ValueDim),
		answers: carveSlab(c, 2*n, s.ValueDim), scores: carveSlab(c, 2*n, n),
		decays: carveSlab(c, n, n), weights: carveSlab(c, n, n), inverse: carveSlab(c, n, n),
		beta: carve[float32](c, n), sinceStart: carve[float32](c, n), coefficients: carve[float32](c, n),
		running: carve[float64](c, n),
	}
}

// continues reports whether the chunk has a state before it. If not, t.state may hold anything.
func (t *scanTask) continues() bool { return t.Positions[t.tokens.first] != 0 }

// hintKeys and hintValues ask for the head's part of some buffers. The latest request is served first.
func (t *scanTask) hintKeys(tokens tokenRun, buffers ...Buf) {
	for _, b := range buffers {
		t.hints.add(t.keysOf(b, t.head), tokens.first, 0, tokens.count, t.KeyDim)
	}
}

func (t *scanTask) hintValues(tokens tokenRun, buffers ...Buf) {
	for _, b := range buffers {
		t.hints.add(t.valuesOf(b, t.head), tokens.first, 0, tokens.count, t.ValueDim)
	}
}

// load reads a chunk's keys and perhaps its queries, and finds all that depends on neither the values nor the state.
func (t *scanTask) load(tokens tokenRun, withQueries bool) {
	t.hints.reset()
	n, queries := tokens.count, 0
	if withQueries {
		queries = n
		t.read(t.stack.cut(0, n), t.keysOf(t.Q, t.head), tokens.first)
	}
	t.tokens, t.readers, t.keys = tokens, t.stack.cut(0, queries), t.stack.cut(queries, n)
	t.read(t.keys, t.keysOf(t.K, t.head), tokens.first)
	if t.Delta {
		t.readers = t.stack.cut(0, queries+n)
	}
	t.findDecays()
	if t.readers.rows > 0 {
		t.multiply(t.scores.corner(t.readers.rows, n), t.readers, t.flip(t.keysT, t.keys), false)
	}
	if t.Delta {
		t.invert(t.scores.cut(queries, n))
	}
}

// findDecays multiplies the decays of single tokens. Differences of summed logarithms would lose their digits after one
// strong decay.
func (t *scanTask) findDecays() {
	n, sinceStart := t.tokens.count, 1.0
	clear(t.decays.data[:n*t.decays.stride])
	clear(t.weights.data[:n*t.weights.stride])
	for i := range n {
		at := (t.tokens.first+i)*t.Heads + t.head
		t.beta[i] = 1
		if t.Delta {
			t.beta[i] = t.Beta[at]
		}
		decay := 0.0
		if t.Positions[t.tokens.first+i] != 0 {
			decay = math.Exp(float64(t.LogDecay[at]))
		}
		sinceStart *= decay
		t.sinceStart[i] = unlessNegligible(sinceStart)
		decays, weights := t.decays.row(i)[:i+1], t.weights.row(i)[:i+1]
		for j, before := range t.running[:i] {
			t.running[j] = before * decay
			decays[j] = unlessNegligible(before * decay)
			weights[j] = decays[j] * t.beta[j]
		}
		t.running[i], decays[i], weights[i] = 1, 1, t.beta[i]
	}
	t.untilEnd = t.weights.row(n - 1)
}

// unlessNegligible keeps subnormal numbers, which would slow them down, out of the products.
func unlessNegligible(decay float64) float32 {
	if decay < 0x1p-60 {
		return 0
	}
	return float32(decay)
}

// invert fills inverse, given the products of the keys with each other. It substitutes row by row without the decays, and
// applies those afterwards: along any path from token j to token i, they multiply to D[i,j].
func (t *scanTask) invert(overlaps slab) {
	n := t.tokens.count
	inverse := t.inverse.corner(n, n)
	clear(inverse.data)
	for i := range n {
		for j, overlap := range overlaps.row(i)[:i] {
			t.coefficients[j] = -overlap * t.beta[j]
		}
		if i > 0 {
			t.multiply(inverse.cut(i, 1), slab{data: t.coefficients}, inverse.cut(0, i), false)
		}
		inverse.row(i)[i] = -1
	}
	t.apply(OpMul, inverse, inverse, t.decays)
}

// findWritten fills written, which is W, and answers.
func (t *scanTask) findWritten() {
	n := t.tokens.count
	t.written = t.values.cut(0, n)
	t.read(t.written, t.valuesOf(t.V, t.head), t.tokens.first)
	if t.continues() && t.readers.rows > 0 {
		t.multiply(t.answers.cut(0, t.readers.rows), t.readers, t.state, false)
	}
	if !t.Delta {
		return
	}
	excess := t.answers.cut(t.readers.rows-n, n)
	if t.continues() {
		for i := range n {
			t.withFactor(opMulSub, excess.row(i), excess.row(i), t.sinceStart[i], t.written.row(i))
		}
	} else {
		t.apply(OpNeg, excess, t.written, t.written)
	}
	t.multiply(t.written, t.inverse, excess, false)
}

// remaining returns what is left of each token's row of W at the end of the chunk.
func (t *scanTask) remaining() slab {
	rows := t.spare.cut(0, t.tokens.count)
	t.scaleRows(rows, t.written, t.untilEnd)
	return rows
}

// advance takes the state to the end of the chunk.
func (t *scanTask) advance() {
	if t.continues() {
		t.scale(t.state, t.sinceStart[t.tokens.count-1])
	}
	t.multiply(t.state, t.keys.transpose(), t.remaining(), t.continues())
}
