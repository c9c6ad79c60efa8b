package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

var sameMeaning = map[ir.Op]string{
	ir.Neg: "negate", ir.Abs: "abs", ir.Sqrt: "sqrt", ir.Exp: "exponential", ir.Log: "log", ir.Sin: "sine",
	ir.Cos: "cosine", ir.Tanh: "tanh", ir.Add: "add", ir.Sub: "subtract", ir.Mul: "multiply", ir.Div: "divide",
	ir.Maximum: "maximum", ir.Minimum: "minimum",
}

func (l *lowering) elementwise(n *ir.Node, args []hlo.Value) hlo.Value {
	for i, arg := range n.Args {
		if arg.DType.IsFloat() {
			args[i] = args[i].To(hlo.F32)
		}
	}
	x := args[0]
	switch n.Op {
	case ir.Cast:
		if n.Results[0].DType.IsFloat() {
			return x.To(hlo.F32)
		}
		return x
	case ir.Sign: // of a NaN it is 0
		return l.Scalar(hlo.F32, 0).Less(x).To(hlo.F32).Sub(x.Less(0).To(hlo.F32))
	case ir.Erf:
		return x.Erf()
	case ir.Less:
		return x.Less(args[1])
	case ir.Equal:
		return x.Equal(args[1])
	case ir.Select:
		return args[2].Where(x.Equal(0), args[1])
	case ir.Hash:
		return hash(x, args[1])
	case ir.Uniform:
		return uniform(x)
	case ir.RoundRandom:
		const quiet = 1 << 22
		dropped, bits := 1<<(23-int(n.Attr.(ir.Mantissa)))-1, x.As(hlo.U32)
		raised := bits.Add(args[1].As(hlo.U32).And(dropped))
		return raised.Where(x.Equal(x), bits.Or(quiet)).And(math.MaxUint32 - dropped).As(hlo.F32)
	}
	if len(args) == 2 {
		return x.Apply(sameMeaning[n.Op], args[1])
	}
	return x.Apply(sameMeaning[n.Op])
}

// hash and uniform give the bits that package kernel's do, so that dropout is the same on every back end.
func hash(key, counter hlo.Value) hlo.Value {
	mix := func(x hlo.Value) hlo.Value {
		x = x.Apply("xor", x.Right(16)).Mul(0x7feb352d)
		x = x.Apply("xor", x.Right(15)).Mul(0x846ca68b)
		return x.Apply("xor", x.Right(16))
	}
	return mix(key.As(hlo.U32).Apply("xor", mix(counter.As(hlo.U32).Add(0x9e3779b9)))).As(hlo.I32)
}

func uniform(hash hlo.Value) hlo.Value { return hash.Right(8).To(hlo.F32).Mul(0x1p-24) }

// softCap also returns the slope of the result, which does not exist if there is no cap.
func softCap(x hlo.Value, limit float32) (capped, slope hlo.Value) {
	if limit == 0 {
		return x, slope
	}
	t := x.Div(float64(limit)).Apply("tanh")
	return t.Mul(float64(limit)), t.Mul(t).Apply("negate").Add(1)
}

// chain multiplies a gradient by softCap's slope.
func chain(gradient, slope hlo.Value) hlo.Value {
	if !slope.Exists() {
		return gradient
	}
	return gradient.Mul(slope)
}
