package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// MatMul multiplies a [m k] by b [k n], or two stacks of such matrices with the same
// leading dimensions. It accumulates in float32.
func MatMul(a, b Value) Value { return matMul(a, b, false) }

// MatMulT multiplies a [m k] by the transpose of b [n k], as a linear layer does.
func MatMulT(a, b Value) Value { return matMul(a, b, true) }

func matMul(x, y Value, transposeY bool) Value {
	dtype := tensor.Wider(x.DType(), y.DType())
	return apply("MatMul", ir.MatMul, ir.Product{TransposeB: transposeY, As: dtype, Out: dtype}, x, y)
}

// RMSNorm divides x by its root mean square along the last dimension, and scales it by weight.
func RMSNorm(x, weight Value, epsilon float64) Value {
	return derive("RMSNorm", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Emit(ir.Norm, ir.Normalization{Epsilon: float32(epsilon)}, args[0], args[1], nil)
	}, x, weight)
}

// LayerNorm standardises x along the last dimension, scales it by weight and adds bias.
func LayerNorm(x, weight, bias Value, epsilon float64) Value {
	return apply("LayerNorm", ir.Norm, ir.Normalization{Epsilon: float32(epsilon), Center: true}, x, weight, bias)
}

// LogitOptions adjusts LinearCrossEntropy. The zero value is the usual form.
type LogitOptions struct {
	// SoftCap, unless 0, replaces each logit l with SoftCap × tanh(l / SoftCap).
	SoftCap float64
}

// LinearCrossEntropy returns, for each row of x [rows width], the float32 cross-entropy
// of the logits x·weightᵀ against its int32 label. The logits are made a chunk of rows at
// a time and never held whole. A label that is not a row of weight fails the run.
func LinearCrossEntropy(x, weight, labels Value, options LogitOptions) Value {
	return derive("LinearCrossEntropy", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		dtype := tensor.Wider(x.DType(), weight.DType())
		attr := ir.Softmax{As: dtype, SoftCap: float32(options.SoftCap)}
		softmax := b.EmitAll(ir.LinearSoftmax, attr, b.Cast(args[0], dtype), args[1], args[2])
		return b.Apply(ir.Sub, softmax...)
	}, x, weight, labels)
}

// CrossEntropy is LinearCrossEntropy for float32 logits [rows classes] that are already at hand.
func CrossEntropy(logits, labels Value) Value {
	return derive("CrossEntropy", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		if args[0].Rank() != 2 || args[1].Rank() != 1 {
			b.Failf("CrossEntropy", "shapes %v and %v are not a matrix and a vector", args[0].Shape, args[1].Shape)
		}
		return b.Apply(ir.Sub, b.Softmax(args[0], args[1])...)
	}, logits, labels)
}
