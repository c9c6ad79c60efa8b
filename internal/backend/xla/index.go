package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// takeWithin is Take for a replica that has only its window of a dimension. What lies elsewhere reads as zeros.
func (l *lowering) takeWithin(x hlo.Value, dim int, w *ir.Window, local ir.Dim, indices hlo.Value) hlo.Value {
	if w == nil {
		return x.Take(dim, indices)
	}
	first, length := l.window(w, local)
	indices = indices.Sub(first)
	taken := x.Take(dim, indices)
	return taken.Where(indices.Within(0, length).Spread(taken.Dims, hlo.Run(dim, dim+len(indices.Dims))...), 0)
}

func (l *lowering) gather(n *ir.Node, args []hlo.Value) hlo.Value {
	w, rows := n.Attr.(ir.Lookup).Window, n.Args[0].Shape[0]
	l.verifyRange(n, "index", 1, args[1], wholeOf(w, rows))
	return l.takeWithin(args[0], 0, w, rows, args[1])
}

func (l *lowering) scatter(n *ir.Node, args []hlo.Value) hlo.Value {
	rows, indices, addend := args[0], args[1], args[2]
	w, shape := n.Attr.(ir.Lookup).Window, n.Results[0].Shape
	l.verifyRange(n, "index", 1, indices, wholeOf(w, shape[0]))
	first, _ := l.window(w, shape[0]) // a row of the next window can land only in padding
	indices = l.masked(indices.Sub(first), n.Args[1].Shape, nowhere, hlo.Run(0, len(indices.Dims))...)
	rows = rows.To(hlo.F32)
	if l.hasCopies(n, w) {
		indices, rows = sumRepeats(indices, rows)
	}
	if !addend.Exists() {
		addend = l.Full(hlo.Type{Element: hlo.F32, Dims: l.sizes(shape)}, 0)
	}
	return addend.AddRows(indices, rows)
}

// hasCopies reports whether several replicas may compute the same part of a node's result, which nothing then reconciles.
func (l *lowering) hasCopies(n *ir.Node, w *ir.Window) bool {
	for i, axis := range l.grid.Axes() {
		differs := axis.Data && n.Results[0].Batch || w != nil && slices.Contains(w.Axes, i)
		if axis.Size > 1 && !differs {
			return true
		}
	}
	return false
}

// nowhere is an index for which AddRows drops the row.
const nowhere = -1

// sumRepeats adds up the rows of each index in a fixed order, and leaves the index only once. A GPU would add them as its
// threads happened to run, and copies of a weight would drift apart.
func sumRepeats(indices, rows hlo.Value) (distinct, sums hlo.Value) {
	count := tensor.Shape(indices.Dims).Len()
	if count < 2 {
		return indices, rows
	}
	sorted, from := indices.Reshape(count).Sorted()
	sums = rows.Reshape(append([]int{count}, rows.Dims[len(indices.Dims):]...)...).Take(0, from)
	for distance := 1; distance < count; distance *= 2 { // what is shifted in is zeros, which add nothing
		repeats := sorted.Equal(sorted.Shift(distance)).Spread(sums.Dims, 0)
		sums = sums.Add(sums.Shift(distance).Where(repeats, 0))
	}
	following := sorted.Add(1).Shift(-1).Sub(1) // nowhere, after the last
	return sorted.Where(sorted.Equal(following).Apply("not"), nowhere), sums
}

func (l *lowering) slice(n *ir.Node, args []hlo.Value) hlo.Value {
	x, s := args[0], n.Attr.(ir.Selection)
	var parts []hlo.Value
	for _, span := range s.Spans {
		if s.Window == nil {
			parts = append(parts, x.Slice(s.Dim, span.Start, span.End))
		} else {
			parts = append(parts, l.Iota(span.End-span.Start).Add(span.Start))
		}
	}
	if s.Window == nil {
		return hlo.Concat(s.Dim, parts...)
	}
	return l.takeWithin(x, s.Dim, s.Window, n.Args[0].Shape[s.Dim], hlo.Concat(0, parts...))
}

func (l *lowering) overlay(n *ir.Node, args []hlo.Value) hlo.Value {
	x, part := args[0], args[1]
	s, stacked := n.Attr.(ir.Selection), 0
	first, _ := l.window(s.Window, n.Args[0].Shape[s.Dim])
	logical := l.Iota(x.Dims[s.Dim]).Add(first)
	from := l.Full(logical.Type, -1) // the index in part that each of x's takes, if any
	for _, span := range s.Spans {
		from = logical.Add(stacked-span.Start).Where(logical.Within(span.Start, span.End), from)
		stacked += span.End - span.Start
	}
	return part.Take(s.Dim, from).Where(from.AtLeast(0).Spread(x.Dims, s.Dim), x)
}
