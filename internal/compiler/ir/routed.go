package ir

import (
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Routing is a sum of products in which each slot of the ids, [tokens k], takes the matrix of the expert that it names.
// The experts' matrices are stacked in one, [experts×height in]. The other operands have a row for each slot,
// [tokens k width], or one that a token's slots share, [tokens width].
type Routing struct {
	Terms []RoutedTerm // only the compiler makes more than one
	// Sum gives a RoutedProduct one row for each token, the sum over its slots.
	Sum bool
	// Experts counts the matrices in the stack. With a Window, which is of the first term's stack, they are this rank's.
	Experts int
	Window  *Window
	// Dispatched, if it has axes, says that the ids are those of several ranks, of which this one serves a share.
	Dispatched Division
	Out        tensor.DType
}

// RoutedTerm is one product of a Routing. With TransposeB it is a linear layer's, x·matrixᵀ.
type RoutedTerm struct {
	Term
	Height int  // of an expert's matrix
	Rows   Span // those of each matrix that take part
	// Columns is the width of matrices that are quantized.
	Columns int
}

// Within returns the attribute for a rank that has only a window of the experts, among which the mesh axes divide them evenly.
func (r Routing) Within(w *Window, axes []mesh.Axis) Routing {
	r.Window = w
	if w != nil {
		for _, axis := range w.Axes {
			r.Experts /= axes[axis].Size
		}
	}
	return r
}

// Ranks returns how many ranks divide the experts. On average only one in so many of the ids then names one of this rank's.
func (r Routing) Ranks() int {
	if r.Window == nil {
		return r.Dispatched.Ranks()
	}
	return r.Dispatched.Ranks() * r.Window.Whole.Size / (r.Experts * r.Terms[0].Height)
}

// Len returns the number of indices.
func (s Span) Len() int { return s.End - s.Start }

// IDs returns the ids that a routed op follows.
func (n *Node) IDs() *Value { return n.Args[len(n.Args)-1] }

// Route appends a RoutedProduct or a RoutedOuter of one term.
func (b *Builder) Route(op Op, r Routing, first, second, ids *Value) *Value {
	return b.Emit(op, r, nil, first, second, nil, ids)
}

func (n *Node) requireRouting() Routing {
	r, ids := n.Attr.(Routing), n.IDs()
	n.require(len(n.Args) == 2+3*len(r.Terms), "has the wrong number of arguments")
	n.require(ids.DType == tensor.Int32 && ids.Rank() == 2 && ids.Shape[1].Extent == nil,
		"the ids are %v, not int32[tokens k] with a fixed k", ids.Type)
	for _, term := range r.Terms {
		n.require(0 <= term.Rows.Start && term.Rows.Start < term.Rows.End && term.Rows.End <= term.Height,
			"[%d:%d] is not a part of an expert's %d rows", term.Rows.Start, term.Rows.End, term.Height)
	}
	return r
}

// routedWidth checks that x has a row for each token or each slot, and returns their width.
func (n *Node) routedWidth(x *Value) Dim {
	ids, rows := n.IDs().Shape, x.Shape[:max(0, x.Rank()-1)]
	n.require(x.DType.IsFloat(), "%v is not a float; cast it", x.Type)
	n.require(rows.Equal(ids) || rows.Equal(ids[:1]), "%v has neither a row for each of the ids %v, nor one for each token",
		x.Shape, ids)
	return x.Shape[x.Rank()-1]
}

func inferRoutedProduct(n *Node) []Type {
	r := n.requireRouting()
	var out Dim
	for i, term := range r.Terms {
		x, weights, scales := n.Term(i)
		n.require(weights.Rank() == 2 && weights.Shape[0] == Fixed(r.Experts*term.Height),
			"the weights %v are not a stack of %d matrices", weights.Shape, r.Experts)
		n.require(weights.DType.IsFloat() || scales != nil, "%v is not a float; cast it", weights.Type)
		columns := weights.Shape[1]
		if scales != nil {
			columns = Fixed(term.Columns)
		}
		depth, width := matrix(Shape{Fixed(term.Rows.Len()), columns}, term.TransposeB)
		n.require(n.routedWidth(x) == depth, "cannot multiply %v by the weights %v: inner sizes differ", x.Shape, weights.Shape)
		n.require(i == 0 || width == out, "its terms differ in width")
		out = width
	}
	if r.Sum {
		return one(r.Out, Shape{n.IDs().Shape[0], out})
	}
	return one(r.Out, n.IDs().Shape.Splice(2, 2, out))
}

func inferRoutedOuter(n *Node) []Type {
	r := n.requireRouting()
	width := n.routedWidth(n.Args[2])
	for i, term := range r.Terms {
		dy, x, _ := n.Term(i)
		n.require(n.routedWidth(dy) == Fixed(term.Rows.Len()), "%v does not fit %d rows of an expert", dy.Shape, term.Rows.Len())
		n.require(n.routedWidth(x) == width && term.Height == r.Terms[0].Height, "its terms differ in shape")
		n.require(i == 0 || r.Terms[i-1].Rows.End <= term.Rows.Start, "the rows of its terms do not ascend")
	}
	return one(tensor.Float32, Shape{Fixed(r.Experts * r.Terms[0].Height), width})
}

// routedLabels labels an operand or a result whose width has that label.
func routedLabels(v *Value, width string) string { return "t" + unsplit(v.Rank()-2) + width }

// signRoutedProduct lets each rank keep a window of the experts, or some of the columns of them all.
func signRoutedProduct(n *Node) Signature {
	r, from, to := n.Attr.(Routing), "_", "c"
	if r.Terms[0].TransposeB {
		from, to = to, from
	}
	sig := n.sign("", routedLabels(n.Args[1], from), "vc", "", "t_", routedLabels(n.Results[0], to))
	sig.Multiples[TableRows] = r.Experts
	return sig
}

func signRoutedOuter(n *Node) Signature {
	sig := n.sign("", routedLabels(n.Args[1], "_"), routedLabels(n.Args[2], "c"), "", "t_", "vc")
	sig.Multiples[TableRows] = n.Attr.(Routing).Experts
	return sig
}

// routedLike returns the node's attribute, for a product that gives the gradient of argument i.
func (p *pullback) routedLike(i int, transposeB bool) Routing {
	r := p.node.Attr.(Routing)
	term := r.Terms[0]
	term.TransposeB = transposeB
	return Routing{Terms: []RoutedTerm{term}, Sum: p.node.Args[i].Rank() == 2, Experts: r.Experts, Out: p.wants[i]}
}

func routedProductGrad(p *pullback, i int) *Value {
	x, weights, _ := p.node.Term(0)
	isLinear := p.node.Attr.(Routing).Terms[0].TransposeB
	switch {
	case i == 1:
		return p.Route(RoutedProduct, p.routedLike(i, !isLinear), p.dy(0), weights, p.node.IDs())
	case isLinear:
		return p.Route(RoutedOuter, p.routedLike(i, false), p.dy(0), x, p.node.IDs())
	}
	return p.Route(RoutedOuter, p.routedLike(i, false), x, p.dy(0), p.node.IDs())
}

func routedOuterGrad(p *pullback, i int) *Value {
	return p.Route(RoutedProduct, p.routedLike(i, i == 1), p.node.Args[3-i], p.dy(0), p.node.IDs())
}

// routedFLOPs counts as if the slots were spread evenly over all the experts, of which a rank may have only some.
func routedFLOPs(n *Node, count counter) float64 {
	r, perSlot := n.Attr.(Routing), 0.0
	for i := range r.Terms {
		x, _, _ := n.Term(i)
		perSlot += count(x.Shape[x.Rank()-1], n.Results[0].Shape[n.Results[0].Rank()-1])
	}
	slots := count(n.IDs().Shape...)
	if d := r.Dispatched; len(d.Axes) > 0 { // the ids are padded, so this rank's batch stands for each of them
		slots = count(d.Tokens, n.IDs().Shape[1]) * float64(d.Ranks()/d.RanksPerBatch())
	}
	return 2 * slots * perSlot / float64(r.Ranks())
}
