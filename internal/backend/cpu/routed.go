package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func routedArgs(c *call) *kernel.RoutedArgs {
	r, ids, out := c.Attr.(ir.Routing), &c.args[len(c.args)-1], &c.results[0]
	args := &kernel.RoutedArgs{
		IDs: ids.Int32s(), Tokens: ids.shape[0], Slots: ids.shape[1], Experts: r.Experts,
		Out: out.Buf, Addend: c.args[0].Float32s(), Width: out.shape[len(out.shape)-1],
		Summed: r.Sum,
	}
	if c.machine != nil {
		first, _ := c.window(r.Window, 0)
		args.First = first / r.Terms[0].Height
	}
	for i, t := range r.Terms {
		a, b, scales := &c.args[3*i+1], &c.args[3*i+2], &c.args[3*i+3]
		term := kernel.RoutedTerm{
			A: kernel.RoutedOperand{Operand: operand(a, 0, c.Op == ir.RoutedOuter, t.A), PerToken: len(a.shape) == 2},
			B: kernel.RoutedOperand{Operand: operand(b, 0, t.TransposeB, t.B), PerToken: len(b.shape) == 2},
			K: a.shape[len(a.shape)-1], Height: t.Height, FirstRow: t.Rows.Start, Rows: t.Rows.Len(),
		}
		if t.Format != 0 {
			term.B.Format, term.B.Scales, term.B.Stride = t.Format, scales.Float32s(), t.Columns
		}
		args.Terms = append(args.Terms, term)
	}
	return args
}
