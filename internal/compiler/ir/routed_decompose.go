package ir

import "github.com/shoal/shoal/tensor"

// The decompositions give every expert a place in each row, and fill all but the chosen one's with zeros. So they are
// ordinary products, at as many times the work as there are experts.

// slotOf returns one slot's part of v, [tokens width].
func (b *Builder) slotOf(v *Value, slot int) *Value {
	if v.Rank() == 2 {
		return v
	}
	return b.Reshape(b.Emit(Slice, Between(1, slot, slot+1), v), v.Shape[0], v.Shape[2])
}

// choices returns, for one slot, a matrix [tokens experts] that is 1 where the token's id is the expert's.
func (b *Builder) choices(ids *Value, slot, experts int) *Value {
	id := b.float32(b.Reshape(b.Emit(Slice, Between(1, slot, slot+1), ids), ids.Shape[0]))
	expert := b.float32(b.Emit(Iota, Fixed(experts)))
	return b.Apply(Equal, b.Broadcast(id, 1, Fixed(experts)), b.Broadcast(expert, 0, ids.Shape[0]))
}

// byExpert puts each row of x in the place of its expert, in a matrix [tokens experts×width].
func (b *Builder) byExpert(x, choices *Value) *Value {
	experts := choices.Shape[1]
	repeated := b.Broadcast(x, 1, experts)
	placed := b.Apply(Select, b.perRow(choices, repeated), repeated, b.Scalar(0))
	return b.Reshape(placed, x.Shape[0], Fixed(experts.Size*x.Shape[1].Size))
}

func decomposeRoutedProduct(b *Builder, attr any, args []*Value) []*Value {
	r, x, weights, ids := attr.(Routing), args[1], args[2], args[4]
	term := r.Terms[0]
	weights = b.Reshape(weights, Fixed(r.Experts), Fixed(term.Height), weights.Shape[1])
	weights = b.Emit(Slice, Between(1, term.Rows.Start, term.Rows.End), weights)
	if term.TransposeB {
		weights = b.Emit(Transpose, []int{0, 2, 1}, weights)
	}
	tokens, width := ids.Shape[0], weights.Shape[2]
	weights = b.Reshape(weights, Fixed(r.Experts*weights.Shape[1].Size), width)
	slots := []*Value{b.Zeros(Type{tensor.Float32, Shape{tokens, Fixed(0), width}})}
	for slot := range ids.Shape[1].Size {
		placed := b.byExpert(b.slotOf(x, slot), b.choices(ids, slot, r.Experts))
		y := b.Emit(MatMul, Product{As: term.A, Out: tensor.Float32}, placed, weights)
		slots = append(slots, b.Reshape(y, tokens, Fixed(1), width))
	}
	y := b.Emit(Concat, 1, slots...)
	if r.Sum {
		y = b.Reduce(Sum, y, 1, 2)
	}
	return []*Value{y}
}

func decomposeRoutedOuter(b *Builder, attr any, args []*Value) []*Value {
	r, dy, x, ids := attr.(Routing), args[1], args[2], args[4]
	term, width := r.Terms[0], x.Shape[x.Rank()-1]
	zeros := func(rows int) *Value {
		return b.Zeros(Type{tensor.Float32, Shape{Fixed(r.Experts), Fixed(rows), width}})
	}
	sum := zeros(term.Rows.Len())
	for slot := range ids.Shape[1].Size {
		choices, rows := b.choices(ids, slot, r.Experts), b.slotOf(x, slot)
		rows = b.Apply(Select, b.perRow(b.Reduce(Sum, choices, 1, 2), rows), rows, b.Scalar(0))
		product := Product{TransposeA: true, As: term.A, Out: tensor.Float32}
		sum = b.Apply(Add, sum, b.Reshape(b.Emit(MatMul, product, b.byExpert(b.slotOf(dy, slot), choices), rows), sum.Shape...))
	}
	whole := b.Emit(Concat, 1, zeros(term.Rows.Start), sum, zeros(term.Height-term.Rows.End))
	return []*Value{b.Reshape(whole, Fixed(r.Experts*term.Height), width)}
}
