package passes

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// sumByRows makes each sum of squares in two steps: within each row, and then over the rows.
// Data axes split rows and never a row, and a reproducible Placer gathers what is to be summed,
// so a norm gets the same bits however its tensor is sharded, and only a number a row travels.
func sumByRows(f *ir.Func) {
	*f = *ir.Rewrite(f, func(b *ir.Builder, n *ir.Node, args []*ir.Value) []*ir.Value {
		r, _ := n.Attr.(ir.Reduction)
		if n.Op != ir.SumSquares || r.From > 0 || r.To < 2 {
			return b.Copy(n, args)
		}
		rows := b.Emit(ir.SumSquares, ir.Reduction{From: 1, To: r.To, Out: tensor.Float32}, args[0])
		return []*ir.Value{b.Reduce(ir.Sum, rows, 0, 1)}
	})
}
