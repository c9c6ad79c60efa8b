package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// pagedTask is a worker's memory, and the unit that it works on. The unit's queries are counted token by token.
type pagedTask struct {
	*pagedAttention
	tokens tokenRun
	head   int
	// queries are scaled. Column i of scores is position i of a segment.
	queries, scores scratchRows
	latest, merged  partials
	runs            []rowRun
	offsets         []int // of a segment's strips in the keys
	picked          []bool
	factor          []float32 // one
}

func (a *pagedAttention) carveTask(c *carver) pagedTask {
	queries := a.mostUnitTokens() * a.group
	return pagedTask{
		pagedAttention: a,
		queries:        carveRows(c, queries, a.HeadDim),
		scores:         carveRows(c, queries, paddedStride(segmentLength+maxStrips*stripWidth)),
		latest:         a.carvePartials(c, queries),
		merged:         a.carvePartials(c, queries),
		factor:         carve[float32](c, 1),
		runs:           carve[rowRun](c, segmentLength+maxStrips),
		offsets:        carve[int](c, segmentLength/stripWidth+maxStrips),
		picked:         carve[bool](c, a.Picks.blocksIn(a.Pages.Width*a.Pages.Size)),
	}
}

// eachQuery yields each of the unit's queries, with its index among all tokens' heads.
func (t *pagedTask) eachQuery(yield func(query, index int) bool) {
	for i := range t.tokens.count {
		for j := range t.group {
			if !yield(i*t.group+j, (t.tokens.first+i)*t.Heads+t.head*t.group+j) {
				return
			}
		}
	}
}

func (t *pagedTask) loadQueries() {
	for query, index := range t.eachQuery {
		row := t.queries.row(query)
		copy(row, t.loadRow(t.Q, index*t.HeadDim, row))
		t.scaleLogits(&row[0], len(row), t.Scale)
	}
}

// seenIn returns the positions of a segment that some tokens see.
func (t *pagedTask) seenIn(segment int, tokens tokenRun) tokenRun {
	return t.visible(tokens).within(tokenRun{segment * segmentLength, segmentLength})
}

// attend finds the unit's softmax over one segment. A key that a query does not see adds an exact zero, so a query's bits
// do not depend on which others share its unit.
func (t *pagedTask) attend(into partials, segment int) {
	keys := t.seenIn(segment, t.tokens)
	if !t.sharesSequence() && len(t.K.Data) > 0 && keys.end() > int(t.Positions[t.tokens.first]) {
		t.store(t.tokens.first, t.head)
	}
	t.findValues(keys)
	if t.Pages.Size%stripWidth == 0 {
		t.scoreStrips(keys)
	} else {
		t.scorePages(keys)
	}
	for i := range t.tokens.count {
		token := t.tokens.first + i
		seen := t.seenIn(segment, tokenRun{token, 1})
		for query := i * t.group; query < (i+1)*t.group; query++ {
			into.largest[query], into.totals[query] = t.weigh(t.scoresOf(query, keys), keys, seen, token)
		}
	}
	t.mix(into.values, keys)
}

func (t *pagedTask) scoresOf(query int, keys tokenRun) []float32 {
	return t.scores.row(query)[keys.first%segmentLength:][:keys.count]
}

// eachPage yields the keys page by page, with the index of the unit's head of that page among all pages' heads.
func (t *pagedTask) eachPage(keys tokenRun, yield func(part tokenRun, block, place int)) {
	pages, size := t.Pages.Of(t.tokens.first), t.Pages.Size
	column, place := keys.first/size, keys.first%size
	for first := keys.first; first < keys.end(); column, place = column+1, 0 {
		count := min(size-place, keys.end()-first)
		yield(tokenRun{first, count}, int(pages[column])*t.KVHeads+t.head, place)
		first += count
	}
}

func addressIn(b Buf, offset int) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b.Data))) + uintptr(offset)
}

// findValues lists where the values of some keys lie.
func (t *pagedTask) findValues(keys tokenRun) {
	rowBytes := t.ValueDim * t.Values.DType.Size()
	t.runs = t.runs[:0]
	t.eachPage(keys, func(part tokenRun, block, place int) {
		offset := (block*t.Pages.Size + place) * rowBytes
		_ = t.Values.Data[offset+part.count*rowBytes-1]
		t.runs = append(t.runs, rowRun{offset: offset, count: part.count})
	})
}

// multiply is multiplyStrips for all of the unit's queries, from those columns of sums and x on.
func (t *pagedTask) multiply(
	sums scratchRows, sumColumn int, x scratchRows, xColumn int, matrix Buf, width int, strips *[maxStrips]int, runs []rowRun,
) {
	routine, stride := t.multiplyStrips[matrix.DType], width*matrix.DType.Size()
	for first, queries := 0, t.tokens.count*t.group; first < queries; first += maxStripRows {
		routine(&sums.row(first)[sumColumn], 4*wholeLines(sums.width), &x.row(first)[xColumn], 4*wholeLines(x.width),
			min(maxStripRows, queries-first), &matrix.Data[0], stride, strips, runs)
	}
}

// scoreStrips scores whole strips. The lanes of the positions that are not in use may hold anything, and nothing reads them.
func (t *pagedTask) scoreStrips(keys tokenRun) {
	size := t.Keys.DType.Size()
	rowBytes, offsets := t.Pages.Size*size, t.offsets[:0]
	t.eachPage(keys, func(part tokenRun, block, place int) {
		_ = t.Keys.Data[(block+1)*t.HeadDim*rowBytes-1]
		for at := place - place%stripWidth; at < place+part.count; at += stripWidth {
			offsets = append(offsets, block*t.HeadDim*rowBytes+at*size)
		}
	})
	count, column := len(offsets), keys.first%segmentLength/stripWidth*stripWidth
	for range maxStrips - 1 {
		offsets = append(offsets, offsets[count-1])
	}
	// The rows are cut into a run for each strip, so that each run can prefetch one of the next strips, or then the values.
	height := arith.CeilDiv(t.HeadDim, t.strips)
	for first := 0; first < count; first += t.strips {
		runs := t.runs[len(t.runs):]
		for row, next := 0, first+t.strips; row < t.HeadDim; row, next = row+height, next+1 {
			run := rowRun{offset: row * rowBytes, count: min(height, t.HeadDim-row)}
			if next < count {
				run.ahead = addressIn(t.Keys, offsets[next])
			} else {
				run.ahead = addressIn(t.Values, t.runs[min(next-count, len(t.runs)-1)].offset)
			}
			runs = append(runs, run)
		}
		t.multiply(t.scores, column+first*stripWidth, t.queries, 0, t.Keys, t.Pages.Size, (*[maxStrips]int)(offsets[first:]), runs)
	}
}

// scorePages is for pages of any size.
func (t *pagedTask) scorePages(keys tokenRun) {
	size := t.Pages.Size
	t.eachPage(keys, func(part tokenRun, block, place int) {
		matrix := t.Keys.span(block*t.HeadDim*size+place, t.HeadDim*size-place)
		for query := range t.eachQuery {
			sums := t.scoresOf(query, part)
			clear(sums)
			t.addWeightedRows[t.Keys.DType](sums, t.queries.row(query), matrix, size*t.Keys.DType.Size())
		}
	})
}

// weigh turns a query's scores for some keys into weights.
func (t *pagedTask) weigh(scores []float32, keys, seen tokenRun, token int) (largest, total float32) {
	if seen.count == 0 {
		clear(scores)
		return lowest, 0
	}
	clear(scores[:seen.first-keys.first])
	clear(scores[seen.end()-keys.first:])
	scores = scores[seen.first-keys.first:][:seen.count]
	if t.softCap != nil {
		t.softCap.apply(scores, nil)
	}
	t.Picks.hideInRow(scores, seen.first, token, int(t.Positions[token]), t.picked)
	largest = max(lowest, t.largestLogit(&scores[0], len(scores)))
	return largest, t.expLogits(&scores[0], len(scores), largest)
}

// mix sums the values by their weights.
func (t *pagedTask) mix(sums scratchRows, keys tokenRun) {
	size, whole := t.Values.DType.Size(), t.ValueDim-t.ValueDim%stripWidth
	for column := 0; column < whole; column += t.strips * stripWidth {
		for i := range t.runs {
			later := &t.runs[min(i+maxStrips, len(t.runs)-1)]
			t.runs[i].ahead = addressIn(t.Values, later.offset+column*later.count*size)
		}
		strips := (*[maxStrips]int)(t.offsets)
		for i := range strips {
			strips[i] = min(column+i*stripWidth, whole-stripWidth) * size
		}
		t.multiply(sums, column, t.scores, keys.first%segmentLength, t.Values, t.ValueDim, strips, t.runs)
	}
	if whole == t.ValueDim {
		return
	}
	for query := range t.eachQuery {
		rest, weights := sums.row(query)[whole:t.ValueDim], t.scoresOf(query, keys)
		clear(rest)
		for _, run := range t.runs {
			t.addWeightedRows[t.Values.DType](rest, weights[:run.count], &t.Values.Data[run.offset+whole*size], t.ValueDim*size)
			weights = weights[run.count:]
		}
	}
}

// clearMerged starts each query's softmax with its sink, or with nothing.
func (t *pagedTask) clearMerged() {
	for query, index := range t.eachQuery {
		largest, total := float32(lowest), float32(0)
		if len(t.Sinks) > 0 {
			largest = max(largest, t.Sinks[index])
			total = expNormal(t.Sinks[index] - largest)
		}
		t.merged.largest[query], t.merged.totals[query] = largest, total
		clear(t.merged.values.row(query))
	}
}

// merge adds a segment's softmax to that of the segments before it.
func (t *pagedTask) merge(next partials) {
	for query := range t.eachQuery {
		if next.totals[query] == 0 {
			continue
		}
		values, gap := t.merged.values.row(query)[:t.ValueDim], next.largest[query]-t.merged.largest[query]
		t.factor[0] = 1
		if gap <= 0 {
			t.factor[0] = expNormal(gap)
		} else {
			decay := expNormal(-gap)
			t.scaleLogits(&values[0], len(values), decay)
			t.merged.largest[query], t.merged.totals[query] = next.largest[query], decay*t.merged.totals[query]
		}
		t.merged.totals[query] += t.factor[0] * next.totals[query]
		t.addWeightedRows[tensor.Float32](values, t.factor, firstByte(next.values.row(query)), 0)
	}
}

func (t *pagedTask) finish() {
	for query, index := range t.eachQuery {
		values := t.merged.values.row(query)[:t.ValueDim]
		t.scaleLogits(&values[0], len(values), 1/t.merged.totals[query])
		t.storeRow(t.Out, index*t.ValueDim, values)
	}
}
