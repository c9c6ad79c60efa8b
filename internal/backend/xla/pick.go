package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// rankOf returns integers that rise with some floats. As on the CPU, zeros of either sign tie and NaNs are the greatest.
func rankOf(x hlo.Value) hlo.Value {
	const infinity = 0x7f800000
	bits := x.To(hlo.F32).As(hlo.I32)
	size := bits.And(math.MaxInt32)
	return size.Apply("negate").Where(bits.Less(0), size).Where(size.Less(infinity+1), math.MaxInt32)
}

func (*lowering) topK(n *ir.Node, args []hlo.Value) hlo.Value {
	_, ids := rankOf(args[0]).Apply("negate").Sorted()
	return ids.Slice(1, 0, n.Attr.(int))
}

func (*lowering) pick(_ *ir.Node, args []hlo.Value) hlo.Value {
	x, ids := args[0], args[1]
	return x.TakeEach(ids).Where(ids.Within(0, x.Dims[1]), 0)
}

// unpick is a sum and not a scatter, whose order a GPU would not keep.
func (l *lowering) unpick(n *ir.Node, args []hlo.Value) hlo.Value {
	picked, ids, width := args[0].To(hlo.F32), args[1], n.Attr.(ir.Dim).Size
	dims := []int{ids.Dims[0], ids.Dims[1], width}
	return picked.Spread(dims, 0, 1).Where(ids.Spread(dims, 0, 1).Equal(l.Iota(width).Spread(dims, 2)), 0).Sum(1)
}
