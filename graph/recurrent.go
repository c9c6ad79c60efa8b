package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Softplus returns log(1 + exp(x)). It neither overflows for a large x nor loses its digits for a very negative one.
func Softplus(x Value) Value {
	return derive("Softplus", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		if !x.DType().IsFloat() {
			b.Failf("Softplus", "argument 1 is %v, not a float; cast it", x)
		}
		return b.Cast(b.Softplus(b.Cast(args[0], tensor.Float32)), x.DType())
	}, x)
}

// ConvOptions adjusts CausalConv. The zero value is the plain convolution.
type ConvOptions struct {
	// Bias, if set, is added to each token. It is [channels].
	Bias Value
	// SiLU applies that activation to the result.
	SiLU bool
}

// CausalConv convolves each channel of x [tokens channels] with its row of weight [channels taps]. The last tap multiplies
// the token itself, and the others the tokens before it. positions is as in Attention, and no token sees another document.
func CausalConv(x, weight, positions Value, options ConvOptions) Value {
	return withOptional("CausalConv", ir.Conv, ir.Convolving{SiLU: options.SiLU}, []Value{x, weight, positions}, options.Bias)[0]
}

// DeltaRule is the gated delta rule over a flat run of documents, in memory that is linear in the tokens. Each head has a
// matrix S [keySize valueSize], which is zero at the start of a document. Each token updates it and then reads it:
//
//	S = exp(logDecay) × S
//	S = S + beta × kᵀ(v - kS)
//	out = qS
//
// v and the result are [tokens heads valueSize]. q and k are [tokens keyHeads keySize], and neighbouring heads share a key
// head. k should be no longer than 1. logDecay, which is at most 0, and beta are float32 [tokens heads]. positions is as in
// Attention. The gradient has no gradient of its own.
func DeltaRule(q, k, v, logDecay, beta, positions Value) Value {
	return apply("DeltaRule", ir.Scan, nil, q, k, v, logDecay, positions, beta)
}

// StateSpace is Mamba-2's scan. It is DeltaRule with c, b and x for q, k and v, except that a token simply adds bᵀx to the
// decayed state. The caller multiplies x by the step size.
func StateSpace(c, b, x, logDecay, positions Value) Value {
	return withOptional("StateSpace", ir.Scan, nil, []Value{c, b, x, logDecay, positions}, Value{})[0]
}

// withOptional builds one node of an op that has up to two results. Its last arguments are absent where they are the zero Value.
func withOptional(name string, op ir.Op, attr any, args []Value, optional ...Value) []Value {
	var all []*ir.Value
	for _, arg := range args {
		all = append(all, arg.v)
	}
	for _, arg := range optional {
		all = append(all, arg.v)
		if arg.g != nil {
			args = append(args, arg)
		}
	}
	return graphOf(args).several(name, 2, args, func(b *ir.Builder, _ []*ir.Value) []*ir.Value {
		return b.EmitAll(op, attr, all...)
	})
}

// required makes x an error of other's graph if it is the zero Value, which withOptional would take for an absent one.
func required(x, other Value) Value {
	if x.g == nil {
		x.g = other.g
	}
	return x
}
