package kernel

import (
	"sync"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// A product of few rows uses each weight only a few times, so packing the weights would cost about as much as all the
// rest. It reads them where they lie, once, and fetches each band of them under cover of the arithmetic on the one
// before. Each element is still MatMul's chain of multiply-adds, so a row has the same bits among any number of others.

const (
	maxSpreadRows  = 64
	maxCombineRows = 16
	// A task packs at most this many words of x at a time and has at most this many sums, so that both stay in the
	// second-level cache.
	rowFloats = maxSpreadRows * 768
	// maxRowDepth bounds a band, which must wait in that cache too.
	maxRowDepth = 2048
	// Weights that must be converted pass through a block of this size, in the first-level cache.
	stagedFloats = 7 << 10
	// A band has at least this many weights, to repay the calls.
	bandWeights = 8 << 10
	// combineDepth is the stored rows in a band that run across k.
	combineDepth = 8
)

// rowProduct is one call's plan. A task has some of the columns, and all the rows.
type rowProduct struct {
	*Set
	*MatMulArgs
	pairedTerms int
	spreads     bool
	// The rows are taken in passes, and padded to height.
	passRows, height int
	tasks            int
	workers          []byte
	workerBytes      int
	job              func(worker, task int) // work, bound once
}

// rowProducts spares decoding an allocation for each of its hundreds of small products.
var rowProducts = sync.Pool{New: func() any {
	r := new(rowProduct)
	r.job = r.work
	return r
}}

// hasFewRows reports whether a product is better computed without packing B.
func (s *Set) hasFewRows(args *MatMulArgs) bool {
	// A transposed A makes a gradient of weights, whose B is no weights.
	return s.row.fetch != nil && !args.A.Transposed &&
		(args.M <= maxCombineRows || args.M <= maxSpreadRows && args.storesAlongK())
}

// storesAlongK reports whether the stored rows of every B run along k.
func (a *MatMulArgs) storesAlongK() bool {
	for i := range a.More {
		if !a.More[i].B.Transposed {
			return false
		}
	}
	return a.B.Transposed
}

// rowSpace is a worker's own memory.
type rowSpace struct {
	x, sums []float32
	turned  []float32 // rows of x before they are transposed, or transposed sums
	staged  []float32
	hints   hintList
}

func (s *Set) carveRowSpace(c *carver, args *MatMulArgs) rowSpace {
	// Padding adds less than this to a row of x or of the sums.
	const padding = 4 * depthUnit
	height, depth := roundUp(min(args.M, maxSpreadRows), depthUnit), args.K
	for i := range args.More {
		depth = max(depth, args.More[i].K)
	}
	floats := func(n int) int { return min(height*n, rowFloats) + height*padding }
	return rowSpace{
		x:      carve[float32](c, floats(depth)),
		sums:   carve[float32](c, floats(args.N)),
		turned: carve[float32](c, floats(max(depth, args.N))),
		staged: carve[float32](c, stagedFloats),
		hints:  s.gemm.carveHints(c),
	}
}

func (s *Set) rowWorkerBytes(args *MatMulArgs) int {
	var c carver
	s.carveRowSpace(&c, args)
	return c.used
}

func (r *rowProduct) plan(s *Set, args *MatMulArgs) {
	lanes := s.gemm.lanes
	r.Set, r.MatMulArgs, r.pairedTerms = s, args, s.pairs.pairable(args)
	r.spreads = args.M > lanes/2 && args.storesAlongK()
	if r.spreads {
		r.passRows, r.height = 2*lanes, roundUp(args.M, lanes)
		return
	}
	r.passRows = 1
	for r.passRows < min(args.M, lanes/2) {
		r.passRows *= 2
	}
	r.height = roundUp(args.M, r.passRows)
}

// colUnit returns the columns at whose multiples a task may start.
func (r *rowProduct) colUnit() int {
	if r.spreads {
		return r.gemm.spreadCols()
	}
	return dotCols
}

// maxCols returns the width of the widest task.
func (r *rowProduct) maxCols() int { return rowFloats / max(r.height, 8) / r.colUnit() * r.colUnit() }

// split gives every thread the same number of tasks, and as few as will do: each packs x, and starts on cold memory.
func (r *rowProduct) split(threads int) int {
	const worthwhile = 16 << 10 // weights in a task
	tasks := arith.CeilDiv(r.N, r.maxCols())
	wanted := min(roundUp(tasks, threads), r.N*r.totalK()*arith.CeilDiv(r.M, 8)/worthwhile)
	return min(max(tasks, wanted), arith.CeilDiv(r.N, r.colUnit()))
}

func (s *Set) multiplyFewRows(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	r := rowProducts.Get().(*rowProduct)
	r.plan(s, args)
	r.tasks, r.workers, r.workerBytes = r.split(p.Threads()), scratch, s.rowWorkerBytes(args)
	requireLen("MatMul's scratch", len(scratch), p.Threads()*r.workerBytes)
	p.Run(r.tasks, r.job)
	*r = rowProduct{job: r.job}
	rowProducts.Put(r)
}

func (r *rowProduct) work(worker, task int) {
	space := r.carveRowSpace(&carver{memory: r.workers[worker*r.workerBytes:]}, r.MatMulArgs)
	col, cols := evenPart(r.N, r.colUnit(), r.tasks, task)
	r.deliver(worker, r.multiplyCols(&space, col, cols), r.MatMulArgs)
}

// multiplyCols returns at most maxCols columns of the product.
func (r *rowProduct) multiplyCols(space *rowSpace, col, cols int) Tile {
	t := rowTask{rowProduct: r, rowSpace: space, col: col, cols: cols, sumStride: r.height}
	lines := roundUp(cols, r.colUnit())
	if !r.spreads {
		lines, t.sumStride = r.height, paddedStride(roundUp(cols, 2*r.gemm.lanes))
	}
	clear(t.sums[:lines*t.sumStride])
	t.addTerm(0, r.K, &r.A, &r.B)
	for i := range r.More {
		term := &r.More[i]
		t.addTerm(1+i, term.K, &term.A, &term.B)
	}
	if !r.spreads {
		return Tile{Col: col, Rows: r.M, Cols: cols, Stride: t.sumStride, Data: t.sums}
	}
	tile := Tile{Col: col, Rows: r.M, Cols: cols, Stride: paddedStride(cols), Data: t.turned}
	sums := Operand{Buf: Float32Buf(t.sums), Stride: t.sumStride, Transposed: true}
	r.pack.read(tile.Data, tile.Stride, &sums, 0, 0, r.M, cols)
	return tile
}
