package cpu

import (
	"slices"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/kernel"
	"github.com/shoal/shoal/tensor"
)

// operand describes the matrices in the last two dimensions of v, read as the type as.
func operand(v *view, transposed bool, as tensor.DType) kernel.Operand {
	o := kernel.Operand{Buf: v.Buf, Stride: v.shape[len(v.shape)-1], Transposed: transposed}
	if v.DType == tensor.Float32 && as != tensor.Float32 {
		o.Round = as
	}
	return o
}

// matMulArgs describes the first matrix product of a stack, but not where it goes.
func matMulArgs(c *call) *kernel.MatMulArgs {
	n := productOf(c.Node)
	product := n.Attr.(ir.Product)
	a, b := &c.args[slices.Index(c.Args, n.Args[0])], &c.args[slices.Index(c.Args, n.Args[1])]
	out, last := c.results[0].shape, len(a.shape)-1
	k := a.shape[last]
	if product.TransposeA {
		k = a.shape[last-1]
	}
	return &kernel.MatMulArgs{
		M: out[last-1], N: out[last], K: k, OutStride: out[last],
		A: operand(a, product.TransposeA, product.As), B: operand(b, product.TransposeB, product.As),
	}
}

func matMulScratch(c *call) int { return c.kernels.MatMulScratch(matMulArgs(c), c.threads) }

func runMatMul(c *call) error {
	args, out := matMulArgs(c), &c.results[0]
	a, b := args.A.Buf, args.B.Buf
	for i := range out.shape[:len(out.shape)-2].Len() {
		args.A.Buf, args.B.Buf = a.From(i*args.M*args.K), b.From(i*args.K*args.N)
		if l := c.loop; l != nil {
			l.args.Width = args.N
			args.Epilogue = func(worker int, t kernel.Tile) {
				l.Run(c.machine.loopScratch(worker), &l.args, kernel.Block{
					Row: i*args.M + t.Row, Col: t.Col, Rows: t.Rows, Cols: t.Cols, Tile: t.Data, TileStride: t.Stride,
				})
			}
		} else if args.Out = out.From(i * args.M * args.N).Float32s(); c.Args[2] != nil {
			args.Addend = c.args[2].From(i * args.M * args.N).Float32s()
		}
		c.kernels.MatMul(c.pool, c.scratch, args)
	}
	return nil
}
