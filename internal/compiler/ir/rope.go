package ir

import "github.com/shoal/shoal/tensor"

func inferRope(n *Node) []Type {
	x, cos, offset := n.Args[0], n.Args[1], n.Attr.(Rotation).Offset
	n.require(x.Rank() == 3 && x.Shape[2].Extent == nil, "%v is not [tokens heads size]", x.Shape)
	n.require(cos.Rank() == 2 && cos.Shape[1].Size > 0, "a table of angles is %v, not [tokens pairs]", cos.Shape)
	pairs, size := cos.Shape[1].Size, x.Shape[2].Size
	n.require(offset >= 0 && offset+2*pairs <= size,
		"%d pairs from element %d on do not fit in a head of %d", pairs, offset, size)
	for _, angles := range n.Args[1:] {
		n.requireShape("a table of angles", angles, x.Shape[0], Fixed(pairs))
		n.require(angles.DType == tensor.Float32, "a table of angles is %v, not float32", angles.DType)
	}
	return []Type{x.Type}
}

func ropeGrad(p *pullback) []*Value {
	if p.wants[1] != 0 || p.wants[2] != 0 {
		return throughDecomposition(p)
	}
	back := p.node.Attr.(Rotation)
	back.Inverse = !back.Inverse
	return []*Value{p.Emit(Rope, back, p.dy(0), p.node.Args[1], p.node.Args[2])}
}

func decomposeRope(b *Builder, attr any, args []*Value) []*Value {
	rotation, x := attr.(Rotation), b.float32(args[0])
	cos, sin := b.Broadcast(args[1], 1, x.Shape[1]), b.Broadcast(args[2], 1, x.Shape[1])
	if rotation.Inverse {
		sin = b.Apply(Neg, sin)
	}
	start, end, size := rotation.Offset, rotation.Offset+2*cos.Shape[2].Size, x.Shape[2].Size
	if end-start == size {
		return []*Value{b.turn(x, cos, sin, rotation.Adjacent)}
	}
	parts := []*Value{b.turn(b.Emit(Slice, Between(2, start, end), x), cos, sin, rotation.Adjacent)}
	if start > 0 {
		parts = []*Value{b.Emit(Slice, Between(2, 0, start), x), parts[0]}
	}
	if end < size {
		parts = append(parts, b.Emit(Slice, Between(2, end, size), x))
	}
	return []*Value{b.Emit(Concat, 2, parts...)}
}

// turn rotates all of each head of x, by angles [tokens heads pairs].
func (b *Builder) turn(x, cos, sin *Value, adjacent bool) *Value {
	shape := x.Shape
	if adjacent { // each pair then lies along a last dimension of its own
		split := func(v *Value, last int) *Value {
			return b.Reshape(v, shape[0], shape[1], Fixed(shape[2].Size/2), Fixed(last))
		}
		x, cos, sin = split(x, 2), split(cos, 1), split(sin, 1)
	}
	last := x.Rank() - 1
	half := cos.Shape[last].Size
	low, high := b.Emit(Slice, Between(last, 0, half), x), b.Emit(Slice, Between(last, half, 2*half), x)
	return b.Reshape(b.Emit(Concat, last,
		b.Apply(Sub, b.Apply(Mul, low, cos), b.Apply(Mul, high, sin)),
		b.Apply(Add, b.Apply(Mul, high, cos), b.Apply(Mul, low, sin))), shape...)
}
