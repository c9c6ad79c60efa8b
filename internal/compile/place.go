package compile

import (
	"slices"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/mesh"
)

// place turns a function over logical shapes into the one that every rank runs on its own
// parts. Placements spread from the variables: each op takes, along each axis, the strategy
// that moves the fewest bytes, and collectives go wherever an argument lies otherwise.
func (p *Placer) place(f *ir.Func) {
	pl := placing{
		Placer: p, b: ir.NewBuilder(f.Name), users: f.Users(),
		forms: make(map[*ir.Value][]form, len(f.Nodes)), chosen: make(map[*ir.Node][]strategy, len(f.Nodes)),
	}
	for _, n := range f.Nodes {
		pl.b.SetOrigin(n.Origin)
		for i, result := range pl.visit(n) {
			if n.Results[i] != nil {
				pl.forms[n.Results[i]] = []form{result}
			}
		}
	}
	*f = *pl.b.Func()
}

// form is a logical value as it lies in one layout.
type form struct {
	local  *ir.Value
	layout layout
}

type placing struct {
	*Placer
	b      *ir.Builder
	users  map[*ir.Value][]*ir.Node
	forms  map[*ir.Value][]form // the first is as computed
	chosen map[*ir.Node][]strategy
}

func (pl *placing) layoutOfValue(v *ir.Value) layout { return pl.forms[v][0].layout }

func (pl *placing) visit(n *ir.Node) []form {
	switch n.Op {
	case ir.Read:
		v := n.Attr.(*ir.Variable)
		return []form{{pl.b.Emit(ir.Read, pl.Local(v)), pl.layoutOf(v)}}
	case ir.Write:
		v := n.Attr.(*ir.Variable)
		pl.b.EmitAll(ir.Write, pl.Local(v), pl.get(n.Args[0], pl.layoutOf(v), false))
		return nil
	case ir.Output:
		pl.b.EmitAll(ir.Output, n.Attr, pl.get(n.Args[0], pl.replicated(), false))
		return nil
	case ir.Redistribute:
		want := pl.destination(n)
		return []form{{pl.get(n.Args[0], want, false), want}}
	}
	sig := signatureOf(n)
	strategies := make([]strategy, len(pl.axes))
	for axis := range slices.Backward(strategies) {
		strategies[axis] = pl.choose(n, sig, strategies, axis)
	}
	pl.chosen[n] = strategies
	return pl.emit(n, sig, strategies)
}

// destination returns the layout that a Redistribute asks for.
func (pl *placing) destination(n *ir.Node) layout {
	x, like, named := n.Args[0], n.Args[1], n.Attr.(mesh.Layout)
	if err := pl.mesh.Check(named, x.Rank()); err != nil && len(pl.axes) > 0 {
		panic(n.Errorf("%w", err))
	}
	want := slices.Clone(pl.layoutOfValue(x))
	for i, axis := range pl.axes {
		placement, ok := named[axis.Name]
		switch {
		case !ok || axis.Size == 1:
		case want[i] == varying || like != nil && pl.layoutOfValue(like)[i] == varying:
			panic(n.Errorf("a value that depends on the batch cannot move along the data axis %s", axis.Name))
		case like != nil: // the gradient of each term of a sum is the whole gradient
			want[i] = max(pl.layoutOfValue(like)[i], mesh.Replicate)
		case placement == mesh.Partial && !x.DType.IsFloat():
			panic(n.Errorf("%v cannot be Partial", x.Type))
		default:
			want[i] = placement
		}
	}
	return want
}

// emit appends n as the ranks run it under the strategies.
func (pl *placing) emit(n *ir.Node, sig signature, strategies []strategy) []form {
	args := make([]*ir.Value, len(n.Args))
	for i, arg := range n.Args {
		if arg != nil {
			want := pl.replicated()
			for axis, s := range strategies {
				want[axis] = s.arg(sig, i)
			}
			args[i] = pl.get(arg, want, true)
		}
	}
	results := make([]form, len(n.Results))
	for i := range results {
		results[i].layout = pl.replicated()
		for axis, s := range strategies {
			results[i].layout[axis] = s.result(n, sig, i)
		}
	}
	if n.Op == ir.SumBatches { // each batch's value is, as it stands, a term of the sum
		results[0].local = args[0]
		return results
	}
	window := pl.window(n, sig, strategies)
	for i, local := range pl.b.EmitAll(n.Op, pl.localAttr(n, results, window), args...) {
		results[i].local = local
	}
	if n.Op == ir.LinearSoftmax && window != nil {
		results[0].local = pl.combineLogSumExp(results[0].local, window)
		results[0].layout[window.Axis] = mesh.Replicate
	}
	return results
}

// window returns the part of its table that a vocabulary-parallel op works on, or nil.
func (pl *placing) window(n *ir.Node, sig signature, strategies []strategy) *ir.Part {
	axis := slices.IndexFunc(strategies, func(s strategy) bool { return s.kind == splitLabel && s.label == tableRows })
	if axis < 0 {
		return nil
	}
	values := slices.Concat(n.Args, n.Results)
	table := slices.IndexFunc(slices.Concat(sig.args, sig.results), func(l labels) bool {
		return slices.Contains(l, tableRows)
	})
	return &ir.Part{Whole: values[table].Shape[0], Axis: axis, Count: pl.axes[axis].Size}
}

// localAttr returns n's attribute with the shapes in it made local.
func (pl *placing) localAttr(n *ir.Node, results []form, window *ir.Part) any {
	shape := func() ir.Shape { return pl.localShape(n.Results[0].Shape, results[0].layout) }
	switch attr := n.Attr.(type) {
	case ir.Shape:
		return shape()
	case ir.Insertion:
		return ir.Insertion{At: attr.At, Dims: shape()[attr.At : attr.At+len(attr.Dims)]}
	case ir.Lookup:
		if attr.Window = window; n.Op == ir.Scatter {
			attr.Rows = shape()[0]
		}
		return attr
	case ir.Softmax:
		attr.Window = window
		return attr
	}
	return n.Attr
}

// combineLogSumExp makes the logSumExp over all classes from that over each rank's.
func (pl *placing) combineLogSumExp(local *ir.Value, window *ir.Part) *ir.Value {
	rows := local.Shape[0]
	all := pl.b.Emit(ir.AllGather, ir.Exchange{
		Axis: window.Axis, Count: window.Count, Split: ir.Whole, Join: 0, Shape: ir.Shape{ir.Fixed(window.Count), rows},
		Keep: true,
	}, pl.b.Reshape(local, ir.Fixed(1), rows))
	return pl.b.LogSumExp(pl.b.Emit(ir.Transpose, []int{1, 0}, all))
}

// get returns v in a layout. A value that depends on the batch stays where it is along the
// data axes. With implicit, it is an op that needs the layout, and not the user.
func (pl *placing) get(v *ir.Value, want layout, implicit bool) *ir.Value {
	want = slices.Clone(want)
	for axis, placement := range pl.layoutOfValue(v) {
		if placement == varying {
			want[axis] = varying
		}
	}
	for _, f := range pl.forms[v] {
		if slices.Equal(f.layout, want) {
			return f.local
		}
	}
	local := pl.convert(v, pl.narrowed(v, want), want, implicit)
	pl.forms[v] = append(pl.forms[v], form{local, want})
	return local
}

// narrowed returns v as computed, or computed afresh in parts where it was replicated and
// only a part is wanted. Then no rank makes the whole of a sharded gradient or of zeros.
func (pl *placing) narrowed(v *ir.Value, want layout) form {
	n, original := v.Node, pl.chosen[v.Node]
	if original == nil || len(n.Results) != 1 || len(pl.users[v]) > 1 && n.Op != ir.Broadcast {
		return pl.forms[v][0]
	}
	sig, strategies := signatureOf(n), slices.Clone(original)
	for axis, placement := range slices.Backward(want) {
		if strategies[axis].kind != replicate {
			continue
		}
		if dim, sharded := placement.Dim(); sharded && pl.canSplit(sig, strategies, axis, sig.results[0][dim]) {
			strategies[axis] = strategy{kind: splitLabel, label: sig.results[0][dim]}
		} else if placement == mesh.Partial && n.Op == ir.Broadcast {
			strategies[axis] = strategy{kind: keepPartial, terms: everyArg}
		}
	}
	if slices.Equal(strategies, original) {
		return pl.forms[v][0]
	}
	return pl.emit(n, sig, strategies)[0]
}
