package ir

import "github.com/shoal/shoal/tensor"

// Convolving is a causal convolution of each channel within documents.
type Convolving struct {
	SiLU  bool            // is applied to the result
	Grads [3]tensor.DType // ConvGrad's result types, 0 where one is not wanted
}

func checkConv(n *Node) {
	x, weight := n.Args[0], n.Args[1]
	n.require(x.Rank() == 2 && weight.Rank() == 2 && x.Shape[1] == weight.Shape[0],
		"%v and %v are not [tokens channels] and [channels taps]", x.Shape, weight.Shape)
	taps := weight.Shape[1]
	n.require(taps.Extent == nil && taps.Size > 0, "the taps (%v) must be a fixed number, at least 1", taps)
	n.requireShape("positions", n.Args[2], x.Shape[0])
	n.requireShape("the bias", n.Args[3], x.Shape[1])
}

func inferConv(n *Node) []Type {
	checkConv(n)
	return []Type{n.Args[0].Type}
}

func inferConvGrad(n *Node) []Type {
	checkConv(n)
	x, grads := n.Args[0], n.Attr.(Convolving).Grads
	n.requireShape("the output's gradient", n.Args[4], x.Shape...)
	return []Type{{grads[0], x.Shape}, {grads[1], n.Args[1].Shape}, {grads[2], x.Shape[1:]}}
}

// requireFloat32 checks an optional argument, and returns its type: the zero Type if it is absent.
func (n *Node) requireFloat32(what string, v *Value, shape ...Dim) Type {
	if v == nil {
		return Type{}
	}
	want := Type{tensor.Float32, shape}
	n.require(v.Equal(want), "%s is %v, not %v", what, v.Type, want)
	return want
}

func convGrad(p *pullback) []*Value {
	args, attr := p.node.Args, p.node.Attr.(Convolving)
	attr.Grads = [3]tensor.DType{p.wants[0], p.wants[1], p.wants[3]}
	grads := p.EmitAll(ConvGrad, attr, args[0], args[1], args[2], args[3], p.dy(0))
	return []*Value{grads[0], grads[1], nil, grads[2]}
}

func decomposeConv(b *Builder, attr any, args []*Value) []*Value {
	x, seen := b.float32(args[0]), make([]*Value, args[1].Shape[1].Size)
	for tap := range seen {
		seen[tap] = b.earlier(x, args[2], nil, len(seen)-1-tap)
	}
	return []*Value{b.convolve(attr.(Convolving), seen, args[1], args[3])}
}

// convolve returns the convolution, given for each tap the rows that it multiplies.
func (b *Builder) convolve(attr Convolving, seen []*Value, weight, bias *Value) *Value {
	y := b.Scalar(0)
	if bias != nil {
		y = b.perColumn(b.float32(bias), seen[0])
	}
	for tap, rows := range seen {
		factors := b.Reshape(b.Emit(Slice, Between(1, tap, tap+1), b.float32(weight)), rows.Shape[1])
		y = b.Apply(Add, y, b.Apply(Mul, rows, b.perColumn(factors, rows)))
	}
	if attr.SiLU {
		return silu(b, y)
	}
	return y
}

// earlier returns for each token the row of x that lies a distance before it, or zeros if its document starts after that.
// The rows of state, if there is one, come before those of x.
func (b *Builder) earlier(x, positions, state *Value, distance int) *Value {
	if distance == 0 {
		return x
	}
	index := b.Apply(Sub, b.Emit(Iota, x.Shape[0]), b.integer(distance))
	outside := b.Apply(Less, b.float32(index), b.Scalar(0))
	rows := b.rowsAt(x, b.Apply(Select, outside, b.integer(0), index))
	if state != nil {
		stored := b.rowsAt(state, b.Apply(Select, outside, b.Apply(Add, index, b.integer(state.Shape[0].Size)), b.integer(0)))
		rows = b.Apply(Select, b.perRow(outside, rows), stored, rows)
	}
	return b.unlessBeforeStart(rows, positions, distance)
}

// unlessBeforeStart zeroes the rows of the tokens whose document has no token at that distance before them.
func (b *Builder) unlessBeforeStart(rows, positions *Value, distance int) *Value {
	hidden := b.Apply(Less, b.float32(positions), b.Scalar(float64(distance)))
	return b.Apply(Select, b.perRow(hidden, rows), b.Scalar(0), rows)
}

func decomposeConvGrad(b *Builder, attr any, args []*Value) []*Value {
	wants := attr.(Convolving).Grads
	forward := []*Value{b.float32(args[0]), args[1], args[2], args[3]}
	grads := b.differentiateComposite(Conv, attr, forward, args[4:], []tensor.DType{wants[0], wants[1], 0, wants[2]})
	return []*Value{grads[0], grads[1], grads[3]}
}
