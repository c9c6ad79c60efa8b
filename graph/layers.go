package graph

import (
	"cmp"
	"math"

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

// RoPE rotates each head of x [tokens heads size], pairing element i with element
// i + size/2. cos and sin are float32 [tokens size/2].
func RoPE(x, cos, sin Value) Value { return apply("RoPE", ir.Rope, false, x, cos, sin) }

// AttentionOptions adjusts Attention. The zero value is the usual form.
type AttentionOptions struct {
	// Scale multiplies the scores. Zero means 1/√size.
	Scale float64
	// Window is the most tokens that one sees, itself included. Zero means its whole document.
	Window int
	// SoftCap, unless 0, replaces each scaled score s with SoftCap × tanh(s / SoftCap).
	SoftCap float64
	// Dropout is the rate at which attention weights are dropped.
	Dropout float64
	// Keys holds a random int32 for each token. It is needed only with Dropout.
	Keys Value
}

func (o AttentionOptions) attr(q Value) ir.Attending {
	scale := cmp.Or(o.Scale, 1/math.Sqrt(float64(q.Dim(-1).Size())))
	return ir.Attending{Scale: float32(scale), Dropout: float32(o.Dropout), Window: o.Window, SoftCap: float32(o.SoftCap)}
}

// Attention is causal attention over a flat run of documents, in memory that is linear
// in the tokens. q is [tokens heads size]; k and v may have fewer heads, each shared by a
// group. positions gives each token's index in its document, so a 0 starts a new one, and
// no token sees another document.
func Attention(q, k, v, positions Value, options AttentionOptions) Value {
	args, attr := []Value{q, k, v, positions}, options.attr(q)
	if options.Dropout != 0 {
		args = append(args, Hash(Reshape(options.Keys, q.Dim(0), Fixed(1)), q.g.Iota(q.Dim(1))))
	}
	return derive("Attention", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Emit(ir.Attention, attr, append(args, nil)[:5]...)
	}, args...)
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

// CachedAttention is Attention for one document that arrives a few tokens at a time. keys and values, both
// [heads capacity size], hold the k and v of each earlier position. It returns them with those of these tokens put in:
// written back to the variables that they were read from, they are updated in place. positions count up by one, and
// one outside the capacity fails the run. What the caches hold beyond them is ignored, if it is finite.
func CachedAttention(q, k, v, positions, keys, values Value, options AttentionOptions) (out, newKeys, newValues Value) {
	args, attr := []Value{q, k, v, positions, keys, values}, options.attr(q)
	all := graphOf(args).several("CachedAttention", 3, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.EmitAll(ir.CachedAttention, attr, args...)
	})
	return all[0], all[1], all[2]
}
