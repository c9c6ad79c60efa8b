package kernel

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// routedOuter is one call's plan. A task is a rectangle of one expert's matrix.
type routedOuter struct {
	*Set
	*RoutedArgs
	groups
	bounds             *matMul
	order              []int32 // the experts, from the busiest down, so that the short tasks come last
	workers            []byte
	workerBytes        int
	rowParts, colParts int
}

func (s *Set) carveRoutedOuter(c *carver, args *RoutedArgs, threads int) *routedOuter {
	sizes := MatMulArgs{M: args.Terms[0].Height, N: args.Width, K: args.Tokens * args.Slots}
	r := &routedOuter{Set: s, RoutedArgs: args, groups: carveGroups(c, args), bounds: s.pieceBounds(&sizes, threads)}
	r.order = carve[int32](c, args.Experts)
	var worker carver
	r.bounds.carvePieceSpace(&worker)
	r.workerBytes = worker.used
	return r
}

// RoutedOuterScratch returns the scratch bytes that RoutedOuter needs.
func (s *Set) RoutedOuterScratch(args *RoutedArgs, threads int) int {
	var c carver
	r := s.carveRoutedOuter(&c, args, threads)
	return c.used + threads*r.workerBytes
}

// RoutedOuter gives each expert a float32 matrix. A term's rows of it are the product of A, which is transposed, and B, over
// the expert's slots in their order. The terms' rows ascend, and all other rows are zeros.
func (s *Set) RoutedOuter(p *pool.Pool, scratch []byte, args *RoutedArgs) {
	if args.Width == 0 || args.Experts == 0 {
		return
	}
	c := carver{memory: scratch}
	r := s.carveRoutedOuter(&c, args, p.Threads())
	r.workers = scratch[c.used:]
	requireLen("RoutedOuter's scratch", len(r.workers), p.Threads()*r.workerBytes)
	r.sort(args)
	for i := range r.order {
		r.order[i] = int32(i)
	}
	slices.SortFunc(r.order, func(a, b int32) int { return cmp.Compare(r.load(b), r.load(a)) })
	r.split(p.Threads())
	p.Run(args.Experts*r.rowParts*r.colParts, r.work)
}

func (r *routedOuter) load(expert int32) int { return int(r.starts[expert+1] - r.starts[expert]) }

// split cuts the matrices until even the busiest expert's tasks are a small part of a thread's work.
func (r *routedOuter) split(threads int) {
	const tasksPerThread = 4
	parts := 1
	if routed := int(r.starts[r.Experts]); threads > 1 && routed > 0 {
		parts = arith.CeilDiv(tasksPerThread*threads*r.load(r.order[0]), routed)
	}
	r.colParts = min(parts, arith.CeilDiv(r.Width, r.gemm.width))
	r.rowParts = min(arith.CeilDiv(parts, r.colParts), arith.CeilDiv(r.Terms[0].Height, stripRows))
}

func (r *routedOuter) work(worker, task int) {
	var runner pieceRunner
	runner.task.matMulSpace = r.bounds.carvePieceSpace(&carver{memory: r.workers[worker*r.workerBytes:]})
	expert, height := int(r.order[task/r.colParts/r.rowParts]), r.Terms[0].Height
	var b block
	b.row, b.rows = evenPart(height, stripRows, r.rowParts, task/r.colParts%r.rowParts)
	b.col, b.cols = evenPart(r.Width, r.gemm.panel, r.colParts, task%r.colParts)
	done, end := b.row, b.row+b.rows
	for i := range r.Terms {
		term := &r.Terms[i]
		b.row = max(done, term.FirstRow)
		b.rows = min(end, term.FirstRow+term.Rows) - b.row
		if b.rows > 0 && r.load(int32(expert)) > 0 {
			r.fill(expert*height+done, expert*height+b.row, b)
			r.multiply(&runner, expert, term, b)
			done = b.row + b.rows
		}
	}
	runner.finish()
	r.fill(expert*height+done, expert*height+end, b)
}

// fill sets a block's columns in rows that no product reaches.
func (r *routedOuter) fill(firstRow, endRow int, b block) {
	out := r.Out.Float32s()
	for row := firstRow; row < endRow; row++ {
		at := row*r.Width + b.col
		startFrom(out[at:at+b.cols], r.Addend, at)
	}
}

// multiply computes a rectangle of an expert's matrix, which lies within one term's rows.
func (r *routedOuter) multiply(runner *pieceRunner, expert int, term *RoutedTerm, b block) {
	from, to := r.of(expert)
	at := (expert*term.Height + term.FirstRow) * r.Width
	args := MatMulArgs{
		M: term.Rows, N: r.Width, K: to - from, A: term.A.Operand, B: term.B.Operand, Out: r.Out.Float32s()[at:], OutStride: r.Width,
		picks: []picks{{r.rows(term.A.PerToken, from, to), r.rows(term.B.PerToken, from, to)}},
	}
	if r.Addend != nil {
		args.Addend = r.Addend[at:]
	}
	rowParts, colParts := arith.CeilDiv(b.rows, r.bounds.maxRows()), arith.CeilDiv(b.cols, r.gemm.width)
	for part := range rowParts * colParts {
		row, rows := evenPart(b.rows, tileRows, rowParts, part/colParts)
		col, cols := evenPart(b.cols, r.gemm.panel, colParts, part%colParts)
		p := runner.spare()
		p.MatMulArgs, p.block = args, block{row: b.row - term.FirstRow + row, rows: rows, col: b.col + col, cols: cols}
		runner.submit(r.Set)
	}
}
