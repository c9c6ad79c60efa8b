package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// divide places an op that begins or ends work that ranks divide by hand. In between, values are varying along the
// division's axes, so every op runs on each rank as it is written, and nothing moves.
func (pl *placing) divide(n *ir.Node, d ir.Division) form {
	axes := pl.axesOf(n, d)
	switch n.Op {
	case ir.Own:
		want := pl.replicated().with(axes, mesh.Shard(0))
		return form{pl.get(n.Args[0], want, false), pl.varyingLike(n).with(axes, varying)}
	case ir.Disown:
		return pl.disown(n, d, axes)
	case ir.Dispatch:
		return form{pl.dispatch(n, d, axes), pl.varyingLike(n).with(axes, varying)}
	}
	return pl.combine(n, d, axes)
}

// axesOf returns the indices of a division's axes in the mesh, in ascending order. It leaves out those of one rank.
func (pl *placing) axesOf(n *ir.Node, d ir.Division) (indices []int) {
	for _, axis := range d.Axes {
		if axis.Size == 1 {
			continue
		}
		i := slices.Index(pl.axes, axis)
		if i < 0 {
			panic(n.Errorf("it needs the axis %+v, which the mesh lacks", axis))
		}
		indices = append(indices, i)
	}
	slices.Sort(indices)
	return indices
}

// with returns a copy of l that has one placement along some axes.
func (l layout) with(axes []int, placement mesh.Placement) layout {
	l = slices.Clone(l)
	for _, axis := range axes {
		l[axis] = placement
	}
	return l
}

// varyingLike returns the layout of n's result if its argument is whole on every rank, and nothing moves.
func (pl *placing) varyingLike(n *ir.Node) layout {
	l := pl.replicated()
	for i, axis := range pl.axes {
		if pl.varies(n.Args, i) || axis.Data && axis.Size > 1 && n.Results[0].Batch {
			l[i] = varying
		}
	}
	return l
}

// varies reports whether each rank along an axis has its own version of any of the values.
func (pl *placing) varies(values []*ir.Value, axis int) bool {
	return slices.ContainsFunc(values, func(v *ir.Value) bool { return v != nil && pl.layoutOfValue(v)[axis] == varying })
}

// disown moves nothing. Along the other data axes, the share is a term of a sum over batches.
func (pl *placing) disown(n *ir.Node, d ir.Division, axes []int) form {
	want, result := pl.replicated(), pl.varyingLike(n)
	for i, axis := range pl.axes {
		switch {
		case axis.Size == 1 || slices.Contains(axes, i):
		case pl.layoutOfValue(n.Args[0])[i] == mesh.Partial:
			want[i], result[i] = mesh.Partial, mesh.Partial
		case axis.Data && (d.SpansBatches() || n.Args[0].Batch):
			result[i] = mesh.Partial
		}
	}
	return form{pl.get(n.Args[0], want, false), result.with(axes, mesh.Shard(0))}
}

// dispatch gathers the batches along the division's data axes. Along the others, every rank has the rows already.
func (pl *placing) dispatch(n *ir.Node, d ir.Division, axes []int) *ir.Value {
	x := pl.get(n.Args[0], pl.replicated(), false)
	if d.SpansBatches() {
		x = pl.resize(x, ir.Fixed(d.Tokens.Size))
	}
	for _, i := range axes {
		if axis := pl.axes[i]; axis.Data {
			shape := x.Shape.Splice(0, 1, ir.Fixed(x.Shape[0].Size*axis.Size))
			x = pl.b.Emit(ir.AllGather, ir.Exchange{Axis: i, Count: axis.Size, Split: ir.Whole, Join: 0, Shape: shape}, x)
		}
	}
	return x
}

// combine sends each batch's rows home along the data axes. Along the others it leaves a partial sum, which can join
// further terms before it is added up.
func (pl *placing) combine(n *ir.Node, d ir.Division, axes []int) form {
	y, result := pl.get(n.Args[0], pl.replicated(), false), pl.varyingLike(n)
	for _, i := range slices.Backward(axes) {
		axis := pl.axes[i]
		if !axis.Data {
			result[i] = mesh.Partial
			continue
		}
		shape := y.Shape.Splice(0, 1, ir.Fixed(y.Shape[0].Size/axis.Size))
		y = pl.b.Emit(ir.AllReduce, ir.Exchange{Axis: i, Count: axis.Size, Split: 0, Join: ir.Whole, Shape: shape}, y, nil)
	}
	return form{pl.resize(y, d.Tokens), result}
}

func (pl *placing) resize(x *ir.Value, rows ir.Dim) *ir.Value {
	if x.Shape[0] == rows {
		return x
	}
	return pl.b.Emit(ir.Resize, rows, x)
}

// dispatchOf returns the division that dispatched some ids, which may have been renumbered since. It is zero if none did.
func dispatchOf(ids *ir.Value) ir.Division {
	n := ids.Node
	for n.Op.Is(ir.Elementwise) {
		n = n.Args[0].Node
	}
	d, _ := n.Attr.(ir.Division)
	return d
}

// requireCombined refuses a result on which ranks that share a batch disagree.
func (pl *placing) requireCombined(n *ir.Node) {
	for i, axis := range pl.axes {
		if !axis.Data && pl.varies(n.Args, i) {
			panic(n.Errorf("the ranks along %s each have their own value; pass it through Combine, "+
				"and what it is computed from through Dispatch or Own", axis.Name))
		}
	}
}
