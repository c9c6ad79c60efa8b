package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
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
		return []form{pl.read(n.Attr.(*ir.Variable))}
	case ir.Write:
		pl.requireCombined(n)
		v := n.Attr.(*ir.Variable)
		pl.b.EmitAll(ir.Write, pl.Local(v), pl.get(n.Args[0], pl.layoutOf(v), false))
		return nil
	case ir.Output:
		pl.requireCombined(n)
		pl.b.EmitAll(ir.Output, n.Attr, pl.get(n.Args[0], pl.replicated(), false))
		return nil
	case ir.Redistribute:
		want := pl.destination(n)
		return []form{{pl.get(n.Args[0], want, false), want}}
	case ir.Own, ir.Disown, ir.Dispatch, ir.Combine:
		return []form{pl.divide(n, n.Attr.(ir.Division))}
	}
	sig := n.Signature()
	strategies := make([]strategy, len(pl.axes))
	for axis := range slices.Backward(strategies) {
		strategies[axis] = pl.choose(n, sig, strategies, axis)
	}
	pl.chosen[n] = strategies
	return pl.emit(n, sig, strategies, true)
}

// read returns a variable as it lies. Each position along the data axes keeps its own batch variable.
func (pl *placing) read(v *ir.Variable) form {
	l := pl.layoutOf(v)
	for i, axis := range pl.axes {
		if v.Batch() && axis.Data && axis.Size > 1 {
			l[i] = varying
		}
	}
	return form{pl.b.Emit(ir.Read, pl.Local(v)), l}
}

// destination returns the layout that a Redistribute asks for.
func (pl *placing) destination(n *ir.Node) layout {
	x, like, named := n.Args[0], n.Args[1], n.Attr.(mesh.Layout)
	if err := pl.Mesh.Check(named, x.Rank()); err != nil && len(pl.axes) > 0 {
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
			panic(n.Errorf("%v cannot be Partial, since only floats are summed", x.Type))
		default:
			want[i] = placement
		}
	}
	return want
}

// emit appends n as the ranks run it under the strategies.
func (pl *placing) emit(n *ir.Node, sig ir.Signature, strategies []strategy, implicit bool) []form {
	args := make([]*ir.Value, len(n.Args))
	for i, arg := range n.Args {
		if arg != nil {
			want := pl.replicated()
			for axis, s := range strategies {
				want[axis] = s.arg(sig, i)
			}
			args[i] = pl.get(arg, want, implicit)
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
	for i, local := range pl.b.EmitAll(n.Op, pl.localAttr(n, args, results, window(n, sig, strategies)), args...) {
		results[i].local = local
	}
	for axis, s := range strategies {
		if s.splits(ir.TableRows) {
			pl.combineClasses(n, results, axis)
		}
	}
	return results
}

// window returns the part of its table that an op works on, or nil if that is all of it.
func window(n *ir.Node, sig ir.Signature, strategies []strategy) *ir.Window {
	var axes []int
	for axis, s := range slices.Backward(strategies) {
		if s.splits(ir.TableRows) {
			axes = append(axes, axis)
		}
	}
	if axes == nil {
		return nil
	}
	all := slices.Concat(sig.Args, sig.Results)
	table := slices.IndexFunc(all, func(l ir.Labels) bool { return slices.Contains(l, ir.TableRows) })
	return &ir.Window{Whole: slices.Concat(n.Args, n.Results)[table].Shape[slices.Index(all[table], ir.TableRows)], Axes: axes}
}

// localAttr returns n's attribute with the shapes in it made local.
func (pl *placing) localAttr(n *ir.Node, args []*ir.Value, results []form, window *ir.Window) any {
	shape := func() ir.Shape { return pl.localShape(n.Results[0].Shape, results[0].layout) }
	switch attr := n.Attr.(type) {
	case ir.Shape:
		return shape()
	case ir.Insertion:
		return ir.Insertion{At: attr.At, Dims: shape()[attr.At : attr.At+len(attr.Dims)]}
	case ir.Lookup:
		attr.Window = window
		if n.Op == ir.Scatter {
			attr.Rows = shape()[0]
		}
		return attr
	case ir.Selection:
		attr.Window = window
		return attr
	case ir.Quantized:
		attr.Columns = shape()[1].Size
		if n.Op == ir.Quantize {
			attr.Columns = args[0].Shape[1].Size
		}
		return attr
	case ir.Routing:
		attr.Dispatched = dispatchOf(n.IDs())
		return attr.Within(window, pl.axes)
	case ir.Softmax:
		attr.Window = window
		return attr
	case ir.Distilling:
		attr.Window = window
		return attr
	}
	return n.Attr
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
	local := pl.convert(v, pl.remade(v, want, implicit), want, implicit)
	pl.forms[v] = append(pl.forms[v], form{local, want})
	return local
}

// remade returns v as computed, or computed afresh nearer to the wanted layout. If only a part
// of a replicated value is wanted, only that is computed, so no rank makes the whole of a
// sharded gradient or of zeros. And a value is gathered before it is widened or dequantized.
func (pl *placing) remade(v *ir.Value, want layout, implicit bool) form {
	n, original := v.Node, pl.chosen[v.Node]
	if original == nil || len(n.Results) != 1 {
		return pl.forms[v][0]
	}
	sig, strategies := n.Signature(), slices.Clone(original)
	grows := n.Op.Is(ir.Grows) || n.Op == ir.Cast && (v.Bytes() > n.Args[0].Bytes() || n.Args[0].Node.Op == ir.Dequantize)
	for axis, placement := range slices.Backward(want) {
		dim, sharded := placement.Dim()
		switch kind := strategies[axis].kind; {
		case kind == splitLabel && placement == mesh.Replicate && grows:
			strategies[axis] = strategy{}
		case kind != replicate || len(pl.users[v]) > 1 && !grows:
		case sharded && pl.canSplit(n, sig, strategies, axis, sig.Results[0][dim]):
			strategies[axis] = strategy{kind: splitLabel, label: sig.Results[0][dim]}
		case placement == mesh.Partial && n.Op == ir.Broadcast:
			strategies[axis] = strategy{kind: keepPartial, terms: ir.EveryArg}
		}
	}
	if slices.Equal(strategies, original) {
		return pl.forms[v][0]
	}
	return pl.emit(n, sig, strategies, implicit)[0]
}
