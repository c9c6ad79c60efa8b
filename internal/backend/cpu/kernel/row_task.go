package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// cacheWay is the distance between addresses that compete for a set of the first-level cache.
const cacheWay = 4096

// rowTask is a worker's state while it computes some columns of a product of few rows.
type rowTask struct {
	*rowProduct
	*rowSpace
	col, cols, sumStride int
	begun                bool // the sums are no longer zeros

	// Of the term in hand.
	b                  *Operand
	shape              rowShape
	paired             bool
	wordShift          int // 1 if a word of x holds two elements
	inPlace, converted rowKernel

	// Of the part of x that is packed.
	k, words, xStride int

	// The band in hand has this much work, of which some is done. The hints are dealt out in step with it.
	due, done int
}

// patch is a rectangle of B.
type patch struct{ k, depth, col, cols int }

func (p patch) isEmpty() bool { return p.depth == 0 || p.cols == 0 }

// addTerm adds the term of that number to the sums.
func (t *rowTask) addTerm(index, depth int, a, b *Operand) {
	if depth == 0 {
		return
	}
	t.chooseKernels(b, index < t.pairedTerms)
	var picked []int32
	if t.picks != nil {
		picked = t.picks[index].a
	}
	parts := arith.CeilDiv(depth, min(rowFloats/t.height&^(2*depthUnit-1), maxRowDepth)<<t.wordShift)
	blockAt := func(part int) patch {
		k, count := evenPart(depth, 2*depthUnit, parts, part)
		return patch{k, count, t.col, t.cols}
	}
	t.fetchStart(blockAt(0))
	for part := range parts {
		rest := blockAt(part)
		t.packX(a, picked, rest.k, rest.depth)
		if t.canStream(rest) {
			rest = t.multiplyStreams(rest)
		}
		for !rest.isEmpty() {
			var band patch
			band, rest = t.cutBand(rest)
			next, _ := t.cutBand(rest)
			if next.isEmpty() && part+1 < parts {
				next, _ = t.cutBand(blockAt(part + 1))
			}
			t.hintBand(next)
			t.multiplyBand(band)
		}
		t.begun = true
	}
}

func (t *rowTask) chooseKernels(b *Operand, paired bool) {
	t.b, t.paired, t.shape, t.wordShift = b, paired, combineShape, 0
	if t.spreads {
		t.shape = spreadShape
	} else if b.Transposed {
		t.shape = dotShape
	}
	staged := formatF32
	if paired && t.shape != combineShape {
		staged, t.wordShift = formatBF16, 1
	}
	t.inPlace, t.converted = rowKernel{}, t.rowKernel(t.shape, staged, paired)
	// Spread comes back to each line many times, so its rows must not all fall into one set of the cache.
	if b.Format == 0 && (t.shape != spreadShape || b.Stride*b.DType.Size()%cacheWay != 0) {
		t.inPlace = t.rowKernel(t.shape, b.format(), paired)
	}
}

// cutBand returns the first few stored rows of a patch, and the rest.
func (t *rowTask) cutBand(p patch) (band, rest patch) {
	band, rest = p, p
	if t.shape == combineShape {
		band.depth = min(p.depth, combineDepth)
		rest.k, rest.depth = p.k+band.depth, p.depth-band.depth
	} else {
		band.cols = min(p.cols, roundUp(arith.CeilDiv(bandWeights, p.depth), t.colUnit()))
		rest.col, rest.cols = p.col+band.cols, p.cols-band.cols
	}
	return band, rest
}

func (t *rowTask) hintBand(p patch) {
	t.hints.reset()
	if !p.isEmpty() {
		t.hints.add(t.b, p.k, p.col, p.depth, p.cols)
	}
	if len(t.hints.addresses) == 0 {
		// The routines need something to prefetch.
		t.hints.addresses = append(t.hints.addresses, uintptr(unsafe.Pointer(&t.x[0])))
	}
}

// packX packs some columns of A, with zeros for the padding. For spread, it makes a transposed panel of each pass.
func (t *rowTask) packX(a *Operand, picked []int32, k, depth int) {
	t.k, t.words = k, arith.CeilDiv(depth, 1<<t.wordShift)
	t.xStride = paddedStride(t.words)
	if !t.spreads {
		clear(t.x[:t.height*t.xStride])
		t.packRows(t.x, a, picked, 0, t.M, depth)
		return
	}
	turned := Operand{Buf: Float32Buf(t.turned), Stride: t.xStride, Transposed: true}
	for row := 0; row < t.M; row += t.passRows {
		rows := min(t.passRows, t.M-row)
		t.packRows(t.turned, a, picked, row, rows, depth)
		t.pack.read(t.x[row*t.words:], roundUp(rows, t.gemm.lanes), &turned, 0, 0, t.words, rows)
	}
}

func (t *rowTask) packRows(dst []float32, a *Operand, picked []int32, row, rows, depth int) {
	if picked == nil {
		t.readWords(dst, t.xStride, a, row, t.k, rows, depth)
		return
	}
	for i, stored := range picked[row : row+rows] {
		t.readWords(dst[i*t.xStride:], t.xStride, a, int(stored), t.k, 1, depth)
	}
}

// readWords is packRoutines.read, or its like for pairs if the term has them.
func (t *rowTask) readWords(dst []float32, stride int, o *Operand, row, col, rows, cols int) {
	switch {
	case t.wordShift == 0:
		t.pack.read(dst, stride, o, row, col, rows, cols)
	case o.Format == 0:
		t.readPairedCols(dst, stride, o, row, col, rows, cols)
	default:
		t.pack.read(dst, stride, o, row, col, rows, cols)
		decoded := Operand{Buf: Float32Buf(dst), Stride: stride, Round: tensor.BFloat16}
		t.readPairedCols(dst, stride, &decoded, 0, 0, rows, cols)
	}
}

// multiplyBand reads in place as much of a band as makes whole units.
func (t *rowTask) multiplyBand(p patch) {
	t.due, t.done = p.depth*p.cols*arith.CeilDiv(t.M, t.passRows), 0
	kernel := &t.inPlace
	if kernel.run == nil || p.depth < kernel.depth || p.cols < kernel.cols {
		t.multiplyConverted(p)
		return
	}
	whole := patch{p.k, p.depth &^ (kernel.depth - 1), p.col, p.cols - p.cols%kernel.cols}
	weights := t.b.span(whole.k, whole.col, whole.depth, whole.cols)
	t.multiplyPatch(kernel, whole, &weights.Data[0], t.b.Stride*weights.DType.Size(), 1)
	t.multiplyConverted(patch{p.k + whole.depth, p.depth - whole.depth, p.col, whole.cols})
	t.multiplyConverted(patch{p.k, p.depth, p.col + whole.cols, p.cols - whole.cols})
}

// canStream reports whether a patch suits multiplyStreams.
func (t *rowTask) canStream(p patch) bool {
	const minDepth = 128
	return t.shape == dotShape && t.inPlace.run != nil && p.cols >= 2*dotCols &&
		p.depth >= minDepth && p.depth%t.inPlace.depth == 0
}

// streamRows returns how many stored rows each stream has.
func (t *rowTask) streamRows(p patch) int {
	run := p.cols / dotCols
	if run%2 == 0 && run*t.b.Stride*t.b.DType.Size()%(cacheWay/2) == 0 {
		return run - 1 // The streams would all compete for a set or two of the cache.
	}
	return run
}

// fetchStart asks for the first weights of a patch, which then arrive while x is packed.
func (t *rowTask) fetchStart(p patch) {
	if t.canStream(p) {
		starts := Operand{Buf: t.b.From(p.col*t.b.Stride + p.k), Stride: t.streamRows(p) * t.b.Stride}
		t.hints.reset()
		t.hints.add(&starts, 0, 0, dotCols, min(p.depth, 4*t.inPlace.depth))
	} else {
		first, _ := t.cutBand(p)
		t.hintBand(first)
	}
	t.row.fetch(t.hints.addresses)
}

// multiplyStreams gives each lane a run of neighbouring stored rows to go through, and returns the columns that are left.
// Memory delivers such long streams faster than it does bands.
func (t *rowTask) multiplyStreams(p patch) (rest patch) {
	run, stride := t.streamRows(p), t.b.Stride*t.b.DType.Size()
	weights := t.b.span(p.k, p.col, p.depth, run*dotCols).Data
	// Lane l has column l*run+step at a step, so the sums are transposed until the end.
	width := run * dotCols
	sums, turned := t.sums[p.col-t.col:], t.turned[:t.height*width]
	clear(turned)
	if t.begun {
		for row := range t.M {
			transposeInto(turned[row*width:], sums[row*t.sumStride:], dotCols, run)
		}
	}
	t.hintBand(patch{})
	tile := rowTile{
		rows: t.passRows, cols: dotCols, depth: p.depth, sumStride: 4 * width, xStride: 4 * t.xStride,
		stride: run * stride, swap: 1, hints: &t.hints.addresses[0],
	}
	for step := range run {
		for row := 0; row < t.M; row += t.passRows {
			tile.x, tile.sums, tile.weights = &t.x[row*t.xStride], &turned[row*width+step*dotCols], &weights[step*stride]
			t.inPlace.run(tile)
		}
	}
	for row := range t.M {
		transposeInto(sums[row*t.sumStride:], turned[row*width:], run, dotCols)
	}
	return patch{p.k, p.depth, p.col + width, p.cols - width}
}

// transposeInto transposes a dense matrix, and unlike packing writes no padding.
func transposeInto(dst, src []float32, rows, cols int) {
	for j := range cols {
		for i, column := 0, dst[j*rows:][:rows]; i < len(column); i++ {
			column[i] = src[i*cols+j]
		}
	}
}

// multiplyConverted passes a patch through the staged block, where it is padded with zeros.
func (t *rowTask) multiplyConverted(p patch) {
	if p.isEmpty() {
		return
	}
	stored, kernel := *t.b, &t.converted
	stored.Transposed = false
	firstRow, firstCol := t.b.stored(p.k, p.col)
	rows, cols := t.b.stored(p.depth, p.cols)
	rowUnit, _ := t.b.stored(combineDepth, kernel.cols)
	const colUnit = tensor.BlockSize
	parts := arith.CeilDiv(cols, (stagedFloats/rowUnit-depthUnit)/colUnit*colUnit)
	for part := range parts {
		col, width := evenPart(cols, colUnit, parts, part)
		stride := paddedStride(roundUp(width, 2*depthUnit))
		most := stagedFloats / stride / rowUnit * rowUnit
		for row := 0; row < rows; row += most {
			var piece patch
			height := min(most, rows-row)
			piece.k, piece.col = t.b.stored(firstRow+row, firstCol+col)
			piece.depth, piece.cols = t.b.stored(height, width)
			if piece.cols%kernel.cols != 0 || piece.depth%kernel.depth != 0 {
				clear(t.staged[:roundUp(height, rowUnit)*stride])
			}
			t.readWords(t.staged, stride, &stored, firstRow+row, firstCol+col, height, width)
			t.multiplyPatch(kernel, piece, firstByte(t.staged), 4*stride, 0)
		}
	}
}

// multiplyPatch runs all the rows past some weights.
func (t *rowTask) multiplyPatch(kernel *rowKernel, p patch, weights *byte, stride, swap int) {
	tile := rowTile{
		cols: roundUp(p.cols, kernel.cols), depth: roundUp(p.depth, kernel.depth),
		sumStride: 4 * t.sumStride, xStride: 4 * t.xStride, weights: weights, stride: stride, swap: swap,
	}
	word, col, beats := (p.k-t.k)>>t.wordShift, p.col-t.col, max(1, tile.cols*tile.depth/kernel.beat)
	for row := 0; row < t.M; row += t.passRows {
		tile.rows = min(t.passRows, t.height-row)
		if t.spreads {
			tile.x, tile.sums = &t.x[row*t.words+word*tile.rows], &t.sums[col*t.sumStride+row]
		} else {
			tile.x, tile.sums = &t.x[row*t.xStride+word], &t.sums[row*t.sumStride+col]
		}
		hints := t.hints.addresses
		from := len(hints) * t.done / t.due
		t.done += p.depth * p.cols
		tile.hints, tile.pace = &hints[from], (len(hints)*t.done/t.due-from)<<paceBits/beats
		kernel.run(tile)
	}
}
