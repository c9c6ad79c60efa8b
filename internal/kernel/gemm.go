package kernel

import "github.com/shoal/shoal/internal/pool"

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
	// Whatever the sizes, a smaller product may be a narrow one.
	flipped := MatMulArgs{M: min(args.N, s.gemm.lanes), N: args.M, K: args.K}
	return max(s.plannedScratch(args, threads), s.flippedTilesSize(args.M, threads)+s.plannedScratch(&flipped, threads))
}

func (s *Set) plannedScratch(args *MatMulArgs, threads int) int {
	var c carver
	m := matMul{Set: s, MatMulArgs: *args, allK: args.totalK(), threads: threads}
	m.carveShared(&c)
	return c.used + threads*m.workerBytes
}

// MatMul multiplies two matrices. Each element is a single chain of float32 multiply-adds
// over k, so its bits depend on neither threads, blocks nor vector width. (At level Plain they
// are fused only where Go fuses them, which by default is not on amd64.)
func (s *Set) MatMul(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	if args.M == 0 || args.N == 0 {
		return
	}
	requireLen("MatMul's scratch", len(scratch), s.MatMulScratch(args, p.Threads()))
	if args.Epilogue == nil && args.Addend != nil {
		requireLen("MatMul's addend", len(args.Addend), extent(args.M, args.N, args.OutStride))
	}
	for term := range args.segments(0, args.totalK()) {
		if term.a.Format != 0 {
			panic("kernel: MatMul's A is quantized")
		}
	}
	if s.isNarrow(args) {
		s.multiplyFlipped(p, scratch, args)
	} else {
		s.multiply(p, scratch, args)
	}
}

func (s *Set) multiply(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	m := &matMul{Set: s, MatMulArgs: *args, threads: p.Threads()}
	m.paired = s.pairs.pairable(args)
	m.allK, m.pairedK = m.totalK(), m.depthOf(m.paired)
	c := carver{memory: scratch}
	sharedA, sharedB := m.carveShared(&c)
	m.workers = scratch[c.used:]
	m.split()
	m.tapered = m.canTaper()
	if m.colParts >= sharedReaders && m.M*m.strideOfA(m.allK) <= len(sharedA) && m.needsPackingOfA() {
		m.shareA(p, sharedA)
	}
	if m.rowParts >= sharedReaders && m.allK > 0 && m.allK*roundUp(m.N, s.gemm.panel) <= len(sharedB) {
		m.shareB(p, sharedB)
	}
	p.Run(m.rowParts*m.colParts, m.work)
}

// matMul is one call's plan. A task is a rectangle of the product, at most one block of B wide,
// which it sums over all of K: so there is no barrier between blocks, and no shared sum.
type matMul struct {
	*Set
	MatMulArgs
	allK, pairedK      int // of all the terms, and of the paired ones
	threads            int
	rowParts, colParts int
	tapered            bool      // the parts of the rows shrink from first to last
	depth              int       // of the deepest block of B
	packedA            []float32 // all of A in rows, if it is shared
	packedB            []float32 // all of B in panels, if it is shared
	workers            []byte
	workerBytes        int
}

// matMulSpace is a worker's own memory.
type matMulSpace struct {
	a, b  []float32 // a strip of A, and a block of B, which is decoded in the former
	sums  []float32 // the task's product, while it cannot live in Out
	hints hintList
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

// maxRows returns the height of the tallest task. It falls as threads grow, to bound the scratch.
func (m *matMul) maxRows() int {
	const minStrips, maxStrips, threadsAtMax = 4, 22, 12
	return max(minStrips, maxStrips/ceilDiv(m.threads, threadsAtMax)) * stripRows
}

// split chooses the tasks: as large as the caches allow, because each packs its own operands,
// and then cut across their longer side until the threads can finish together.
func (m *matMul) split() {
	const plentyPerThread, minRows, thinRows, smallTask = 12, 2 * tileRows, 64, 128 * 128
	tasksPerThread := 3
	// With few rows, or small tasks that must each pack their own B, the time goes into reading B.
	if m.M <= thinRows || m.M*m.N < smallTask*m.threads && m.allK*m.N > maxSharedFloats {
		tasksPerThread = 1
	}
	panels := ceilDiv(m.N, m.gemm.panel)
	m.rowParts, m.colParts = ceilDiv(m.M, m.maxRows()), ceilDiv(m.N, m.gemm.width)
	blocks := max(1, ceilDiv(m.allK-m.spareDepth(), m.gemm.depth))
	m.depth = roundUp(ceilDiv(m.allK, blocks), depthUnit)
	// Below about 5 microseconds of work, a task is not worth handing to another thread.
	worthwhile := max(m.M, fewRows) * m.N * (m.allK + 16) >> 19
	for m.threads > 1 {
		tasks, rows, cols := m.rowParts*m.colParts, m.M/m.rowParts, m.N/m.colParts
		turns := roundUp(tasks, m.threads) // even tasks leave at most a twentieth of these empty
		even := turns >= tasksPerThread*m.threads && 20*tasks >= 19*turns
		canCutRows := rows >= 2*minRows
		canCutCols := m.colParts < panels && (m.Epilogue == nil || tasks < m.threads || m.M <= fewRows)
		switch {
		case even || tasks >= min(plentyPerThread*m.threads, worthwhile):
			return
		case canCutRows && (rows >= cols || !canCutCols || m.Epilogue != nil):
			m.rowParts++
		case canCutCols:
			m.colParts++
		default:
			return
		}
	}
}

// canTaper reports whether the tasks should run from tall to short. Cores seldom keep the same pace, so with a few equal
// tasks each, one would wait for much of another's last. With fewer still, the tallest would be too long.
func (m *matMul) canTaper() bool {
	const minRows = 4 * tileRows
	perThread := m.rowParts * m.colParts / m.threads
	_, tallest := taperedPart(m.M, tileRows, m.rowParts, 0)
	return m.threads > 1 && (perThread == 3 || perThread == 4) &&
		tallest <= m.maxRows() && m.M >= minRows*m.rowParts*m.rowParts
}

// block is a task's rectangle of the product, and a range of k.
type block struct{ row, rows, col, cols, k, depth int }

// firstBlock returns where a task begins. Past the last task, it has no rows.
func (m *matMul) firstBlock(task int) block {
	if task >= m.rowParts*m.colParts {
		return block{}
	}
	b := block{depth: m.cutBefore(m.depth)}
	colPart := task / m.rowParts
	b.row, b.rows = evenPart(m.M, tileRows, m.rowParts, task%m.rowParts)
	if m.tapered {
		colPart = task % m.colParts
		b.row, b.rows = taperedPart(m.M, tileRows, m.rowParts, task/m.colParts)
	}
	b.col, b.cols = evenPart(m.N, m.gemm.panel, m.colParts, colPart)
	return b
}

// cutBefore returns the last place, up to k, where a block may end.
func (m *matMul) cutBefore(k int) int {
	if k >= m.allK {
		return m.allK
	}
	return k - m.firstSegment(k, 1).k%depthUnit
}

// evenPart cuts n into nearly equal parts, at multiples of unit, and returns one of them.
func evenPart(n, unit, parts, index int) (first, count int) {
	units := ceilDiv(n, unit)
	first = units * index / parts * unit
	return first, min(units*(index+1)/parts*unit, n) - first
}

// taperedPart is evenPart for parts whose sizes go as ... 5, 3, 1.
func taperedPart(n, unit, parts, index int) (first, count int) {
	units := ceilDiv(n, unit)
	start := func(i int) int { return min(n, (units-units*(parts-i)*(parts-i)/(parts*parts))*unit) }
	return start(index), start(index+1) - start(index)
}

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
		stride, pieces := m.strideOfA(m.allK), ceilDiv(s.depth, m.depth)
		p.Run(pieces*ceilDiv(m.M, stripRows), func(_, task int) {
			row, k := task/pieces*stripRows, task%pieces*m.depth
			m.packA(packed[row*stride:], stride, s.part(k, m.depth), row, min(stripRows, m.M-row))
		})
	}
}

// shareB packs all of B in one parallel pass.
func (m *matMul) shareB(p *pool.Pool, packed []float32) {
	m.packedB = packed
	panel, pieces := m.gemm.panel, ceilDiv(m.allK, m.depth)
	p.Run(pieces*ceilDiv(m.N, panel), func(worker, task int) {
		k, col := task%pieces*m.depth, task/pieces*panel
		first, end := m.cutBefore(k), m.cutBefore(k+m.depth)
		for s := range m.segments(first, end-first) {
			m.packB(packed[col*m.allK+first*panel:], m.spaceOf(worker).a, s, col, min(panel, m.N-col))
		}
	})
}
