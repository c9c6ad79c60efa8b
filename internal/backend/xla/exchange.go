package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func (l *lowering) groups(axis int) (groups hlo.Groups) {
	for rank := range l.grid.Size() {
		if l.grid.Coordinate(rank, axis) != 0 {
			continue
		}
		var group []int
		for i := range l.grid.Axes()[axis].Size {
			group = append(group, l.grid.Peer(rank, axis, i))
		}
		groups = append(groups, group)
	}
	return groups
}

func (l *lowering) exchange(n *ir.Node, args []hlo.Value) hlo.Value {
	x, e := args[0], n.Attr.(ir.Exchange)
	groups := l.groups(e.Axis)
	if n.Op == ir.Lead {
		return x.Where(l.coordinate(e.Axis).Equal(0), 0)
	}
	if e.Split != ir.Whole {
		x = l.spaceOut(x, e.Split, n.Args[0].Shape[e.Split], e.Count)
	}
	switch {
	case n.Op == ir.Chunk:
		size := x.Dims[e.Split] / e.Count
		return x.Block(e.Split, l.coordinate(e.Axis).Mul(size), size)
	case n.Op == ir.AllReduce:
		if e.Count > 2 { // two terms are rounded once in any type
			x = x.To(hlo.F32)
		}
		if e.Split == ir.Whole {
			return x.AllReduce(groups)
		}
		return x.ReduceScatter(groups, e.Split)
	case e.Split == ir.Whole:
		x = x.AllGather(groups, e.Join)
	default:
		x = x.AllToAll(groups, e.Split, e.Join)
	}
	return l.closeUp(x, e.Join, e.Shape[e.Join], e.Count)
}

// hasGaps reports whether the ranks' parts of a dimension may all be shorter than their padded size. That takes an uneven
// part of a variable that is split again.
func hasGaps(whole ir.Dim) bool { return whole.Extent != nil && !followsInput(whole) }

// spaceOut lays a dimension out as count padded parts.
func (l *lowering) spaceOut(x hlo.Value, dim int, whole ir.Dim, count int) hlo.Value {
	size := arith.CeilDiv(x.Dims[dim], count)
	if !hasGaps(whole) {
		return x.Fit(dim, size*count)
	}
	at := l.Iota(size * count)
	return x.Take(dim, at.Div(size).Mul(share(l.length(whole), count)).Add(at.Apply("remainder", size)))
}

// closeUp undoes spaceOut.
func (l *lowering) closeUp(x hlo.Value, dim int, whole ir.Dim, count int) hlo.Value {
	if !hasGaps(whole) {
		return x.Fit(dim, l.size(whole))
	}
	at, each := l.Iota(l.size(whole)), share(l.length(whole), count).Max(1)
	return x.Take(dim, at.Div(each).Mul(x.Dims[dim]/count).Add(at.Apply("remainder", each)))
}
