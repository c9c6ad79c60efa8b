package ir

import (
	"math"

	"github.com/shoal/shoal/tensor"
)

// decomposition writes a composite in primitives, and so defines what it means. It may leave results in float32.
// That of a backward composite is the gradient of its forward one's, so no derivative is written twice.
type decomposition func(b *Builder, attr any, args []*Value) []*Value

// Decompose appends the primitives that compute a composite which has no addend.
func (b *Builder) Decompose(op Op, attr any, args []*Value) []*Value {
	types := infer(&Node{Op: op, Attr: attr, Args: args, Origin: b.origin})
	results := ops[op].decompose(b, attr, args)
	for i, result := range results {
		if result != nil {
			results[i] = b.Cast(result, types[i].DType)
		}
	}
	return results
}

func (b *Builder) float32(x *Value) *Value { return b.Cast(x, tensor.Float32) }

func (b *Builder) integer(i int) *Value {
	return b.Emit(Constant, tensor.FromInt32s([]int32{int32(i)}))
}

// rowsAt returns the rows of a table at some indices.
func (b *Builder) rowsAt(table, indices *Value) *Value {
	return b.Emit(Gather, Lookup{Rows: table.Shape[0], Out: table.DType}, table, indices)
}

// perRow repeats v along the last dimension of like, and perColumn along all others.
func (b *Builder) perRow(v, like *Value) *Value {
	return b.Broadcast(v, v.Rank(), like.Shape[v.Rank():]...)
}

func (b *Builder) perColumn(v, like *Value) *Value {
	return b.Broadcast(v, 0, like.Shape[:like.Rank()-v.Rank()]...)
}

// sigmoid takes the exponential of -|x| only, so neither it nor its gradient overflows.
func sigmoid(b *Builder, x *Value) *Value {
	negative := b.Apply(Less, x, b.Scalar(0))
	small := b.Apply(Exp, b.Apply(Select, negative, x, b.Apply(Neg, x)))
	return b.Apply(Div, b.Apply(Select, negative, small, b.Scalar(1)), b.Apply(Add, b.Scalar(1), small))
}

func silu(b *Builder, x *Value) *Value { return b.Apply(Mul, x, sigmoid(b, x)) }

func gelu(b *Builder, x *Value) *Value { return gate(b, x, b.Apply(Erf, b.Scale(x, 1/math.Sqrt2))) }

func geluTanh(b *Builder, x *Value) *Value {
	cubic := b.Apply(Add, x, b.Scale(b.Apply(Mul, x, b.Apply(Mul, x, x)), 0.044715))
	return gate(b, x, b.Apply(Tanh, b.Scale(cubic, math.Sqrt2/math.SqrtPi)))
}

// gate returns x (1 + s) / 2.
func gate(b *Builder, x, s *Value) *Value {
	return b.Apply(Mul, b.Scale(x, 0.5), b.Apply(Add, b.Scalar(1), s))
}

func decomposeSumSquares(b *Builder, attr any, args []*Value) []*Value {
	x := b.float32(args[0])
	return []*Value{b.Emit(Sum, attr, b.Apply(Mul, x, x))}
}

func decomposeNorm(b *Builder, attr any, args []*Value) []*Value {
	norm, x := attr.(Normalization), b.float32(args[0])
	last := x.Rank() - 1
	mean := func(v *Value) *Value {
		return b.Apply(Div, b.Reduce(Sum, v, last, last+1), b.Scalar(float64(v.Shape[last].Size)))
	}
	if norm.Center {
		x = b.Apply(Sub, x, b.perRow(mean(x), x))
	}
	spread := b.Apply(Sqrt, b.Apply(Add, mean(b.Apply(Mul, x, x)), b.Scalar(float64(norm.Epsilon))))
	// XLA would store a quotient that it needs twice, but repeats a product.
	y := b.Apply(Mul, b.Apply(Mul, x, b.perRow(b.Apply(Div, b.Scalar(1), spread), x)), b.perColumn(b.float32(args[1]), x))
	if bias := args[2]; bias != nil {
		y = b.Apply(Add, y, b.perColumn(b.float32(bias), y))
	}
	return []*Value{y}
}

func decomposeNormGrad(b *Builder, attr any, args []*Value) []*Value {
	wants := attr.(Normalization).Grads
	anyBias := args[1] // the bias's value does not affect any gradient
	return b.differentiateComposite(Norm, attr, []*Value{b.float32(args[0]), args[1], anyBias}, args[2:3], wants[:])
}

// Finite raises -Inf to the lowest float32, which can be subtracted from -Inf without making a NaN.
func (b *Builder) Finite(x *Value) *Value { return b.Apply(Maximum, x, b.Scalar(-math.MaxFloat32)) }

// LogSumExp reduces the last dimension.
func (b *Builder) LogSumExp(x *Value) *Value {
	last := x.Rank() - 1
	top := b.Apply(Detach, b.Finite(b.Reduce(Max, x, last, last+1)))
	total := b.Reduce(Sum, b.Apply(Exp, b.Apply(Sub, x, b.perRow(top, x))), last, last+1)
	return b.Apply(Add, top, b.Apply(Log, total))
}

func (b *Builder) softCap(x *Value, limit float32) *Value {
	if limit == 0 {
		return x
	}
	return b.Scale(b.Apply(Tanh, b.Scale(x, 1/float64(limit))), float64(limit))
}

// Drop zeroes the elements of x whose hash falls below the rate, and scales up the rest.
func (b *Builder) Drop(x, hashes *Value, rate float32) *Value {
	dropped := b.Apply(Less, b.Apply(Uniform, hashes), b.Scalar(float64(rate)))
	return b.Apply(Select, dropped, b.Scalar(0), b.Scale(x, 1/(1-float64(rate))))
}

func decomposeLinearSoftmax(b *Builder, attr any, args []*Value) []*Value {
	return b.Softmax(b.logits(args[0], args[1], attr.(Softmax).As, attr.(Softmax).SoftCap), args[2])
}

func (b *Builder) logits(x, weight *Value, as tensor.DType, softCap float32) *Value {
	return b.softCap(b.Emit(MatMul, Product{TransposeB: true, As: as, Out: tensor.Float32}, x, weight), softCap)
}

// requireWithin returns the indices by looking them up, which refuses one that is out of range.
func (b *Builder) requireWithin(indices *Value, limit Dim) *Value {
	return b.Emit(Gather, Lookup{Rows: limit, Out: tensor.Int32}, b.Emit(Iota, limit), indices)
}

// Softmax returns the results of LinearSoftmax for logits that are held whole.
func (b *Builder) Softmax(logits, labels *Value) []*Value {
	classes := b.Emit(Iota, logits.Shape[1])
	labels = b.requireWithin(labels, logits.Shape[1])
	chosen := b.Apply(Equal, b.perColumn(b.float32(classes), logits), b.perRow(b.float32(labels), logits))
	return []*Value{b.LogSumExp(logits), b.Reduce(Sum, b.Apply(Select, chosen, logits, b.Scalar(0)), 1, 2)}
}

func decomposeLinearSoftmaxGrad(b *Builder, attr any, args []*Value) []*Value {
	wants := attr.(Softmax).Grads
	return append(b.differentiateComposite(LinearSoftmax, attr, args[:3], args[4:6], wants[:]), nil, nil)
}
