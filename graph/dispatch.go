package graph

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// Own returns this rank's share of the rows of x, which the ranks along some axes of the mesh divide equally. It moves
// nothing if x is sharded by rows along them.
//
// Own, Dispatch and Combine are for work that no layout describes, such as that of experts. What is computed from the
// first two differs from rank to rank and stays there, until Combine adds it up. With no axes, all three do nothing.
func Own(x Value, axes ...mesh.Axis) Value { return divide(ir.Own, x, Dim{}, axes) }

// Dispatch hands the rows of x [tokens ...] to every rank along the axes. If any is a data axis, the result has the rows of
// each batch in turn, padded with zeros to the bound of tokens.
func Dispatch(x Value, axes ...mesh.Axis) Value { return divide(ir.Dispatch, x, x.Dim(0), axes) }

// Combine adds up the values y of the ranks along the axes, whose rows match those that Dispatch gave. Each batch gets its
// own rows of the sum, [tokens ...].
func Combine(y Value, tokens Dim, axes ...mesh.Axis) Value {
	return divide(ir.Combine, y, tokens, axes)
}

func divide(op ir.Op, x Value, tokens Dim, axes []mesh.Axis) Value {
	if len(axes) == 0 {
		return x
	}
	return apply(op.String(), op, ir.Division{Axes: slices.Clone(axes), Tokens: tokens.unwrap()}, x)
}
