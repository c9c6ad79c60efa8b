package ir

import (
	"math"
	"slices"

	"github.com/shoal/shoal/tensor"
)

// gradientRule returns the gradients of a node's leading arguments; nil stands for zero.
type gradientRule func(p *pullback) []*Value

// argumentRule returns the gradient of one argument, or nil for zero.
type argumentRule func(p *pullback, arg int) *Value

// each applies rule to the arguments whose gradient is wanted.
func each(rule argumentRule) gradientRule {
	return func(p *pullback) []*Value {
		grads := make([]*Value, len(p.wants))
		for i, dtype := range p.wants {
			if dtype != 0 {
				grads[i] = rule(p, i)
			}
		}
		return grads
	}
}

// x and y are the node's first argument and result, and times applies the chain rule to a slope.
func (p *pullback) x() *Value                 { return p.node.Args[0] }
func (p *pullback) y() *Value                 { return p.node.Results[0] }
func (p *pullback) times(slope *Value) *Value { return p.Apply(Mul, p.dy(0), slope) }

func zeroGrad(*pullback, int) *Value        { return nil }
func sameGrad(p *pullback, _ int) *Value    { return p.dy(0) }
func negGrad(p *pullback, _ int) *Value     { return p.Apply(Neg, p.dy(0)) }
func absGrad(p *pullback, _ int) *Value     { return p.times(p.Apply(Sign, p.x())) }
func sqrtGrad(p *pullback, _ int) *Value    { return p.Apply(Div, p.dy(0), p.Scale(p.y(), 2)) }
func expGrad(p *pullback, _ int) *Value     { return p.times(p.y()) }
func logGrad(p *pullback, _ int) *Value     { return p.Apply(Div, p.dy(0), p.x()) }
func sinGrad(p *pullback, _ int) *Value     { return p.times(p.Apply(Cos, p.x())) }
func cosGrad(p *pullback, _ int) *Value     { return p.times(p.Apply(Neg, p.Apply(Sin, p.x()))) }
func mulGrad(p *pullback, i int) *Value     { return p.times(p.node.Args[1-i]) }
func reshapeGrad(p *pullback, _ int) *Value { return p.Reshape(p.dy(0), p.x().Shape...) }
func sumGrad(p *pullback, _ int) *Value     { return p.unreduce(p.dy(0)) }

func tanhGrad(p *pullback, _ int) *Value {
	return p.times(p.Apply(Sub, p.Scalar(1), p.Apply(Mul, p.y(), p.y())))
}

func erfGrad(p *pullback, _ int) *Value {
	return p.times(p.Scale(p.Apply(Exp, p.Apply(Neg, p.Apply(Mul, p.x(), p.x()))), 2/math.SqrtPi))
}

func sigmoidGrad(p *pullback, _ int) *Value {
	return p.times(p.Apply(Mul, p.y(), p.Apply(Sub, p.Scalar(1), p.y())))
}

// gradIs is the rule of an activation whose gradient is an op of x and dy.
func gradIs(op Op) argumentRule {
	return func(p *pullback, _ int) *Value { return p.Apply(op, p.x(), p.dy(0)) }
}

func subGrad(p *pullback, i int) *Value {
	if i == 0 {
		return p.dy(0)
	}
	return p.Apply(Neg, p.dy(0))
}

func divGrad(p *pullback, i int) *Value {
	scaled := p.Apply(Div, p.dy(0), p.node.Args[1])
	if i == 0 {
		return scaled
	}
	return p.Apply(Neg, p.Apply(Mul, scaled, p.y()))
}

// extremumGrad splits the gradient evenly at a tie, as PyTorch does.
func extremumGrad(p *pullback, i int) *Value {
	low, high := p.node.Args[1-i], p.node.Args[i]
	if p.node.Op == Minimum {
		low, high = high, low
	}
	return p.times(p.Apply(Add, p.Apply(Less, low, high), p.Scale(p.Apply(Equal, low, high), 0.5)))
}

func selectGrad(p *pullback, i int) *Value {
	if i == 0 {
		return nil
	}
	args := []*Value{p.x(), p.Scalar(0), p.Scalar(0)}
	args[i] = p.dy(0)
	return p.Apply(Select, args...)
}

func transposeGrad(p *pullback, _ int) *Value {
	order := p.node.Attr.([]int)
	inverse := make([]int, len(order))
	for to, from := range order {
		inverse[from] = to
	}
	return p.Emit(Transpose, inverse, p.dy(0))
}

func broadcastGrad(p *pullback, _ int) *Value {
	insert := p.node.Attr.(Insertion)
	return p.Emit(Sum, Reduction{From: insert.At, To: insert.At + len(insert.Dims), Out: p.wants[0]}, p.dy(0))
}

func sliceGrad(p *pullback, _ int) *Value {
	return p.Emit(Overlay, p.node.Attr, p.Zeros(Type{p.dy(0).DType, p.x().Shape}), p.dy(0))
}

func overlayGrad(p *pullback, i int) *Value {
	if i == 0 {
		return p.Emit(Overlay, p.node.Attr, p.dy(0), p.Zeros(Type{p.dy(0).DType, p.node.Args[1].Shape}))
	}
	return p.Emit(Slice, p.node.Attr, p.dy(0))
}

func concatGrad(p *pullback, i int) *Value {
	dim, start, end := p.node.Attr.(int), 0, 0
	for _, part := range p.node.Args[:i+1] {
		start, end = end, end+part.Shape[dim].Size
	}
	return p.Emit(Slice, Between(dim, start, end), p.dy(0))
}

// unreduce repeats v along the dimensions that the node's reduction removed.
func (p *pullback) unreduce(v *Value) *Value {
	r := p.node.Attr.(Reduction)
	return p.Broadcast(v, r.From, p.x().Shape[r.From:r.To]...)
}

func maxGrad(p *pullback, _ int) *Value {
	r := p.node.Attr.(Reduction)
	r.Out = tensor.Float32
	winners := p.Apply(Equal, p.x(), p.unreduce(p.y()))
	return p.Apply(Mul, winners, p.unreduce(p.Apply(Div, p.dy(0), p.Emit(Sum, r, winners))))
}

func matMulGrad(p *pullback, i int) *Value {
	a, b, dy, forward := p.x(), p.node.Args[1], p.dy(0), p.node.Attr.(Product)
	multiply := func(x *Value, transposeX bool, y *Value, transposeY bool) *Value {
		return p.Emit(MatMul, Product{transposeX, transposeY, forward.As, p.wants[i]}, x, y)
	}
	switch {
	case i == 0 && forward.TransposeA:
		return multiply(b, forward.TransposeB, dy, true)
	case i == 0:
		return multiply(dy, false, b, !forward.TransposeB)
	case forward.TransposeB:
		return multiply(dy, true, a, forward.TransposeA)
	}
	return multiply(a, !forward.TransposeA, dy, false)
}

func gatherGrad(p *pullback, _ int) *Value {
	return p.Emit(Scatter, Lookup{Rows: p.x().Shape[0], Out: p.wants[0]}, p.dy(0), p.node.Args[1], nil)
}

func scatterGrad(p *pullback, _ int) *Value {
	return p.Emit(Gather, Lookup{Rows: p.dy(0).Shape[0], Out: p.wants[0]}, p.dy(0), p.node.Args[1])
}

func opaqueGrad(p *pullback) []*Value {
	n, forward := p.node, p.node.Attr.(*Callback)
	n.require(forward.Grad != nil, "%s has no gradient; give it one, or detach its arguments", forward.Name)
	args := slices.Concat(n.Args, n.Results)
	for i, result := range n.Results {
		args = append(args, p.Cast(p.dy(i), result.DType))
	}
	argCount, resultCount := len(n.Args), len(n.Results)
	backward := &Callback{Name: "the gradient of " + forward.Name, Results: make([]Type, argCount)}
	backward.Run = func(all, dArgs []*tensor.Tensor) error {
		return forward.Grad(all[:argCount], all[argCount:argCount+resultCount], all[argCount+resultCount:], dArgs)
	}
	for i, arg := range n.Args {
		if p.wants[i] != 0 {
			backward.Results[i] = arg.Type
		}
	}
	return p.EmitAll(Opaque, backward, args...)
}

func redistributeGrad(p *pullback) []*Value {
	return []*Value{p.Emit(Redistribute, p.node.Attr, p.dy(0), p.x())}
}

func normGrad(p *pullback) []*Value {
	attr := p.node.Attr.(Normalization)
	attr.Grads = [3]tensor.DType(p.wants)
	return p.EmitAll(NormGrad, attr, p.x(), p.node.Args[1], p.dy(0), nil)
}

// softmaxGrads returns the types of the gradients of the states and the weight that logits are made from.
func (p *pullback) softmaxGrads() [2]tensor.DType {
	grads := [2]tensor.DType{p.wants[0]}
	if p.wants[1] != 0 {
		grads[1] = tensor.Float32 // it is summed over chunks of rows
	}
	return grads
}

func linearSoftmaxGrad(p *pullback) []*Value {
	attr := p.node.Attr.(Softmax)
	attr.Grads = p.softmaxGrads()
	args := append(slices.Clone(p.node.Args), p.y(), p.dy(0), p.dy(1), nil)
	return p.EmitAll(LinearSoftmaxGrad, attr, args...)[:2]
}
