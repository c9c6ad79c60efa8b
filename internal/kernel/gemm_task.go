package kernel

// matMulTask is a worker's state while it computes one rectangle of a product.
type matMulTask struct {
	*matMul
	matMulSpace
	worker int
}

func (m *matMul) work(worker, task int) {
	t := matMulTask{m, m.carveSpace(&carver{memory: m.workers[worker*m.workerBytes:]}), worker}
	b := m.firstBlock(task)
	for !m.isLast(b) {
		next := b
		next.k += b.depth
		next.depth = min(b.depth, m.K-next.k)
		t.multiplyBlock(b, next)
		b = next
	}
	// Workers tend to take turns, which makes this the likeliest task to come.
	t.multiplyBlock(b, m.firstBlock(task+m.threads))
}

func (m *matMul) isLast(b block) bool { return b.k+b.depth == m.K }

// multiplyBlock runs the rows of A past one block of B, strip by strip. Each strip's arithmetic
// hides the fetching of the next strip, and of its share of the next block of B.
func (t *matMulTask) multiplyBlock(b, next block) {
	p := product{n: b.cols, k: b.depth}
	if b.depth > 0 {
		p.b, p.bStep, p.bPanel = t.panelsOfB(b)
	}
	strips := ceilDiv(b.rows, stripRows)
	for strip := range strips {
		t.hints.reset()
		t.hintB(next, strip, strips)
		if strip+1 < strips {
			t.hintStrip(b, strip+1)
		} else if next.rows > 0 {
			t.hintStrip(next, 0)
		}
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
	t.gemm.run(p, &t.hints)
	if t.isLast(b) && t.Epilogue != nil {
		t.Epilogue(t.worker, Tile{row, b.col, rows, b.cols, p.outStride, p.out[:extent(rows, b.cols, p.outStride)]})
	}
}

// partialSums returns where a strip's sums wait from one block of B to the next.
func (t *matMulTask) partialSums(b block, strip int) (sums []float32, stride int) {
	stride = paddedStride(b.cols)
	if b.depth == t.K {
		return t.sums, stride // Nothing waits, so all strips can use the same warm memory.
	}
	return t.sums[strip*stripRows*stride:], stride
}

// stripOfA returns a strip of A, and the distances between its rows and between its columns.
func (t *matMulTask) stripOfA(b block, row, rows int) (a []float32, rowStep, colStep int) {
	if t.A.Transposed && t.A.format() == formatF32 && b.cols <= t.gemm.panel {
		// Each element is used once, so transposing it first cannot pay.
		return t.A.span(row, b.k, rows, b.depth).Float32s(), 1, t.A.Stride
	}
	a, rowStep = t.pack.rows(t.a, paddedStride(b.depth), &t.A, row, b.k, rows, b.depth)
	return a, rowStep, 1
}

// panelsOfB returns a block of B, and the distances between its rows and between its panels.
func (t *matMulTask) panelsOfB(b block) (panels []float32, rowStep, panelStep int) {
	const fewRows = 3 * tileRows // too few to pay for a copy
	panel := t.gemm.panel
	switch {
	case t.packedB != nil:
		return t.packedB[b.col*t.K+b.k*panel:], panel, t.K * panel
	case t.B.isFloat32Rows() && b.rows <= fewRows && b.cols%t.gemm.lanes == 0:
		return t.B.span(b.k, b.col, b.depth, b.cols).Float32s(), t.B.Stride, panel
	}
	// Stored rows are read from end to end, a few at a time, which hardware prefetchers follow.
	run := 16
	if t.B.Transposed {
		run = b.depth
	}
	for k := 0; k < b.depth; k += run {
		for col := 0; col < b.cols; col += panel {
			dst := t.b[col*b.depth+k*panel:]
			t.pack.read(dst, panel, &t.B, b.k+k, b.col+col, min(run, b.depth-k), min(panel, b.cols-col))
		}
	}
	return t.b, panel, b.depth * panel
}

// hintStrip lists the memory that multiplyStrip will touch.
func (t *matMulTask) hintStrip(b block, strip int) {
	if b.depth == 0 {
		return
	}
	row, rows := b.strip(strip)
	t.hints.add(&t.A, row, b.k, rows, b.depth)
	if b.depth < t.K {
		sums, stride := t.partialSums(b, strip)
		t.hints.add(&Operand{Buf: Float32Buf(sums), Stride: stride}, 0, 0, rows, b.cols)
	}
	if !t.isLast(b) || t.Epilogue != nil {
		return
	}
	t.hints.add(&Operand{Buf: Float32Buf(t.Out), Stride: t.OutStride}, row, b.col, rows, b.cols)
	if len(t.Addend) > 0 && &t.Addend[0] != &t.Out[0] {
		t.hints.add(&Operand{Buf: Float32Buf(t.Addend), Stride: t.OutStride}, row, b.col, rows, b.cols)
	}
}

// hintB lists one of several parts of a block of B.
func (t *matMulTask) hintB(b block, part, parts int) {
	switch {
	case b.depth == 0 || t.packedB != nil:
	case t.B.Transposed:
		if col, cols := evenPart(b.cols, 1, parts, part); cols > 0 {
			t.hints.add(&t.B, b.k, b.col+col, b.depth, cols)
		}
	default:
		k, depth := evenPart(b.depth, 1, parts, part)
		t.hints.add(&t.B, b.k+k, b.col, depth, b.cols)
	}
}
