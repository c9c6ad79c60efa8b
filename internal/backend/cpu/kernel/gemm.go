package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// MatMulArgs describes the product of A, M by K, and B, K by N.
type MatMulArgs struct {
	M, N, K int
	A, B    Operand
	// More holds further products to add. Each element's chain of multiply-adds runs on through them in order.
	More []Term
	// Out receives the product, with OutStride elements from one row to the next.
	Out       []float32
	OutStride int
	// Addend, if not nil, is added to the finished product. It has Out's stride and may be Out.
	Addend []float32
	// Epilogue, if set, receives each part of the product once, in place of Out and Addend.
	// It may change the tile's data but must not keep it.
	Epilogue func(worker int, t Tile)
	// Touched lists the M by N matrices that Epilogue reads or writes, so that their parts are fetched in time.
	Touched []Operand

	paired int // how many terms, from the first on, are multiplied in pairs
	// Only the pieces of a routed product have these: the picks of each term, and the rows of Touched.
	picks       []picks
	touchedRows []int32
}

// Tile is a finished block of a product, still in the cache.
// Data[i*Stride+j] is the product's element (Row+i, Col+j).
type Tile struct {
	Row, Col, Rows, Cols, Stride int
	Data                         []float32
}

const (
	// stripRows is how many rows of A are packed, multiplied and handed on at a time.
	// It is a whole number of register tiles and of vectors.
	stripRows = 48
	// fewRows is a height at which reading B costs about as much as the arithmetic.
	fewRows = 3 * tileRows
	// maxSharedFloats bounds an operand that is packed once for all the tasks.
	maxSharedFloats = 2 << 20
	// sharedReaders is how many tasks must read the same part of an operand before it is packed
	// once for them all. With fewer, each does better to pack straight into its own cache.
	sharedReaders = 4
	// depthUnit divides every k at which a term is cut, so that packing starts at a whole vector.
	depthUnit = 16
	// thinDepth is how much k further terms may add without adding a block.
	thinDepth = 32
)

// MatMulScratch returns the scratch bytes that MatMul needs. It depends only on M, N and each term's K.
func (s *Set) MatMulScratch(args *MatMulArgs, threads int) int {
	// Whatever the sizes, a smaller product may be a narrow one, or have few rows.
	flipped := MatMulArgs{M: min(args.N, s.gemm.lanes), N: args.M, K: args.K}
	narrow := s.flippedTilesSize(args.M, threads) + s.plannedScratch(&flipped, threads)
	return max(s.plannedScratch(args, threads), narrow, threads*s.rowWorkerBytes(args))
}

func (s *Set) plannedScratch(args *MatMulArgs, threads int) int {
	var c carver
	m := matMul{Set: s, MatMulArgs: *args, allK: args.totalK(), threads: threads}
	m.carveShared(&c)
	return c.used + threads*m.workerBytes
}

// MatMul multiplies two matrices. Each element is a single chain of float32 multiply-adds
// over k, so its bits depend on neither M, threads, blocks nor vector width. (At level Plain they
// are fused only where Go fuses them, which by default is not on amd64.)
func (s *Set) MatMul(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	if args.M == 0 || args.N == 0 {
		return
	}
	if args.Epilogue == nil && args.Addend != nil {
		requireLen("MatMul's addend", len(args.Addend), extent(args.M, args.N, args.OutStride))
	}
	for term := range args.segments(0, args.totalK()) {
		if term.a.Format != 0 {
			panic("kernel: MatMul's A is quantized")
		}
	}
	if s.hasFewRows(args) && !s.isNarrow(args) {
		s.multiplyFewRows(p, scratch, args)
		return
	}
	requireLen("MatMul's scratch", len(scratch), s.MatMulScratch(args, p.Threads()))
	if s.isNarrow(args) {
		s.multiplyFlipped(p, scratch, args)
	} else {
		s.multiply(p, scratch, args)
	}
}

func (s *Set) multiply(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	m := s.planMatMul(args, p.Threads())
	c := carver{memory: scratch}
	sharedA, sharedB := m.carveShared(&c)
	m.workers = scratch[c.used:]
	if m.colParts >= sharedReaders && m.M*m.strideOfA(m.allK) <= len(sharedA) && m.needsPackingOfA() {
		m.shareA(p, sharedA)
	}
	if m.rowParts >= sharedReaders && m.allK > 0 && m.allK*roundUp(m.N, s.gemm.panel) <= len(sharedB) {
		m.shareB(p, sharedB)
	}
	p.Run(m.tasks, m.work)
}

// matMul is one call's plan. A task is a rectangle of the product, at most one block of B wide,
// which it sums over all of K: so there is no barrier between blocks, and no shared sum.
type matMul struct {
	*Set
	MatMulArgs
	allK, pairedK      int // of all the terms, and of the paired ones
	threads            int
	rowParts, colParts int
	tasks              int       // rowParts for each part of the columns, and for some parts more
	tapered            bool      // the parts of the rows shrink from first to last
	depth              int       // of the deepest block of B
	packedA            []float32 // all of A in rows, if it is shared
	keptA              []float32 // where to pack all of A, for the pieces beside this one to read
	packedB            []float32 // all of B in panels, if it is shared
	workers            []byte
	workerBytes        int
}

// matMulSpace is a worker's own memory.
type matMulSpace struct {
	a, b  []float32 // a strip of A, and a block of B, which is decoded in the former
	sums  []float32 // the task's product, while it cannot live in Out
	hints hintList
	// gathered holds picked rows on their way to being packed.
	gathered []byte
}

func (m *matMul) spaceOf(worker int) matMulSpace {
	return m.carveSpace(&carver{memory: m.workers[worker*m.workerBytes:]})
}

// carveShared sizes the workers' memory, and returns the room for operands that they share.
func (m *matMul) carveShared(c *carver) (a, b []float32) {
	var worker carver
	m.carveSpace(&worker)
	m.workerBytes = worker.used
	if m.threads == 1 {
		return nil, nil
	}
	a = carve[float32](c, min(m.M*m.strideOfA(m.allK), maxSharedFloats))
	b = carve[float32](c, min(m.allK*roundUp(m.N, m.gemm.panel), maxSharedFloats))
	return a, b
}

func (m *matMul) carveSpace(c *carver) matMulSpace {
	depth := min(m.allK, m.gemm.depth+roundUp(m.spareDepth(), depthUnit))
	width := min(roundUp(m.N, m.gemm.panel), m.gemm.width)
	return matMulSpace{
		a:     carve[float32](c, max(min(m.M, stripRows)*m.strideOfA(depth), decodedRows*m.gemm.panel)),
		b:     carve[float32](c, depth*width),
		sums:  carve[float32](c, min(m.M, m.maxRows())*paddedStride(width)),
		hints: m.gemm.carveHints(c),
	}
}

// paddedStride returns a stride for rows of n floats that is an odd number of cache lines,
// so that the rows spread over all the sets of a cache.
func paddedStride(n int) int { return roundUp(n, 16) | 16 }

// strideOfA returns the stride of packed rows of A. Packing pads each term to whole vectors,
// and a later one may start anywhere.
func (m *matMul) strideOfA(depth int) int {
	if len(m.More) > 0 {
		depth += depthUnit - 1
	}
	return paddedStride(depth)
}

// spareDepth returns how much deeper than usual a block may be.
func (m *matMul) spareDepth() int { return min(m.allK-m.depthOf(1), thinDepth) }

// needsPackingOfA reports whether any term's A cannot be read in place.
func (m *matMul) needsPackingOfA() bool {
	for s := range m.segments(0, m.allK) {
		if !s.a.isFloat32Rows() {
			return true
		}
	}
	return false
}

// shareA packs all of A, which the tasks then read in place. The terms take turns,
// because each overwrites the padding of the one before.
func (m *matMul) shareA(p *pool.Pool, packed []float32) {
	m.packedA = packed
	for s := range m.segments(0, m.allK) {
		stride, pieces := m.strideOfA(m.allK), arith.CeilDiv(s.depth, m.depth)
		p.Run(pieces*arith.CeilDiv(m.M, stripRows), func(_, task int) {
			row, k := task/pieces*stripRows, task%pieces*m.depth
			m.packA(packed[row*stride:], stride, s.part(k, m.depth), row, min(stripRows, m.M-row))
		})
	}
}

// shareB packs all of B in one parallel pass.
func (m *matMul) shareB(p *pool.Pool, packed []float32) {
	m.packedB = packed
	panel, pieces := m.gemm.panel, arith.CeilDiv(m.allK, m.depth)
	p.Run(pieces*arith.CeilDiv(m.N, panel), func(worker, task int) {
		k, col := task%pieces*m.depth, task/pieces*panel
		first, end := m.cutBefore(k), m.cutBefore(k+m.depth)
		for s := range m.segments(first, end-first) {
			m.packB(packed[col*m.allK+first*panel:], m.spaceOf(worker).a, s, col, min(panel, m.N-col))
		}
	})
}
