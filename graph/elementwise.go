package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// elementwise broadcasts args to one shape by NumPy's rule and applies op.
func elementwise(op ir.Op, args ...Value) Value {
	return derive(op.String(), func(b *ir.Builder, args []*ir.Value) *ir.Value {
		var shape ir.Shape
		for _, arg := range args {
			shape = stretch(shape, arg.Shape)
		}
		expanded := make([]*ir.Value, len(args))
		for i, arg := range args {
			expanded[i] = arg
			if arg.Rank() == 0 {
				continue
			}
			var fits bool
			expanded[i], fits = b.Expand(arg, shape)
			if !fits {
				b.Failf(op.String(), "shapes %v and %v do not broadcast", shape, arg.Shape)
			}
		}
		return b.Apply(op, expanded...)
	}, args...)
}

// stretch returns the shape that a and b broadcast to, if they do.
func stretch(a, b ir.Shape) ir.Shape {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := a.Splice(0, 0)
	for i, dim := range b {
		if at := len(a) - len(b) + i; shape[at] == ir.Fixed(1) {
			shape[at] = dim
		}
	}
	return shape
}

// Cast converts x to a float type. It is a rounding point that no optimisation moves.
func Cast(x Value, dtype tensor.DType) Value {
	return derive("Cast", func(b *ir.Builder, args []*ir.Value) *ir.Value { return b.Cast(args[0], dtype) }, x)
}

// Detach returns x as a value through which no gradient flows.
func Detach(x Value) Value { return elementwise(ir.Detach, x) }

// Add returns a + b, for floats or int32s. Like every elementwise op it broadcasts as
// NumPy does and gives the wider type of its operands, except that a scalar never
// widens a tensor.
func Add(a, b Value) Value { return elementwise(ir.Add, a, b) }

// Sub returns a - b, for floats or int32s.
func Sub(a, b Value) Value { return elementwise(ir.Sub, a, b) }

// Mul returns a × b.
func Mul(a, b Value) Value { return elementwise(ir.Mul, a, b) }

// Div returns a / b.
func Div(a, b Value) Value { return elementwise(ir.Div, a, b) }

// Scale returns x times a constant.
func Scale(x Value, factor float64) Value { return Mul(x, x.g.Scalar(factor)) }

// Maximum returns the larger of a and b, or NaN if either is.
func Maximum(a, b Value) Value { return elementwise(ir.Maximum, a, b) }

// Minimum returns the smaller of a and b, or NaN if either is.
func Minimum(a, b Value) Value { return elementwise(ir.Minimum, a, b) }

// Less returns 1 where a < b and 0 elsewhere.
func Less(a, b Value) Value { return elementwise(ir.Less, a, b) }

// Equal returns 1 where a == b and 0 elsewhere.
func Equal(a, b Value) Value { return elementwise(ir.Equal, a, b) }

// Select returns a where the condition is not 0, and b elsewhere.
func Select(condition, a, b Value) Value { return elementwise(ir.Select, condition, a, b) }

// Neg returns -x.
func Neg(x Value) Value { return elementwise(ir.Neg, x) }

// Abs returns |x|.
func Abs(x Value) Value { return elementwise(ir.Abs, x) }

// Sign returns -1, 0 or 1; for NaN, 0.
func Sign(x Value) Value { return elementwise(ir.Sign, x) }

// Sqrt returns the square root.
func Sqrt(x Value) Value { return elementwise(ir.Sqrt, x) }

// Exp returns e to the power x.
func Exp(x Value) Value { return elementwise(ir.Exp, x) }

// Log returns the natural logarithm.
func Log(x Value) Value { return elementwise(ir.Log, x) }

// Sin returns the sine.
func Sin(x Value) Value { return elementwise(ir.Sin, x) }

// Cos returns the cosine.
func Cos(x Value) Value { return elementwise(ir.Cos, x) }

// Tanh returns the hyperbolic tangent.
func Tanh(x Value) Value { return elementwise(ir.Tanh, x) }

// Erf returns the error function.
func Erf(x Value) Value { return elementwise(ir.Erf, x) }

// Sigmoid returns 1 / (1 + exp(-x)).
func Sigmoid(x Value) Value { return elementwise(ir.Sigmoid, x) }

// ReLU returns x where it is positive and 0 elsewhere. Its gradient at 0 is 0.
func ReLU(x Value) Value {
	zero := x.g.Scalar(0)
	return Select(Equal(x, zero), zero, Maximum(x, zero))
}

// SiLU returns x × Sigmoid(x).
func SiLU(x Value) Value { return elementwise(ir.SiLU, x) }

// GELU returns x times the normal distribution function at x.
func GELU(x Value) Value { return elementwise(ir.GELU, x) }

// GELUTanh returns GELU by the tanh approximation that GPT-2 uses.
func GELUTanh(x Value) Value { return elementwise(ir.GELUTanh, x) }

// Hash mixes two int32s into a pseudo-random one. Random numbers here are counter-based:
// a function of keys and logical positions, and so the same on any layout.
func Hash(key, counter Value) Value { return elementwise(ir.Hash, key, counter) }

// Dropout zeroes each element of x [rows width] with probability rate and scales up the
// rest. keys holds an int32 for each row; equal keys drop the same columns.
func Dropout(x, keys Value, rate float64) Value {
	return derive("Dropout", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		x, keys := args[0], args[1]
		switch {
		case !(rate >= 0 && rate < 1):
			b.Failf("Dropout", "rate %v is outside [0, 1)", rate)
		case x.Rank() != 2 || !keys.Shape.Equal(x.Shape[:1]):
			b.Failf("Dropout", "%v and %v are not [rows width] and [rows]", x.Shape, keys.Shape)
		case rate == 0:
			return x
		}
		columns := b.Broadcast(b.Emit(ir.Iota, x.Shape[1]), 0, x.Shape[0])
		return b.Drop(x, b.Apply(ir.Hash, b.Broadcast(keys, 1, x.Shape[1]), columns), float32(rate))
	}, x, keys)
}
