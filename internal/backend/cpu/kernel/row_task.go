package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// rowTask is a worker's state while it computes some columns of a product of few rows.
type rowTask struct {
	*rowProduct
	*rowSpace
	col, cols, sumStride int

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
	band, _ := t.cutBand(blockAt(0))
	t.hintBand(band)
	t.row.fetch(t.hints.addresses)
	for part := range parts {
		rest := blockAt(part)
		t.packX(a, picked, rest.k, rest.depth)
		for rest.depth > 0 && rest.cols > 0 {
			band, rest = t.cutBand(rest)
			next, _ := t.cutBand(rest)
			if (next.depth == 0 || next.cols == 0) && part+1 < parts {
				next, _ = t.cutBand(blockAt(part + 1))
			}
			t.hintBand(next)
			t.multiplyBand(band)
		}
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
	const cacheWay = 4096
	if b.Format == 0 && (t.shape != spreadShape || b.Stride*b.DType.Size()%cacheWay != 0) {
		t.inPlace = t.rowKernel(t.shape, b.format(), paired)
	}
}

// cutBand returns the first few stored rows of a patch, and the rest.
func (t *rowTask) cutBand(p patch) (band, rest patch) {
	band, rest = p, p
	if t.shape == combineShape {
		band.depth = min(p.depth, combineBand)
		rest.k, rest.depth = p.k+band.depth, p.depth-band.depth
	} else {
		band.cols = min(p.cols, t.colUnit())
		rest.col, rest.cols = p.col+band.cols, p.cols-band.cols
	}
	return band, rest
}

func (t *rowTask) hintBand(p patch) {
	t.hints.reset()
	if p.cols > 0 {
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
		t.packRows(t.x, a, picked, 0, t.M, depth)
		clear(t.x[t.M*t.xStride : t.height*t.xStride])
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

// multiplyConverted passes a patch through the staged block, where it is padded with zeros.
func (t *rowTask) multiplyConverted(p patch) {
	if p.depth == 0 || p.cols == 0 {
		return
	}
	stored, kernel := *t.b, &t.converted
	stored.Transposed = false
	row, col := t.b.stored(p.k, p.col)
	rows, cols := t.b.stored(p.depth, p.cols)
	height, _ := t.b.stored(p.depth, roundUp(p.cols, kernel.cols))
	const unit = tensor.BlockSize
	parts := arith.CeilDiv(cols, (stagedFloats/height-depthUnit)/unit*unit)
	for part := range parts {
		first, width := evenPart(cols, unit, parts, part)
		piece, stride := p, paddedStride(roundUp(width, unit))
		if t.b.Transposed {
			piece.k, piece.depth = p.k+first, width
		} else {
			piece.col, piece.cols = p.col+first, width
		}
		if piece.cols%kernel.cols != 0 {
			clear(t.staged[:height*stride]) // Leftovers could be subnormal, which is slow.
		}
		t.readWords(t.staged, stride, &stored, row, col+first, rows, width)
		t.multiplyPatch(kernel, piece, firstByte(t.staged), 4*stride, 0)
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
