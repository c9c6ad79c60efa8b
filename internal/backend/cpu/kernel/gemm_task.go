package kernel

import "github.com/shoal/shoal/internal/base/arith"

// matMulTask is a worker's state while it computes one rectangle of a product.
type matMulTask struct {
	*matMul
	matMulSpace
	worker int
}

func (m *matMul) work(worker, task int) {
	t := matMulTask{m, m.spaceOf(worker), worker}
	// Workers tend to take turns, which makes this the likeliest task to come.
	t.multiplyRectangle(m.firstBlock(task), m.firstBlock(task+m.threads), m)
}

// multiplyRectangle goes from a first block through all of K. It ends by fetching what comes after, which is a block of
// the product then.
func (t *matMulTask) multiplyRectangle(b, after block, then *matMul) {
	for !t.isLast(b) {
		next := b
		next.k += b.depth
		next.depth = t.cutBefore(next.k+t.depth) - next.k
		t.multiplyBlock(b, next, t.matMul)
		b = next
	}
	t.multiplyBlock(b, after, then)
}

func (m *matMul) isLast(b block) bool { return b.k+b.depth == m.allK }

// multiplyBlock runs the rows of A past one block of B, strip by strip. Each strip's arithmetic
// hides the fetching of the next strip, and of its share of the next block of B.
func (t *matMulTask) multiplyBlock(b, next block, then *matMul) {
	p := product{n: b.cols, k: b.depth}
	if b.depth > 0 {
		p.b, p.bStep, p.bPanel = t.panelsOfB(b)
	}
	strips := arith.CeilDiv(b.rows, stripRows)
	for strip := range strips {
		t.hints.reset()
		then.hintB(&t.hints, next, strip, strips)
		if strip+1 < strips {
			t.hintStrip(&t.hints, b, strip+1)
		} else if next.rows > 0 {
			then.hintStrip(&t.hints, next, 0)
		}
		t.hintEpilogue(b, strip)
		t.multiplyStrip(&p, b, strip)
	}
}

func (b block) strip(index int) (row, rows int) {
	return b.row + index*stripRows, min(stripRows, b.rows-index*stripRows)
}

func (t *matMulTask) multiplyStrip(p *product, b block, strip int) {
	row, rows := b.strip(strip)
	p.m = rows
	if b.depth > 0 {
		p.a, p.aRow, p.aStep = t.stripOfA(b, row, rows)
	}
	if b.k > 0 {
		p.start, p.startStride = t.partialSums(b, strip)
	}
	if !t.isLast(b) || t.Epilogue != nil {
		p.out, p.outStride = t.partialSums(b, strip)
	} else {
		at := row*t.OutStride + b.col
		p.out, p.outStride = t.Out[at:], t.OutStride
		if t.Addend != nil {
			p.addend = t.Addend[at:]
		}
	}
	t.gemm.prepare(p, &t.hints)
	if pairs := min(t.pairedK-b.k, b.depth); pairs > 0 {
		t.pairs.multiply(*p, pairs)
	} else {
		t.gemm.multiply(*p)
	}
	if t.isLast(b) && t.Epilogue != nil {
		t.Epilogue(t.worker, Tile{row, b.col, rows, b.cols, p.outStride, p.out[:extent(rows, b.cols, p.outStride)]})
	}
}

// partialSums returns where a strip's sums wait from one block of B to the next.
func (t *matMulTask) partialSums(b block, strip int) (sums []float32, stride int) {
	stride = paddedStride(b.cols)
	if b.depth == t.allK {
		return t.sums, stride // Nothing waits, so all strips can use the same warm memory.
	}
	return t.sums[strip*stripRows*stride:], stride
}

// stripOfA returns a strip of A, and the distances between its rows and between its columns.
func (t *matMulTask) stripOfA(b block, row, rows int) (a []float32, rowStep, colStep int) {
	if t.packedA != nil {
		stride := t.strideOfA(t.allK)
		return t.packedA[row*stride+b.k:], stride, 1
	}
	// With one panel each element is used once, so transposing it first cannot pay.
	s := t.firstSegment(b.k, b.depth)
	if s.depth == b.depth && s.picks.a == nil && s.a.isFloat32() && (!s.a.Transposed || b.cols <= t.gemm.panel) {
		rowStep, colStep = s.a.stored(s.a.Stride, 1)
		return s.a.span(row, s.k, rows, s.depth).Float32s(), rowStep, colStep
	}
	strip, stride := t.a, t.strideOfA(b.depth)
	if t.keptA != nil {
		stride = t.strideOfA(t.allK)
		strip = t.keptA[row*stride+b.k:]
	}
	for s := range t.segments(b.k, b.depth) {
		if s.picks.a != nil {
			t.packPickedA(strip, stride, s, row, rows)
		} else {
			t.packA(strip, stride, s, row, rows)
		}
	}
	return strip, stride, 1
}

// panelsOfB returns a block of B, and the distances between its rows and between its panels.
func (t *matMulTask) panelsOfB(b block) (panels []float32, rowStep, panelStep int) {
	panel := t.gemm.panel
	switch s := t.firstSegment(b.k, b.depth); {
	case t.packedB != nil:
		return t.packedB[b.col*t.allK+b.k*panel:], panel, t.allK * panel
	case s.depth == b.depth && s.picks.b == nil && s.b.isFloat32Rows() && b.rows <= fewRows && b.cols%t.gemm.lanes == 0:
		return s.b.span(s.k, b.col, b.depth, b.cols).Float32s(), s.b.Stride, panel
	}
	for s := range t.segments(b.k, b.depth) {
		// Stored rows are read from end to end, a few at a time, which hardware prefetchers follow.
		run := depthUnit
		if s.b.Transposed {
			run = s.depth
		}
		for k := 0; k < s.depth; k += run {
			part, first := s.part(k, run), b.col
			if s.picks.b != nil {
				gathered := t.gather(s.b, s.picks.b, &part, b.col, b.cols)
				part.b, first = &gathered, 0
			}
			for col := 0; col < b.cols; col += panel {
				t.packB(t.b[col*b.depth:], t.a, part, first+col, min(panel, b.cols-col))
			}
		}
	}
	return t.b, panel, b.depth * panel
}

// hintStrip lists the memory that multiplyStrip will touch. The partial sums are left to the hardware, as they lie in order.
func (m *matMul) hintStrip(hints *hintList, b block, strip int) {
	if b.depth == 0 {
		return
	}
	row, rows := b.strip(strip)
	if m.packedA != nil {
		hints.add(&Operand{Buf: Float32Buf(m.packedA), Stride: m.strideOfA(m.allK)}, row, b.k, rows, b.depth)
	} else {
		for s := range m.segments(b.k, b.depth) {
			k, depth := s.elements()
			hints.addPicked(s.a, s.picks.a, row, k, rows, depth)
		}
	}
	if !m.isLast(b) || m.Epilogue != nil {
		return
	}
	hints.add(&Operand{Buf: Float32Buf(m.Out), Stride: m.OutStride}, row, b.col, rows, b.cols)
	if len(m.Addend) > 0 && &m.Addend[0] != &m.Out[0] {
		hints.add(&Operand{Buf: Float32Buf(m.Addend), Stride: m.OutStride}, row, b.col, rows, b.cols)
	}
}

// hintEpilogue lists the memory that the epilogue of a strip will touch.
func (t *matMulTask) hintEpilogue(b block, strip int) {
	if !t.isLast(b) {
		return
	}
	row, rows := b.strip(strip)
	for i := range t.Touched {
		t.hints.addPicked(&t.Touched[i], t.touchedRows, row, b.col, rows, b.cols)
	}
}

// hintB lists one of several parts of a block of B.
func (m *matMul) hintB(hints *hintList, b block, part, parts int) {
	if m.packedB != nil {
		return
	}
	for s := range m.segments(b.k, b.depth) {
		if k, depth := s.elements(); !s.b.Transposed {
			first, count := evenPart(depth, 1, parts, part)
			hints.addPicked(s.b, s.picks.b, k+first, b.col, count, b.cols)
		} else if col, cols := evenPart(b.cols, 1, parts, part); cols > 0 {
			hints.add(s.b, k, b.col+col, depth, cols)
		}
	}
}
