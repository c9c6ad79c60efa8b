package kernel

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// routedProduct is one call's plan. A task has some columns, at most a block of B wide, and some of the slots.
type routedProduct struct {
	*Set
	*RoutedArgs
	groups
	bounds             *matMul
	sums               []float32 // if Summed: Out itself, unless that is rounded
	workers            []byte
	workerBytes        int
	rowParts, colParts int
}

func (s *Set) carveRoutedProduct(c *carver, args *RoutedArgs, threads int) *routedProduct {
	sizes := MatMulArgs{M: args.Tokens * args.Slots, N: args.Width, K: args.Terms[0].K}
	for _, term := range args.Terms[1:] {
		sizes.More = append(sizes.More, Term{K: term.K})
	}
	r := &routedProduct{Set: s, RoutedArgs: args, groups: carveGroups(c, args), bounds: s.pieceBounds(&sizes, threads)}
	if args.Summed && args.Out.DType != tensor.Float32 {
		r.sums = carve[float32](c, args.Tokens*args.Width)
	} else if args.Summed {
		r.sums = args.Out.Float32s()
	}
	var worker carver
	r.carveTask(&worker)
	r.workerBytes = worker.used
	return r
}

// RoutedProductScratch returns the scratch bytes that RoutedProduct needs.
func (s *Set) RoutedProductScratch(args *RoutedArgs, threads int) int {
	var c carver
	r := s.carveRoutedProduct(&c, args, threads)
	return c.used + threads*r.workerBytes
}

// RoutedProduct multiplies each slot's row of A by its expert's matrix in B. Each product has the bits that MatMul would give
// it, and Summed ones are added to the addend in the order of the experts. A slot without an expert gives zeros.
func (s *Set) RoutedProduct(p *pool.Pool, scratch []byte, args *RoutedArgs) {
	if args.Tokens == 0 || args.Width == 0 {
		return
	}
	c := carver{memory: scratch}
	r := s.carveRoutedProduct(&c, args, p.Threads())
	r.workers = scratch[c.used:]
	requireLen("RoutedProduct's scratch", len(r.workers), p.Threads()*r.workerBytes)
	r.sort(args)
	if args.Summed {
		r.splitSums(p.Threads())
	} else {
		r.splitSlots(p.Threads())
		r.fillUnrouted(p)
	}
	p.Run(r.rowParts*r.colParts, r.work)
}

// routed returns the number of slots that have an expert.
func (r *routedProduct) routed() int { return int(r.starts[r.Experts]) }

// splitSlots plans tasks over runs of the sorted slots, enough for the threads to finish together.
func (r *routedProduct) splitSlots(threads int) {
	const tasksPerThread = 12
	r.colParts, r.rowParts = arith.CeilDiv(r.Width, r.gemm.width), 1
	if threads == 1 {
		return
	}
	// Two tasks that share an expert each pack its weights, which repays only a fair number of rows.
	worthwhile := max(min(r.routed(), r.Experts), r.routed()/stripRows, 1)
	r.rowParts = min(worthwhile, arith.CeilDiv(tasksPerThread*threads, r.colParts))
	r.colParts = max(r.colParts, min(arith.CeilDiv(r.Width, r.gemm.panel), arith.CeilDiv(threads, r.rowParts)))
}

// splitSums plans tasks over runs of tokens. No other task adds to those sums, so each passes through all the experts, and
// they are about equal. It takes the split that ends soonest, given that each task packs its own operands.
func (r *routedProduct) splitSums(threads int) {
	const packingOfA, packingOfB = 16, 24 // as costly as that many more columns, and rows
	panels, least := arith.CeilDiv(r.Width, r.gemm.panel), math.MaxInt
	perExpert := r.routed() / max(1, r.Experts)
	for colParts := arith.CeilDiv(r.Width, r.gemm.width); colParts <= panels; colParts++ {
		for turns := arith.CeilDiv(colParts, threads); turns <= arith.CeilDiv(colParts, threads)+1; turns++ {
			rowParts := min(r.Tokens, turns*threads/colParts)
			cols := arith.CeilDiv(panels, colParts) * r.gemm.panel
			if time := turns * (perExpert/rowParts + packingOfB) * (cols + packingOfA); time < least {
				r.rowParts, r.colParts, least = rowParts, colParts, time
			}
		}
	}
}

// cut returns where a run of the sorted slots starts. It divides only an expert that is longer than a run.
func (r *routedProduct) cut(part int) int {
	at := r.routed() * part / r.rowParts
	next, isStart := slices.BinarySearch(r.starts, int32(at))
	if isStart {
		return at
	}
	switch from, to := r.of(next - 1); {
	case to-from > r.routed()/r.rowParts:
		return at
	case at-from < to-at:
		return from
	default:
		return to
	}
}

func (r *routedProduct) fillUnrouted(p *pool.Pool) {
	slots := r.slots[r.routed():]
	splitRows(p, len(slots), r.Width, func(_, first, end int) {
		for _, slot := range slots[first:end] {
			at := int(slot) * r.Width
			if row := r.Out.Slice(at, at+r.Width); r.Addend == nil {
				clear(row.Data)
			} else {
				startFrom(row.Float32s(), r.Addend, at)
			}
		}
	})
}

// routedTask is a worker's state while it computes some columns.
type routedTask struct {
	*routedProduct
	pieceRunner
	col, cols int
	few       rowSpace // for experts with few rows
}

func (r *routedProduct) carveTask(c *carver) *routedTask {
	t := &routedTask{routedProduct: r}
	t.task.matMulSpace = r.bounds.carvePieceSpace(c)
	t.few = r.carveRowSpace(c, &r.bounds.MatMulArgs)
	return t
}

func (r *routedProduct) work(worker, task int) {
	t, part := r.carveTask(&carver{memory: r.workers[worker*r.workerBytes:]}), task/r.colParts
	t.col, t.cols = evenPart(r.Width, r.gemm.panel, r.colParts, task%r.colParts)
	if r.Summed {
		t.sumTokens(evenPart(r.Tokens, 1, r.rowParts, part))
		return
	}
	first, end := r.cut(part), r.cut(part+1)
	for expert := range r.Experts {
		from, to := r.of(expert)
		t.multiply(expert, max(from, first), min(to, end))
	}
	t.finish()
}

func (t *routedTask) sumTokens(first, count int) {
	for token := first; token < first+count; token++ {
		at := token*t.Width + t.col
		startFrom(t.sums[at:at+t.cols], t.Addend, at)
	}
	for expert := range t.Experts {
		from, to := t.of(expert)
		before, _ := slices.BinarySearch(t.tokens[from:to], int32(first))
		within, _ := slices.BinarySearch(t.tokens[from:to], int32(first+count))
		t.multiply(expert, from+before, from+within)
	}
	t.finish()
	for token := first; token < first+count; token++ {
		at := token*t.Width + t.col
		t.storeRow(t.Out, at, t.sums[at:at+t.cols])
	}
}

// multiply computes a part of the sorted slots, which have one expert.
func (t *routedTask) multiply(expert, from, to int) {
	parts := arith.CeilDiv(max(0, to-from), t.bounds.maxRows())
	for part := range parts {
		first, count := evenPart(to-from, tileRows, parts, part)
		p := t.spare()
		t.describe(&p.MatMulArgs, expert, from+first, from+first+count)
		if t.hasFewRows(&p.MatMulArgs) {
			t.finish() // Sums are added in the order of the experts.
			var few rowProduct
			few.plan(t.Set, &p.MatMulArgs)
			p.Epilogue(0, few.multiplyCols(&t.few, t.col, t.cols))
			continue
		}
		p.block = block{rows: count, col: t.col, cols: t.cols}
		t.submit(t.Set)
	}
}

func (t *RoutedTerm) matrixOf(expert int) Operand { return t.B.fromRow(expert*t.Height + t.FirstRow) }

// describe fills in the product of a part of the sorted slots. It reuses the slices of args.
func (t *routedTask) describe(args *MatMulArgs, expert, from, to int) {
	args.M, args.N, args.More, args.picks = to-from, t.Width, args.More[:0], args.picks[:0]
	for i := range t.Terms {
		term := &t.Terms[i]
		args.picks = append(args.picks, picks{a: t.rows(term.A.PerToken, from, to)})
		if a, b := term.A.Operand, term.matrixOf(expert); i == 0 {
			args.K, args.A, args.B = term.K, a, b
		} else {
			args.More = append(args.More, Term{term.K, a, b})
		}
	}
	out, rows := Operand{Buf: t.Out, Stride: t.Width}, t.rows(t.Summed, from, to)
	if t.Summed {
		out.Buf = Float32Buf(t.sums)
	}
	args.Touched, args.touchedRows = append(args.Touched[:0], out), rows
	args.Epilogue = func(_ int, tile Tile) {
		for i, row := range rows[tile.Row:][:tile.Rows] {
			t.deliverRow(row, tile.Data[i*tile.Stride:][:tile.Cols])
		}
	}
}

// deliverRow sends the task's columns of a finished product to a row of the result.
func (t *routedTask) deliverRow(row int32, product []float32) {
	at := int(row)*t.Width + t.col
	switch {
	case t.Summed:
		t.addRows(t.sums[at:at+t.cols], t.sums[at:], product)
	case t.Addend != nil:
		t.addRows(t.Out.Float32s()[at:at+t.cols], t.Addend[at:], product)
	default:
		t.storeRow(t.Out, at, product)
	}
}
