package kernel

import "math"

// attentionTask is a worker's memory. Scores have a row for each key and a column for each
// query, which keeps each query's softmax in its own vector lane.
type attentionTask struct {
	*attention
	k, v, q, dOut   []float32 // a row for each token
	qT, dOutT, resT []float32 // a column for each query; resT sums Out or DQ
	scores, grads   []float32
	slopes          []float32 // of the soft cap, at each score
	hints           hintList

	// One value for each query.
	maxima, sums, factors, dots, logSums, minusInfinity []float32
	dropKeys                                            []int32
}

func (a *attention) carveTask(c *carver) attentionTask {
	rows := func(n int) []float32 { return carve[float32](c, n*attentionBlock) }
	return attentionTask{
		attention: a,

		k: rows(a.stride), v: rows(a.stride), q: rows(a.stride), dOut: rows(a.stride),
		qT: rows(a.stride), dOutT: rows(a.stride), resT: rows(a.stride),
		scores: rows(attentionBlock), grads: rows(attentionBlock), slopes: rows(attentionBlock),
		hints: a.gemm.carveHints(c),

		maxima: rows(1), sums: rows(1), factors: rows(1), dots: rows(1), logSums: rows(1), minusInfinity: rows(1),
		dropKeys: carve[int32](c, attentionBlock),
	}
}

func (a *attention) task(worker int) attentionTask {
	t := a.carveTask(&carver{memory: a.workers[worker*a.workerBytes:]})
	fillFloats(t.minusInfinity, float32(math.Inf(-1)))
	return t
}

func fillFloats(values []float32, x float32) {
	for i := range values {
		values[i] = x
	}
}

// pairing is some keys, and the queries of a block that see any of them.
type pairing struct {
	keys      tokenRun
	col, cols int  // the queries, counted from the block's first; column 0 of scores is query col
	distance  int  // from the first key to the first query
	diagonal  bool // the first query and the first key are the same token
	k, v      strided
}

// strided is float32 rows.
type strided struct {
	data   []float32
	stride int
}

// pair returns the keys of a run that start at a token, and asks for those after them.
// The block on the diagonal comes in halves, because the first half of the queries sees
// nothing of the second.
func (t *attentionTask) pair(queries, run tokenRun, first, head int) pairing {
	p := pairing{keys: run.block(first), col: max(0, first-queries.first), diagonal: first >= queries.first}
	p.cols, p.distance = queries.count-p.col, queries.first+p.col-first
	if p.diagonal {
		p.keys.count = min(p.keys.count, attentionBlock/2)
	}
	next := run.block(p.keys.end())
	load := func(spare []float32, b Buf) (rows strided) {
		from := t.headOf(b, head/t.group(), t.KVHeads)
		t.hints.add(from, next.first, 0, next.count, t.HeadDim)
		rows.data, rows.stride = t.pack.rows(spare, t.stride, from, first, 0, p.keys.count, t.HeadDim)
		return rows
	}
	p.v, p.k = load(t.v, t.V), load(t.k, t.K)
	return p
}

// hintQueries asks for one head's block of queries in each of some buffers.
func (t *attentionTask) hintQueries(queries tokenRun, head int, buffers ...Buf) {
	for _, b := range buffers {
		t.hints.add(t.headOf(b, head, t.Heads), queries.first, 0, queries.count, t.HeadDim)
	}
}

// loadQueries fills qT, already scaled, and dropKeys.
func (t *attentionTask) loadQueries(queries tokenRun, head int) {
	t.readColumns(t.qT, t.headOf(t.Q, head, t.Heads), queries)
	fillFloats(t.factors, t.Scale)
	t.attend.scaleColumns(t.qT, t.factors, t.HeadDim, queries.count)
	if t.Dropout > 0 {
		for j := range queries.count {
			t.dropKeys[j] = t.Keys[(queries.first+j)*t.Heads+head]
		}
	}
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

// score fills scores, with minus infinity where the key comes after the query or is out of its window.
func (t *attentionTask) score(p *pairing, slopes []float32) {
	t.dotPairs(t.scores, p.k, t.qT, p)
	if t.cap != nil {
		t.cap.apply(t.scores[:p.keys.count*attentionBlock], slopes)
	}
	if t.Window > 0 {
		for i := range p.keys.count {
			if seeing := max(0, t.Window-p.distance+i); seeing < p.cols {
				copy(t.scores[i*attentionBlock+seeing:], t.minusInfinity[:p.cols-seeing])
			}
		}
	}
	if p.diagonal {
		for i := 1; i < p.keys.count; i++ {
			copy(t.scores[i*attentionBlock:], t.minusInfinity[:i])
		}
	}
}

// dotPairs stores the dot product of each key's row with each query's column.
func (t *attentionTask) dotPairs(tile []float32, keyRows strided, queryColumns []float32, p *pairing) {
	t.gemm.run(&product{
		m: p.keys.count, n: p.cols, k: t.HeadDim,
		a: keyRows.data, aRow: keyRows.stride, aStep: 1,
		b: queryColumns[p.col:], bStep: attentionBlock, bPanel: t.gemm.panel,
		out: tile, outStride: attentionBlock,
	}, &t.hints)
}

// sumOverKeys adds to each query's column of resT the keys' rows, weighted by a tile.
func (t *attentionTask) sumOverKeys(keyRows strided, weights []float32, p *pairing) {
	t.gemm.run(&product{
		m: t.HeadDim, n: p.cols, k: p.keys.count,
		a: keyRows.data, aRow: 1, aStep: keyRows.stride,
		b: weights, bStep: attentionBlock, bPanel: t.gemm.panel,
		start: t.resT[p.col:], startStride: attentionBlock, out: t.resT[p.col:], outStride: attentionBlock,
	}, &t.hints)
}

func (t *attentionTask) drop(tile []float32, p *pairing) {
	if t.Dropout > 0 {
		position := uint32(t.Positions[p.keys.first])
		t.attend.dropScores(tile, t.dropKeys[p.col:], position, t.Dropout, 1/(1-t.Dropout), p.keys.count, p.cols)
	}
}
