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
	pickers         []uint64  // for each of the document's picked blocks, a bit for each query that sees it
	hints           hintList

	// One value for each query.
	maxima, sums, factors, dots, logSums, minusInfinity []float32
	dropKeys                                            []int32
}

func (a *attention) carveTask(c *carver) attentionTask {
	rows := func(n int) []float32 { return carve[float32](c, n*attentionBlock) }
	key, value := headStride(a.HeadDim), headStride(a.ValueDim)
	either := max(key, value)
	return attentionTask{
		attention: a,

		k: rows(either), v: rows(value), q: rows(key), dOut: rows(value),
		qT: rows(key), dOutT: rows(value), resT: rows(either),
		scores: rows(attentionBlock), grads: rows(attentionBlock), slopes: rows(attentionBlock),
		pickers: carve[uint64](c, a.Picks.blocksIn(a.Tokens)), hints: a.gemm.carveHints(c),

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
	distance  int  // from the first key's position to the first query's
	diagonal  bool // the first query and the first key are the same token
	k, v      strided
}

// strided is float32 rows.
type strided struct {
	data         []float32
	stride, size int
}

// pair returns the keys of a run that start at a token, and asks for those after them.
// The block on the diagonal comes in halves, because the first half of the queries sees
// nothing of the second.
func (t *attentionTask) pair(queries, run tokenRun, first, head int) pairing {
	p := pairing{keys: run.block(first), col: max(0, first-queries.first), diagonal: first >= queries.first}
	p.cols = queries.count - p.col
	p.distance = int(t.Positions[queries.first]-t.Positions[first]) + p.col
	if p.diagonal {
		p.keys.count = min(p.keys.count, attentionBlock/2)
	}
	next := run.block(p.keys.end())
	load := func(spare []float32, from *headRows) strided {
		t.hint(from, next)
		data, stride := t.pack.rows(spare, headStride(from.size), &from.Operand, first, 0, p.keys.count, from.size)
		return strided{data, stride, from.size}
	}
	p.v, p.k = load(t.v, t.likeV(t.V, head/t.group())), load(t.k, t.likeK(t.K, head/t.group()))
	return p
}

// hint asks for some rows of a head.
func (t *attentionTask) hint(from *headRows, tokens tokenRun) {
	t.hints.add(&from.Operand, tokens.first, 0, tokens.count, from.size)
}

// loadQueries fills qT, already scaled, and dropKeys.
func (t *attentionTask) loadQueries(queries tokenRun, head int) {
	t.readColumns(t.qT, t.likeQ(t.Q, head), queries)
	fillFloats(t.factors, t.Scale)
	t.attend.scaleColumns(t.qT, t.factors, t.HeadDim, queries.count)
	if t.Dropout > 0 {
		for j := range queries.count {
			t.dropKeys[j] = t.Keys[(queries.first+j)*t.Heads+head]
		}
	}
}

func (t *attentionTask) readRows(tile []float32, from *headRows, tokens tokenRun) {
	t.pack.read(tile, headStride(from.size), &from.Operand, tokens.first, 0, tokens.count, from.size)
}

func (t *attentionTask) writeRows(to *headRows, tokens tokenRun, tile []float32) {
	t.pack.write(&to.Operand, tokens.first, tokens.count, to.size, tile, headStride(to.size))
}

func (t *attentionTask) readColumns(tile []float32, from *headRows, tokens tokenRun) {
	transposed := from.transpose()
	t.pack.read(tile, attentionBlock, &transposed, 0, tokens.first, from.size, tokens.count)
}

// storeResult writes resT out as rows, by way of k.
func (t *attentionTask) storeResult(to *headRows, queries tokenRun) {
	result := headRows{Operand{Buf: Float32Buf(t.resT), Stride: attentionBlock, Transposed: true}, to.size}
	t.readRows(t.k, &result, tokenRun{0, queries.count})
	t.writeRows(to, queries, t.k)
}

// score fills scores, with minus infinity where the query does not see the key.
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
	t.hideUnpicked(p)
	if p.diagonal {
		for i := 1; i < p.keys.count; i++ {
			copy(t.scores[i*attentionBlock:], t.minusInfinity[:i])
		}
	}
}

// dotPairs stores the dot product of each key's row with each query's column.
func (t *attentionTask) dotPairs(tile []float32, keyRows strided, queryColumns []float32, p *pairing) {
	t.gemm.run(&product{
		m: p.keys.count, n: p.cols, k: keyRows.size,
		a: keyRows.data, aRow: keyRows.stride, aStep: 1,
		b: queryColumns[p.col:], bStep: attentionBlock, bPanel: t.gemm.panel,
		out: tile, outStride: attentionBlock,
	}, &t.hints)
}

// sumOverKeys adds to each query's column of resT the keys' rows, weighted by a tile.
func (t *attentionTask) sumOverKeys(keyRows strided, weights []float32, p *pairing) {
	t.gemm.run(&product{
		m: keyRows.size, n: p.cols, k: p.keys.count,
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
