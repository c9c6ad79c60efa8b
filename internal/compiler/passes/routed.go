package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// joinRouted returns the one routed op that gives a sum of two of a kind, or nil. So the sections of the experts send their
// gradients back together, and fill one gradient of the weights between them.
func joinRouted(sum *ir.Node) *ir.Node {
	first, second := sum.Args[0].Node, sum.Args[1].Node
	a, isRouted := first.Attr.(ir.Routing)
	b, _ := second.Attr.(ir.Routing)
	if !isRouted || first.IDs() != second.IDs() || !sameExperts(a, b) {
		return nil
	}
	if first.Op == ir.RoutedOuter && !precedes(a, b) {
		if !precedes(b, a) {
			return nil
		}
		first, second, a, b = second, first, b, a
	}
	a.Terms = slices.Concat(a.Terms, b.Terms)
	return ir.NewNode(sum.Origin, first.Op, a, slices.Concat(first.Args[:len(first.Args)-1], second.Args[1:])...)
}

func sameExperts(a, b ir.Routing) bool {
	if a.Window == nil || b.Window == nil {
		return a.Experts == b.Experts && a.Window == b.Window
	}
	return a.Experts == b.Experts && slices.Equal(a.Window.Axes, b.Window.Axes)
}

// precedes reports whether all of a's rows of an expert come before b's.
func precedes(a, b ir.Routing) bool { return a.Terms[len(a.Terms)-1].Rows.End <= b.Terms[0].Rows.Start }

// roundRouted returns the routed product that gives a cast of one, or nil. It has no epilogue that could do the rounding.
func roundRouted(cast *ir.Node) *ir.Node {
	product := cast.Args[0].Node
	if product.Op != ir.RoutedProduct {
		return nil
	}
	attr := product.Attr.(ir.Routing)
	attr.Out = cast.Results[0].DType
	return ir.NewNode(product.Origin, product.Op, attr, product.Args...)
}

// keepExperts returns a RoutedOuter's result for only the experts that have selected rows, and where those rows are in it.
func (w *narrower) keepExperts(n *ir.Node, s ir.Selection) (*ir.Value, ir.Selection) {
	r := n.Attr.(ir.Routing)
	height, kept := r.Terms[0].Height, 0
	places, spans := make([]int32, r.Experts), make([]ir.Span, 0, len(s.Spans)) // places count from 1
	for _, span := range s.Spans {
		if span.Len() == 0 {
			continue
		}
		first := span.Start / height
		for expert := first; expert*height < span.End; expert++ {
			if places[expert] == 0 {
				kept++
				places[expert] = int32(kept)
			}
		}
		start := int(places[first]-1)*height + span.Start%height
		spans = append(spans, ir.Span{Start: start, End: start + span.Len()})
	}
	if kept == 0 || kept == r.Experts {
		return n.Results[0], s
	}
	ids := n.IDs()
	perToken := func(row []int32) *ir.Value {
		constant := w.emit(n, ir.Constant, tensor.FromInt32s(row, len(row))).Results[0]
		return w.emit(n, ir.Broadcast, ir.Insertion{Dims: ids.Shape[:1]}, constant).Results[0]
	}
	// An id that names no expert picks 0, as does that of an expert which is left out.
	place := w.emit(n, ir.Pick, nil, perToken(places), ids).Results[0]
	ids = w.emit(n, ir.Sub, nil, place, perToken(slices.Repeat([]int32{1}, ids.Shape[1].Size))).Results[0]
	r.Experts, s.Spans = kept, spans
	return w.emit(n, n.Op, r, nil, n.Args[1], n.Args[2], nil, ids).Results[0], s
}
