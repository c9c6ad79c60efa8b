package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// A slab is a float32 matrix in scratch memory. Its rows are padded to whole cache lines, which may hold anything.
type slab struct {
	data               []float32
	rows, cols, stride int
	transposed         bool // rows and cols still describe the storage; only a product's first operand may be
}

func carveSlab(c *carver, rows, cols int) slab {
	// An odd number of lines spreads a column over all the sets of a cache.
	stride := wholeLines(cols) | 16
	return slab{data: carve[float32](c, rows*stride), rows: rows, cols: cols, stride: stride}
}

// cut returns some of the rows.
func (m slab) cut(first, count int) slab {
	m.data, m.rows = m.data[first*m.stride:][:count*m.stride], count
	return m
}

// corner returns the first rows and columns.
func (m slab) corner(rows, cols int) slab {
	m.data, m.rows, m.cols = m.data[:rows*m.stride], rows, cols
	return m
}

func (m slab) transpose() slab {
	m.transposed = true
	return m
}

func (m slab) row(i int) []float32 { return m.data[i*m.stride:][:m.cols] }

func (m slab) operand() *Operand { return &Operand{Buf: Float32Buf(m.data), Stride: m.stride} }

// slabMath is the arithmetic of one worker on slabs.
type slabMath struct {
	*Set
	hints hintList
	lanes []float32 // a splat
	terms []float32 // of a dot product
}

func (s *Set) carveSlabMath(c *carver, widest int) slabMath {
	return slabMath{s, s.gemm.carveHints(c), carve[float32](c, splatLanes), carve[float32](c, widest)}
}

// prefetch asks for a slab to be fetched under cover of the next products.
func (s *slabMath) prefetch(m slab) { s.hints.add(m.operand(), 0, 0, m.rows, m.cols) }

// read fills dst with the rows of an operand from the first on.
func (s *slabMath) read(dst slab, from *Operand, first int) {
	s.pack.read(dst.data, dst.stride, from, first, 0, dst.rows, dst.cols)
}

// write is the reverse of read.
func (s *slabMath) write(to *Operand, first int, src slab) {
	s.pack.write(to, first, src.rows, src.cols, src.data, src.stride)
}

// flip returns the transpose of src, which it stores in a corner of dst.
func (s *slabMath) flip(dst, src slab) slab {
	transposed := src.operand().transpose()
	dst = dst.corner(src.cols, src.rows)
	s.read(dst, &transposed, 0)
	return dst
}

// multiply sets out to a·b, or with add to out + a·b.
func (s *slabMath) multiply(out, a, b slab, add bool) {
	p := product{
		m: out.rows, n: out.cols, k: b.rows,
		a: a.data, aRow: a.stride, aStep: 1,
		b: b.data, bStep: b.stride, bPanel: s.gemm.panel,
		out: out.data, outStride: out.stride,
	}
	if a.transposed {
		p.aRow, p.aStep = 1, a.stride
	}
	if add {
		p.start, p.startStride = out.data, out.stride
	}
	s.gemm.run(&p, &s.hints)
}

// apply sets dst to an op of a and b, which have its size and stride.
func (s *slabMath) apply(op VectorOp, dst, a, b slab) {
	n := extent(dst.rows, dst.cols, dst.stride)
	s.vectorOps[op].apply(firstByte(dst.data[:n]), firstByte(a.data[:n]), firstByte(b.data[:n]), n)
}

// withFactor sets dst to an op of a, a factor and c.
func (s *slabMath) withFactor(op VectorOp, dst, a []float32, factor float32, c []float32) {
	const secondIsSplat = 1 << 1
	n, splat := len(dst), firstByte(s.lanes)
	s.lanes[0] = factor
	s.splat.apply(splat, splat, splat, splatLanes)
	noPrefetch := uintptr(unsafe.Pointer(splat))
	s.vectorOps[op](firstByte(dst), firstByte(a[:n]), splat, firstByte(c[:n]), n, secondIsSplat, noPrefetch, 0)
}

func (s *slabMath) scale(m slab, factor float32) {
	s.withFactor(OpMul, m.data, m.data, factor, m.data)
}

// scaleRows sets each row of dst to that of src times its factor.
func (s *slabMath) scaleRows(dst, src slab, factors []float32) {
	for i := range dst.rows {
		s.withFactor(OpMul, dst.row(i), src.row(i), factors[i], src.row(i))
	}
}

// dot returns the dot product of two rows.
func (s *slabMath) dot(a, b []float32) float32 {
	products := firstByte(s.terms[:len(a)])
	s.vectorOps[OpMul].apply(products, firstByte(a), firstByte(b[:len(a)]), len(a))
	sum, _ := s.moments[tensor.Float32](products, len(a))
	return float32(sum)
}
