package cpu

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// operand describes matrix number index of a stack of them in v, read as the type as.
func operand(v *view, index int, transposed bool, as tensor.DType) kernel.Operand {
	last := len(v.shape) - 1
	o := kernel.Operand{Buf: v.From(index * v.shape[last-1:].Len()), Stride: v.shape[last], Transposed: transposed}
	if v.DType.Size() != 2 && as != tensor.Float32 {
		o.Round = as
	}
	return o
}

// viewOf returns the argument that a member of c's node takes.
func (c *call) viewOf(v *ir.Value) *view { return &c.args[slices.Index(c.Args, v)] }

// matMulArgs describes product number index of a stack, but not where it goes.
func matMulArgs(c *call, index int) *kernel.MatMulArgs {
	n, out := productOf(c.Node), c.results[0].shape
	rows, columns := out[len(out)-2], out[len(out)-1]
	terms := make([]kernel.Term, len(n.Attr.(ir.Products).Terms))
	for i, t := range n.Attr.(ir.Products).Terms {
		aValue, bValue, scales := n.Term(i)
		a, term := c.viewOf(aValue), &terms[i]
		term.K = a.shape[len(a.shape)-1]
		if t.TransposeA {
			term.K = a.shape[len(a.shape)-2]
		}
		term.A, term.B = operand(a, index, t.TransposeA, t.A), operand(c.viewOf(bValue), index, t.TransposeB, t.B)
		if scales != nil {
			term.B.Format, term.B.Scales, term.B.Stride = t.Format, c.viewOf(scales).Float32s(), columns
			if t.TransposeB {
				term.B.Stride = term.K
			}
		}
	}
	return &kernel.MatMulArgs{
		M: rows, N: columns, OutStride: columns, K: terms[0].K, A: terms[0].A, B: terms[0].B, More: terms[1:],
	}
}

// isOneRow reports whether a GEMM is a row times stored weights in every run. A dynamic dimension that happens to be 1
// does not count, or a token's bits would depend on how many others share its micro-batch.
func isOneRow(product *ir.Node) bool {
	p := product.Attr.(ir.Products)
	transposes := slices.ContainsFunc(p.Terms, func(term ir.Term) bool { return term.TransposeA })
	return !transposes && p.Result.Rank() == 2 && p.Result.Shape[0] == ir.Fixed(1)
}

func matMulScratch(c *call) int {
	if isOneRow(productOf(c.Node)) {
		return c.kernels.RowProductScratch(matMulArgs(c, 0), c.threads)
	}
	return c.kernels.MatMulScratch(matMulArgs(c, 0), c.threads)
}

func runMatMul(c *call) error {
	out := &c.results[0]
	for i := range out.shape[:len(out.shape)-2].Len() {
		args := matMulArgs(c, i)
		if l := c.loop; l != nil {
			l.args.Width, args.Touched = args.N, l.matrices(i*args.M*args.N)
			args.Epilogue = func(worker int, t kernel.Tile) {
				l.Run(c.machine.loopScratch(worker), &l.args, kernel.Block{
					Row: i*args.M + t.Row, Col: t.Col, Rows: t.Rows, Cols: t.Cols, Tile: t.Data, TileStride: t.Stride,
				})
			}
		} else {
			args.Out = out.From(i * args.M * args.N).Float32s()
			if c.Args[0] != nil {
				args.Addend = c.args[0].From(i * args.M * args.N).Float32s()
			}
		}
		if isOneRow(productOf(c.Node)) {
			c.kernels.RowProduct(c.pool, c.scratch, args)
		} else {
			c.kernels.MatMul(c.pool, c.scratch, args)
		}
	}
	return nil
}
