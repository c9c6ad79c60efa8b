package ir

import (
	"math"
	"slices"

	"github.com/shoal/shoal/tensor"
)

// gradientRule returns the gradients of a node's leading arguments; nil stands for zero.
type gradientRule func(p *pullback) []*Value

// gradientOf has a rule for each primitive with a float argument, and for the composites
// whose backward pass has a kernel. The others go through their decomposition.
func gradientOf(op Op) gradientRule {
	switch op {
	case Sign, Less, Equal:
		return func(*pullback) []*Value { return nil }
	case Cast, Add, RoundRandom, SumBatches:
		return each(func(p *pullback, _ int) *Value { return p.dy(0) })
	case Neg, Abs, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Sigmoid, SiLU, GELU, GELUTanh:
		return each(unaryGrad)
	case Sub:
		return each(subGrad)
	case Mul:
		return each(func(p *pullback, i int) *Value { return p.Apply(Mul, p.dy(0), p.node.Args[1-i]) })
	case Div:
		return each(divGrad)
	case Maximum, Minimum:
		return each(extremumGrad)
	case Select:
		return each(selectGrad)
	case Reshape:
		return each(func(p *pullback, _ int) *Value { return p.Reshape(p.dy(0), p.node.Args[0].Shape...) })
	case Transpose:
		return each(transposeGrad)
	case Broadcast:
		return each(broadcastGrad)
	case Slice:
		return each(sliceGrad)
	case Overlay:
		return each(overlayGrad)
	case Concat:
		return each(concatGrad)
	case Sum:
		return each(func(p *pullback, _ int) *Value { return p.unreduce(p.dy(0)) })
	case Max:
		return each(maxGrad)
	case MatMul:
		return each(matMulGrad)
	case Gather:
		return each(gatherGrad)
	case Scatter:
		return each(scatterGrad)
	case Opaque:
		return opaqueGrad
	case Redistribute:
		return func(p *pullback) []*Value {
			return []*Value{p.Emit(Redistribute, p.node.Attr, p.dy(0), p.node.Args[0])}
		}
	case Norm:
		return normGrad
	case Rope:
		return ropeGrad
	case Attention:
		return attentionGrad
	case LinearSoftmax:
		return linearSoftmaxGrad
	}
	return throughDecomposition
}

func unaryGrad(p *pullback, _ int) *Value {
	x, y, dy := p.node.Args[0], p.node.Results[0], p.dy(0)
	times := func(slope *Value) *Value { return p.Apply(Mul, dy, slope) }
	switch p.node.Op {
	case Neg:
		return p.Apply(Neg, dy)
	case Abs:
		return times(p.Apply(Sign, x))
	case Sqrt:
		return p.Apply(Div, dy, p.Scale(y, 2))
	case Exp:
		return times(y)
	case Log:
		return p.Apply(Div, dy, x)
	case Sin:
		return times(p.Apply(Cos, x))
	case Cos:
		return times(p.Apply(Neg, p.Apply(Sin, x)))
	case Tanh:
		return times(p.Apply(Sub, p.Scalar(1), p.Apply(Mul, y, y)))
	case Erf:
		return times(p.Scale(p.Apply(Exp, p.Apply(Neg, p.Apply(Mul, x, x))), 2/math.SqrtPi))
	case Sigmoid:
		return times(p.Apply(Mul, y, p.Apply(Sub, p.Scalar(1), y)))
	case SiLU:
		return p.Apply(SiLUGrad, x, dy)
	case GELU:
		return p.Apply(GELUGrad, x, dy)
	}
	return p.Apply(GELUTanhGrad, x, dy)
}

// each applies rule to the arguments whose gradient is wanted.
func each(rule func(p *pullback, arg int) *Value) gradientRule {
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
	return p.Apply(Neg, p.Apply(Mul, scaled, p.node.Results[0]))
}

// extremumGrad splits the gradient evenly at a tie, as PyTorch does.
func extremumGrad(p *pullback, i int) *Value {
	low, high := p.node.Args[1-i], p.node.Args[i]
	if p.node.Op == Minimum {
		low, high = high, low
	}
	return p.Apply(Mul, p.dy(0), p.Apply(Add, p.Apply(Less, low, high), p.Scale(p.Apply(Equal, low, high), 0.5)))
}

func selectGrad(p *pullback, i int) *Value {
	if i == 0 {
		return nil
	}
	args := []*Value{p.node.Args[0], p.Scalar(0), p.Scalar(0)}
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
	return p.Emit(Overlay, p.node.Attr, p.Zeros(Type{p.dy(0).DType, p.node.Args[0].Shape}), p.dy(0))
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
	return p.Broadcast(v, r.From, p.node.Args[0].Shape[r.From:r.To]...)
}

func maxGrad(p *pullback, _ int) *Value {
	r := p.node.Attr.(Reduction)
	r.Out = tensor.Float32
	winners := p.Apply(Equal, p.node.Args[0], p.unreduce(p.node.Results[0]))
	return p.Apply(Mul, winners, p.unreduce(p.Apply(Div, p.dy(0), p.Emit(Sum, r, winners))))
}

func matMulGrad(p *pullback, i int) *Value {
	a, b, dy, forward := p.node.Args[0], p.node.Args[1], p.dy(0), p.node.Attr.(Product)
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
	return p.Emit(Scatter, Lookup{Rows: p.node.Args[0].Shape[0], Out: p.wants[0]}, p.dy(0), p.node.Args[1], nil)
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

func normGrad(p *pullback) []*Value {
	attr := p.node.Attr.(Normalization)
	attr.Grads = [3]tensor.DType(p.wants)
	return p.EmitAll(NormGrad, attr, p.node.Args[0], p.node.Args[1], p.dy(0), nil)
}

func ropeGrad(p *pullback) []*Value {
	if p.wants[1] != 0 || p.wants[2] != 0 {
		return throughDecomposition(p)
	}
	return []*Value{p.Emit(Rope, !p.node.Attr.(bool), p.dy(0), p.node.Args[1], p.node.Args[2])}
}

func attentionGrad(p *pullback) []*Value {
	dOut := p.Cast(p.dy(0), p.node.Results[0].DType)
	return p.EmitAll(AttentionGrad, p.node.Attr, slices.Concat(p.node.Args, p.node.Results, []*Value{dOut})...)
}

func linearSoftmaxGrad(p *pullback) []*Value {
	attr := p.node.Attr.(Softmax)
	attr.Grads[0] = p.wants[0]
	if p.wants[1] != 0 {
		attr.Grads[1] = tensor.Float32 // it is summed over chunks of rows
	}
	args := append(slices.Clone(p.node.Args), p.node.Results[0], p.dy(0), p.dy(1), nil)
	return p.EmitAll(LinearSoftmaxGrad, attr, args...)[:2]
}
