package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// narrow pushes a Slice into the ops that compute its argument, when nothing else wants the
// rest. So the gradient of a partly frozen tensor is only ever computed for the rows that train.
func narrow(f *ir.Func) {
	if !slices.ContainsFunc(f.Nodes, func(n *ir.Node) bool { return n.Op == ir.Slice }) {
		return
	}
	w, renamed := narrower{users: f.Users(), successors: map[*ir.Node][]*ir.Node{}}, renaming{}
	for _, n := range f.Nodes {
		renamed.apply(n)
		if n.Op == ir.Slice {
			renamed[n.Results[0]] = w.slice(n, n.Args[0], n.Attr.(ir.Selection))
		}
	}
	var nodes []*ir.Node
	for _, n := range f.Nodes {
		nodes = append(append(nodes, n), w.successors[n]...)
	}
	f.Nodes = nodes
	tidy(f)
	*f = *ir.Rewrite(f, (*ir.Builder).Copy) // which finds what depends on the batch
}

type narrower struct {
	users      map[*ir.Value][]*ir.Node
	successors map[*ir.Node][]*ir.Node // new nodes, by the one whose place they take
}

func (w *narrower) emit(at *ir.Node, op ir.Op, attr any, args ...*ir.Value) *ir.Node {
	n := ir.NewNode(at.Origin, op, attr, args...)
	w.successors[at] = append(w.successors[at], n)
	return n
}

// slice returns the selected part of v, for the node at.
func (w *narrower) slice(at *ir.Node, v *ir.Value, s ir.Selection) *ir.Value {
	n := v.Node
	overlaid, _ := n.Attr.(ir.Selection)
	if n.Op == ir.Overlay && overlaid.Dim == s.Dim && slices.Equal(overlaid.Spans, s.Spans) {
		return n.Args[1]
	}
	switch {
	case len(w.users[v]) != 1:
	case n.Op.Is(ir.Elementwise) || n.Op == ir.SumBatches:
		args := slices.Clone(n.Args)
		for i, arg := range args {
			if arg.Rank() > 0 {
				args[i] = w.slice(n, arg, s)
			}
		}
		return w.emit(n, n.Op, n.Attr, args...).Results[0]
	case n.Op == ir.MatMul && v.Rank() == 2:
		product, args, operand := n.Attr.(ir.Product), slices.Clone(n.Args), s.Dim
		if []bool{product.TransposeA, product.TransposeB}[operand] {
			s.Dim = 1 - s.Dim
		}
		args[operand] = w.slice(n, args[operand], s)
		return w.emit(n, n.Op, product, args...).Results[0]
	case n.Op == ir.Scatter && s.Dim == 0:
		lookup := n.Attr.(ir.Lookup)
		lookup.Rows = ir.Fixed(s.Len() + 1) // a last row takes what the others do not
		table := w.emit(n, n.Op, lookup, n.Args[0], w.renumber(n, n.Args[1], v.Shape[0], s), nil)
		return w.emit(n, ir.Slice, ir.Between(0, 0, s.Len()), table.Results[0]).Results[0]
	case (n.Op == ir.LinearSoftmaxGrad || n.Op == ir.DistilGrad) && v.Index() == 1 && s.Dim == 0:
		return w.sliceClasses(n, s)
	case n.Op == ir.RoutedOuter && s.Dim == 0:
		v, s = w.keepExperts(n, s)
		if s.Len() == v.Shape[0].Size {
			return v
		}
	}
	return w.emit(at, ir.Slice, s, v).Results[0]
}

// sliceClasses takes the weight's gradient away from n, and makes it for the selected classes
// alone. That costs their logits a second time, and nothing for the others.
func (w *narrower) sliceClasses(n *ir.Node, s ir.Selection) *ir.Value {
	args, classes := slices.Clone(n.Args), n.Args[1].Shape[0]
	args[1], args[2] = w.slice(n, args[1], s), w.renumber(n, args[2], classes, s)
	var selected any
	switch attr := n.Attr.(type) {
	case ir.Softmax:
		n.Attr, selected = partGradients(attr)
	case ir.Distilling:
		some := attr
		attr.Softmax, some.Softmax = partGradients(attr.Softmax)
		some.Classes = 0
		for _, span := range s.Spans {
			some.Classes += max(0, min(span.End, attr.Classes)-span.Start)
		}
		if ids := args[ir.DistilIDs]; ids != nil {
			args[ir.DistilIDs] = w.renumber(n, ids, classes, s)
		}
		if weight := args[ir.DistilTeacherWeight]; weight != nil {
			args[ir.DistilTeacherWeight] = w.slice(n, weight, s)
		}
		n.Attr, selected = attr, some
	}
	n.Results[1] = nil
	return w.emit(n, n.Op, selected, args...).Results[1]
}

// partGradients returns attributes for the gradient of the states, and for that of some of the weight's rows.
func partGradients(both ir.Softmax) (states, rows ir.Softmax) {
	states, rows = both, both
	states.Grads[1] = 0
	rows.Grads[0], rows.SomeClasses = 0, true
	return states, rows
}

// renumber maps indices of rows to their places among the selected ones, or to one past those.
func (w *narrower) renumber(at *ir.Node, indices *ir.Value, rows ir.Dim, s ir.Selection) *ir.Value {
	places, next := slices.Repeat([]int32{int32(s.Len())}, rows.Size), int32(0)
	for _, span := range s.Spans {
		for row := span.Start; row < span.End; row++ {
			places[row], next = next, next+1
		}
	}
	table := w.emit(at, ir.Constant, tensor.FromInt32s(places, len(places))).Results[0]
	return w.emit(at, ir.Gather, ir.Lookup{Rows: rows, Out: tensor.Int32}, table, indices).Results[0]
}
