package ir

import (
	"slices"

	"github.com/shoal/shoal/tensor"
)

// Grad appends the nodes that differentiate the scalar y by each of xs, and only those.
// A value that y does not depend on gets zeros. If y depends on a batch, what is
// differentiated is its sum over the batches.
func (b *Builder) Grad(y *Value, xs []*Value) []*Value {
	if y.Rank() != 0 || !y.DType.IsFloat() {
		b.Failf("Grad", "the value to differentiate is %v, not a float scalar; sum it", y.Type)
	}
	for _, x := range xs {
		if !x.DType.IsFloat() {
			b.Failf("Grad", "cannot differentiate by %v", x.Type)
		}
	}
	return b.pullBack(0, true, []*Value{y}, []*Value{b.Scalar(1)}, xs)
}

// pullBack carries the gradients dys of ys back to xs, through the nodes from start on.
func (b *Builder) pullBack(start int, pool bool, ys, dys, xs []*Value) []*Value {
	defer b.SetOrigin(b.origin)
	forward := b.nodes[start:]
	t := tape{b: b, dtypes: gradientTypes(forward, xs), sums: map[*Value]*Value{}, pool: pool}
	b.origin.Backward = true
	for i, y := range ys {
		t.accumulate(y, dys[i], false)
	}
	for _, n := range slices.Backward(forward) {
		t.differentiate(n)
	}
	dxs := make([]*Value, len(xs))
	for i, x := range xs {
		dxs[i] = t.sums[x]
		if dxs[i] == nil {
			dxs[i] = b.Zeros(x.Type)
		}
	}
	return dxs
}

// gradientTypes finds the values that depend on xs, and the type of each one's gradient.
// That is the value's own type, except that a rounded or moved copy inherits the type of
// its source: the gradient of a float32 master weight is never rounded to bfloat16.
func gradientTypes(nodes []*Node, xs []*Value) map[*Value]tensor.DType {
	dtypes := make(map[*Value]tensor.DType, len(nodes))
	for _, x := range xs {
		dtypes[x] = x.DType
	}
	for _, n := range nodes {
		active := slices.IndexFunc(n.Args, func(arg *Value) bool { return dtypes[arg] != 0 })
		if active < 0 || n.Op == Detach {
			continue
		}
		for result := range n.Values() {
			switch {
			case dtypes[result] != 0 || !result.DType.IsFloat():
			case n.Op.Is(moves):
				dtypes[result] = tensor.Wider(result.DType, dtypes[n.Args[active]])
			default:
				dtypes[result] = result.DType
			}
		}
	}
	return dtypes
}

// tape holds the gradients summed so far in one reverse sweep.
type tape struct {
	b      *Builder
	dtypes map[*Value]tensor.DType
	sums   map[*Value]*Value
	pool   bool // sum the gradients of shared values over the batches
}

// accumulate adds a term to the gradient of x. One that is perBatch comes from the work on
// one batch, though all batches share x.
func (t *tape) accumulate(x, dx *Value, perBatch bool) {
	dtype := t.dtypes[x]
	if dx == nil || dtype == 0 {
		return
	}
	if x.Rank() == 0 && dx.Rank() > 0 { // an elementwise op repeated this scalar
		dx = t.b.Emit(Sum, Reduction{To: dx.Rank(), Out: dtype}, dx)
	}
	dx = t.b.Cast(dx, dtype)
	if perBatch {
		dx = t.b.Apply(SumBatches, dx)
	}
	if sum := t.sums[x]; sum != nil {
		dx = t.b.Apply(Add, sum, dx)
	}
	t.sums[x] = dx
}

func (t *tape) differentiate(n *Node) {
	p := pullback{Builder: t.b, node: n}
	for _, result := range n.Results {
		p.dys = append(p.dys, t.sums[result])
	}
	for _, arg := range n.Args {
		p.wants = append(p.wants, t.dtypes[arg])
	}
	reached := slices.ContainsFunc(p.dys, func(dy *Value) bool { return dy != nil })
	if !reached || len(n.Args) == 0 || slices.Max(p.wants) == 0 {
		return
	}
	t.b.origin = Origin{Source: n.Source, Block: n.Block, Backward: true}
	batch := n.Op == SumBatches || n.Op != Own && AnyBatch(n.Results) // the gradient of Own sums over batches itself
	rule := ops[n.Op].grad
	if rule == nil {
		rule = throughDecomposition
	}
	for i, dx := range rule(&p) {
		if x := n.Args[i]; x != nil {
			t.accumulate(x, dx, t.pool && batch && !x.Batch)
		}
	}
}

// pullback is what a gradient rule is given.
type pullback struct {
	*Builder
	node  *Node
	dys   []*Value       // for each result its gradient, or nil
	wants []tensor.DType // for each argument the type of its gradient, or 0 if not wanted
}

// dy returns the gradient of result i, as zeros if nothing depends on it.
func (p *pullback) dy(i int) *Value {
	if p.dys[i] == nil {
		return p.Zeros(p.node.Results[i].Type)
	}
	return p.dys[i]
}

// throughDecomposition differentiates a composite that has no rule of its own.
func throughDecomposition(p *pullback) []*Value {
	p.node.require(p.node.Op.IsComposite(), "has no gradient; detach its arguments")
	return p.differentiateComposite(p.node.Op, p.node.Attr, p.node.Args, p.dys, p.wants)
}

// differentiateComposite decomposes op over args and returns the gradient of each
// argument for which wants has a type.
func (b *Builder) differentiateComposite(op Op, attr any, args, dys []*Value, wants []tensor.DType) []*Value {
	args = slices.Clone(args)
	var xs []*Value
	for i, dtype := range wants {
		if dtype != 0 {
			// A fresh value keeps apart the gradients of one value passed twice.
			args[i] = b.Emit(Cast, tensor.Wider(dtype, args[i].DType), args[i])
			xs = append(xs, args[i])
		}
	}
	start := len(b.nodes)
	dxs := b.pullBack(start, false, ops[op].decompose(b, attr, args)[:len(dys)], dys, xs)
	grads := make([]*Value, len(wants))
	for i, dtype := range wants {
		if dtype != 0 {
			grads[i], dxs = b.Cast(dxs[0], dtype), dxs[1:]
		}
	}
	return grads
}
