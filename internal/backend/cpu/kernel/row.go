package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// A product of one row uses each weight once, so it takes as long as reading them does, and packing would only add
// to that. These routines read the weights where they lie, in the order in which they are stored.

// A rowFunc adds a product of x to sums. Weights holds stored rows, stride elements apart.
type rowFunc func(sums, x []float32, weights []byte, stride int)

// rowRoutines has routines for each type of storage. A level that has none leaves the work to MatMul.
type rowRoutines struct {
	// dot adds the dot product of x and row i to sums[i].
	dot [formatF16 + 1]rowFunc
	// combine adds x[i] times row i to sums.
	combine [formatF16 + 1]rowFunc
}

const (
	// maxRowColumns is the most columns in a task, whose sums stay in the first-level cache.
	maxRowColumns = 2048
	// Weights that must first be rounded or decoded pass through a block of this size, in that cache too.
	rowBlockRows, rowBlockWidth = 16, 256
)

// rowSpace is a worker's own memory.
type rowSpace struct{ sums, block []float32 }

func carveRowSpace(c *carver, columns int) rowSpace {
	return rowSpace{carve[float32](c, min(columns, maxRowColumns)), carve[float32](c, rowBlockRows*rowBlockWidth)}
}

// RowProductScratch returns the scratch bytes that RowProduct needs.
func (s *Set) RowProductScratch(args *MatMulArgs, threads int) int {
	if s.row.dot[formatF32] == nil {
		return s.MatMulScratch(args, threads)
	}
	var c carver
	carve[float32](&c, args.totalK()+depthUnit)
	for range threads {
		carveRowSpace(&c, args.N)
	}
	return c.used
}

// RowProduct is MatMul for an M of 1. Its sums go in another order, which depends on the level but not on threads.
func (s *Set) RowProduct(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	if s.row.dot[formatF32] == nil || args.M != 1 || args.N == 0 {
		s.MatMul(p, scratch, args)
		return
	}
	shared, depth := carver{memory: scratch}, args.totalK()
	x := carve[float32](&shared, depth+depthUnit)
	for term := range args.segments(0, depth) {
		s.pack.read(x[term.offset:], 0, term.a, 0, 0, 1, term.depth)
	}
	var sizer carver
	carveRowSpace(&sizer, args.N)
	tasks := rowTasks(args, p.Threads())
	p.Run(tasks, func(worker, task int) {
		space := carveRowSpace(&carver{memory: scratch[shared.used+worker*sizer.used:]}, args.N)
		col, cols := evenPart(args.N, rowBlockRows, tasks, task)
		sums := space.sums[:cols]
		clear(sums)
		for term := range args.segments(0, depth) {
			s.addRowProduct(sums, x[term.offset:][:term.depth], term.b, col, space.block)
		}
		s.deliver(worker, Tile{Col: col, Rows: 1, Cols: cols, Stride: cols, Data: sums}, args)
	})
}

// rowTasks gives every thread the same number of tasks, and as few as will do: memory is fastest in long runs.
func rowTasks(args *MatMulArgs, threads int) int {
	const worthwhile = 16 << 10 // weights in a task
	tasks := arith.CeilDiv(args.N, maxRowColumns)
	return min(max(tasks, min(roundUp(tasks, threads), args.N*args.totalK()/worthwhile)), arith.CeilDiv(args.N, rowBlockRows))
}

// addRowProduct adds to sums the product of x and the columns of b from col on.
func (s *Set) addRowProduct(sums, x []float32, b *Operand, col int, block []float32) {
	routines := &s.row.combine
	if b.Transposed {
		routines = &s.row.dot
	}
	if b.Format == 0 && b.format() <= formatF16 {
		routines[b.format()](sums, x, b.span(0, col, len(x), len(sums)).Data, b.Stride)
		return
	}
	stored := *b
	stored.Transposed = false
	firstRow, firstCol := b.stored(0, col)
	rows, cols := b.stored(len(x), len(sums))
	for i := 0; i < rows; i += rowBlockRows {
		for j := 0; j < cols; j += rowBlockWidth {
			height, width := min(rowBlockRows, rows-i), min(rowBlockWidth, cols-j)
			s.pack.read(block, rowBlockWidth, &stored, firstRow+i, firstCol+j, height, width)
			k, n := b.stored(i, j)
			depth, count := b.stored(height, width)
			routines[formatF32](sums[n:n+count], x[k:k+depth], view[byte](block), rowBlockWidth)
		}
	}
}
