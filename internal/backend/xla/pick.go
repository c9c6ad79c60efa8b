package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// topK sorts by integers that fall as the scores rise, so that NaNs and zeros of either sign have the CPU's order.
func (*lowering) topK(n *ir.Node, args []hlo.Value) hlo.Value {
	const infinity = 0x7f800000
	bits := args[0].To(hlo.F32).As(hlo.I32)
	size := bits.And(math.MaxInt32)
	rank := size.Where(bits.Less(0), size.Apply("negate")).Where(size.Less(infinity+1), math.MinInt32)
	_, ids := rank.Sorted()
	return ids.Slice(1, 0, n.Attr.(int))
}

func (l *lowering) pick(_ *ir.Node, args []hlo.Value) hlo.Value {
	x, ids := args[0], args[1]
	rows, width := x.Dims[0], x.Dims[1]
	at := l.Iota(rows).Mul(width).Spread(ids.Dims, 0).Add(ids)
	return x.Reshape(rows*width).Take(0, at).Where(ids.Within(0, width), 0)
}

// unpick is a sum and not a scatter, whose order a GPU would not keep.
func (l *lowering) unpick(n *ir.Node, args []hlo.Value) hlo.Value {
	picked, ids, width := args[0].To(hlo.F32), args[1], n.Attr.(ir.Dim).Size
	dims := []int{ids.Dims[0], ids.Dims[1], width}
	return picked.Spread(dims, 0, 1).Where(ids.Spread(dims, 0, 1).Equal(l.Iota(width).Spread(dims, 2)), 0).Sum(1)
}
