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
	side := max(args.Terms[0].Height, args.Width) // a narrow product is flipped
	sizes := MatMulArgs{M: side, N: side, K: args.Tokens * args.Slots}
	r := &routedOuter{Set: s, RoutedArgs: args, groups: carveGroups(c, args), bounds: s.pieceBounds(&sizes, threads)}
	r.order = carve[int32](c, args.Experts)
	var worker carver
	r.carveTask(&worker)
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

// outerTask is a worker's state while it computes a rectangle.
type outerTask struct {
	*routedOuter
	pieceRunner
	kept []float32   // a packed A
	tile scratchRows // a part of a narrow product, turned back
}

func (r *routedOuter) carveTask(c *carver) *outerTask {
	const mostKept = 512 << 10
	t := &outerTask{routedOuter: r}
	t.task.matMulSpace = r.bounds.carvePieceSpace(c)
	t.tile = scratchRows{carve[float32](c, r.flippedTile(r.bounds.M)), r.flippedTile(r.bounds.M)}
	if r.Width > r.gemm.width {
		t.kept = carve[float32](c, min(r.Terms[0].Height*paddedStride(r.bounds.K), mostKept))
	}
	return t
}

func (r *routedOuter) work(worker, task int) {
	t := r.carveTask(&carver{memory: r.workers[worker*r.workerBytes:]})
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
			t.multiply(expert, term, b)
			done = b.row + b.rows
		}
	}
	t.finish()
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
func (t *outerTask) multiply(expert int, term *RoutedTerm, b block) {
	from, to := t.of(expert)
	parts := arith.CeilDiv(b.rows, t.bounds.maxRows())
	for part := range parts {
		row, rows := evenPart(b.rows, tileRows, parts, part)
		at := (expert*term.Height + b.row + row) * t.Width
		args := &MatMulArgs{
			M: rows, N: t.Width, K: to - from, A: term.A.Operand, B: term.B.Operand,
			Out: t.Out.Float32s()[at:], OutStride: t.Width,
			picks: []picks{{t.rows(term.A.PerToken, from, to), t.rows(term.B.PerToken, from, to)}},
		}
		args.A.Buf = args.A.From(b.row + row - term.FirstRow)
		if t.Addend != nil {
			args.Addend = t.Addend[at:]
		}
		if t.isNarrow(args) {
			flipped := t.flip(args, t.tile)
			flipped.picks = []picks{{args.picks[0].b, args.picks[0].a}}
			t.multiplyColumns(flipped, 0, rows)
		} else {
			t.multiplyColumns(args, b.col, b.cols)
		}
	}
}

// multiplyColumns cuts some columns of a product into pieces. Gathering and transposing A is costly, so if there is room,
// the first piece keeps it for the others.
func (t *outerTask) multiplyColumns(args *MatMulArgs, first, count int) {
	parts := arith.CeilDiv(count, t.gemm.width)
	for part := range parts {
		col, cols := evenPart(count, t.gemm.panel, parts, part)
		p := t.spare()
		p.matMul, p.block = matMul{MatMulArgs: *args}, block{rows: args.M, col: first + col, cols: cols}
		switch {
		case parts == 1 || args.M*paddedStride(args.K) > len(t.kept):
		case part == 0:
			p.keptA = t.kept
		default:
			p.packedA = t.kept
		}
		t.submit(t.Set)
	}
}
