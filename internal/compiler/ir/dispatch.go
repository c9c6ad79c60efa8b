package ir

import (
	"slices"

	"github.com/shoal/shoal/mesh"
)

// Division names the ranks that divide some work between them.
type Division struct {
	Axes []mesh.Axis
	// Tokens is the first dimension of one batch, for Dispatch and Combine.
	Tokens Dim
}

// Ranks returns how many ranks divide the work.
func (d Division) Ranks() int {
	ranks := 1
	for _, axis := range d.Axes {
		ranks *= axis.Size
	}
	return ranks
}

// RanksPerBatch returns how many of those ranks have the same batch.
func (d Division) RanksPerBatch() int {
	return Division{Axes: slices.DeleteFunc(slices.Clone(d.Axes), func(axis mesh.Axis) bool { return axis.Data })}.Ranks()
}

// SpansBatches reports whether the ranks have different batches.
func (d Division) SpansBatches() bool {
	return slices.ContainsFunc(d.Axes, func(axis mesh.Axis) bool { return axis.Data })
}

// pooled returns the first dimension of a dispatched value. No rank knows the lengths of other batches, so each batch
// takes the room of the longest that there could be.
func (d Division) pooled() Dim {
	rows := d.Tokens
	for _, axis := range d.Axes {
		if axis.Data {
			rows = Fixed(rows.Size * axis.Size)
		}
	}
	return rows
}

// variesByBatch reports whether n's result differs along a data axis even if its argument does not.
func (n *Node) variesByBatch() bool {
	d, divides := n.Attr.(Division)
	return divides && d.SpansBatches()
}

// dualIs is the gradient rule of an op that another undoes.
func dualIs(op Op) gradientRule {
	return func(p *pullback) []*Value { return []*Value{p.Emit(op, p.node.Attr, p.dy(0))} }
}

// division checks what all ops with a Division need, and returns it with the first dimension of the argument.
func (n *Node) division() (Division, Dim) {
	d := n.Attr.(Division)
	n.requireDim(n.Args[0], 0)
	for i, axis := range d.Axes {
		n.require(axis.Size > 0, "the axis %s has no ranks", axis.Name)
		isSame := func(other mesh.Axis) bool { return other.Name == axis.Name }
		n.require(!slices.ContainsFunc(d.Axes[:i], isSame), "the axis %s is named twice", axis.Name)
	}
	return d, n.Args[0].Shape[0]
}

func withRows(x *Value, rows Dim) []Type { return one(x.DType, x.Shape.Splice(0, 1, rows)) }

func inferOwn(n *Node) []Type {
	d, rows := n.division()
	n.require(!n.Args[0].Batch, "a value that depends on the batch cannot be shared out")
	n.require(rows.Extent == nil && rows.Size%d.Ranks() == 0, "%d ranks cannot have equal shares of %v rows", d.Ranks(), rows)
	return withRows(n.Args[0], Fixed(rows.Size/d.Ranks()))
}

func inferDisown(n *Node) []Type {
	d, rows := n.division()
	return withRows(n.Args[0], Fixed(rows.Size*d.Ranks()))
}

func inferDispatch(n *Node) []Type {
	d, rows := n.division()
	n.require(rows == d.Tokens, "the value has %v rows, not %v", rows, d.Tokens)
	return withRows(n.Args[0], d.pooled())
}

func inferCombine(n *Node) []Type {
	d, rows := n.division()
	n.require(rows == d.pooled(), "the value has %v rows, but Dispatch gives %v", rows, d.pooled())
	return withRows(n.Args[0], d.Tokens)
}

func inferResize(n *Node) []Type {
	n.requireDim(n.Args[0], 0)
	return withRows(n.Args[0], n.Attr.(Dim))
}
