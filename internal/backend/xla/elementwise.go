package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func (*lowering) cast(n *ir.Node, args []hlo.Value) hlo.Value {
	if n.Results[0].DType.IsFloat() {
		return args[0].To(hlo.F32)
	}
	return args[0]
}

// sign gives 0 for a NaN.
func (l *lowering) sign(_ *ir.Node, args []hlo.Value) hlo.Value {
	return l.Scalar(hlo.F32, 0).Less(args[0]).To(hlo.F32).Sub(args[0].Less(0).To(hlo.F32))
}

func (*lowering) roundRandom(n *ir.Node, args []hlo.Value) hlo.Value {
	const quiet = 1 << 22
	x, dropped := args[0], 1<<(23-int(n.Attr.(ir.Mantissa)))-1
	bits := x.As(hlo.U32)
	raised := bits.Add(args[1].As(hlo.U32).And(dropped))
	return raised.Where(x.Equal(x), bits.Or(quiet)).And(math.MaxUint32 - dropped).As(hlo.F32)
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
