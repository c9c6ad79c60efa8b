package kernel

import (
	"math"

	"github.com/shoal/shoal/internal/base/half"
	"github.com/shoal/shoal/tensor"
)

func plainVector() vectorRoutines {
	r := vectorRoutines{vectorOps: plainVectorOps(), splat: splatPlain}
	move := unaryPlain(func(a float32) float32 { return a })
	r.toLanes[tensor.Float32], r.fromLanes[tensor.Float32] = move, move
	r.toLanes[tensor.Int32], r.fromLanes[tensor.Int32] = move, move
	r.toLanes[tensor.BFloat16] = toLanesPlain(half.FromBFloat16)
	r.toLanes[tensor.Float16] = toLanesPlain(half.FromFloat16)
	r.fromLanes[tensor.BFloat16] = fromLanesPlain(half.ToBFloat16)
	r.fromLanes[tensor.Float16] = fromLanesPlain(half.ToFloat16)
	r.moments[tensor.Float32] = momentsPlain(func(x float32) float32 { return x })
	r.moments[tensor.BFloat16] = momentsPlain(half.FromBFloat16)
	r.moments[tensor.Float16] = momentsPlain(half.FromFloat16)
	return r
}

func plainVectorOps() [vectorOpCount]vectorFunc {
	return [...]vectorFunc{
		OpNeg:      unaryPlain(func(a float32) float32 { return -a }),
		OpAbs:      widePlain(math.Abs),
		OpSign:     unaryPlain(func(a float32) float32 { return indicator(a > 0) - indicator(a < 0) }),
		OpSqrt:     widePlain(math.Sqrt),
		OpExp:      widePlain(math.Exp),
		OpLog:      widePlain(math.Log),
		OpSin:      widePlain(math.Sin),
		OpCos:      widePlain(math.Cos),
		OpTanh:     widePlain(math.Tanh),
		OpErf:      widePlain(math.Erf),
		OpSigmoid:  widePlain(sigmoid),
		OpSilu:     widePlain(func(x float64) float64 { return x * sigmoid(x) }),
		OpGelu:     widePlain(func(x float64) float64 { return x * normalCDF(x) }),
		OpGeluTanh: widePlain(func(x float64) float64 { return x * sigmoid(geluTanhLogit(x)) }),

		OpRoundBFloat16: unaryPlain(func(a float32) float32 { return roundTo(tensor.BFloat16, a) }),
		OpRoundFloat16:  unaryPlain(func(a float32) float32 { return roundTo(tensor.Float16, a) }),
		OpIntToFloat:    unaryPlain(func(a float32) float32 { return float32(int32(math.Float32bits(a))) }),
		OpUniform:       unaryPlain(func(a float32) float32 { return Uniform(math.Float32bits(a)) }),

		OpSiluGrad:     gradPlain(siluSlope),
		OpGeluGrad:     gradPlain(geluSlope),
		OpGeluTanhGrad: gradPlain(geluTanhSlope),

		OpAdd:     binaryPlain(func(a, b float32) float32 { return a + b }),
		OpSub:     binaryPlain(func(a, b float32) float32 { return a - b }),
		OpMul:     binaryPlain(func(a, b float32) float32 { return a * b }),
		OpDiv:     binaryPlain(func(a, b float32) float32 { return a / b }),
		OpMaximum: binaryPlain(func(a, b float32) float32 { return max(a, b) }),
		OpMinimum: binaryPlain(func(a, b float32) float32 { return min(a, b) }),
		OpLess:    binaryPlain(func(a, b float32) float32 { return indicator(a < b) }),
		OpEqual:   binaryPlain(func(a, b float32) float32 { return indicator(a == b) }),
		OpIntAdd:  integerPlain(func(a, b uint32) uint32 { return a + b }),
		OpIntSub:  integerPlain(func(a, b uint32) uint32 { return a - b }),
		OpHash:    integerPlain(Hash),

		OpRoundRandom: ternaryPlain(roundRandom),
		OpSelect:      ternaryPlain(choose),
		opMulAdd:      ternaryPlain(func(a, b, c float32) float32 { return float32(a*b) + c }),
		opMulSub:      ternaryPlain(func(a, b, c float32) float32 { return float32(a*b) - c }),
		opMulSubFrom:  ternaryPlain(func(a, b, c float32) float32 { return c - float32(a*b) }),
	}
}

func indicator(holds bool) float32 {
	if holds {
		return 1
	}
	return 0
}

func choose(condition, yes, no float32) float32 {
	if condition != 0 {
		return yes
	}
	return no
}

func roundRandom(x, random, mask float32) float32 {
	bits, dropped := math.Float32bits(x), math.Float32bits(mask)
	if math.IsNaN(float64(x)) {
		const quiet = 1 << 22
		return math.Float32frombits((bits | quiet) &^ dropped)
	}
	return math.Float32frombits((bits + math.Float32bits(random)&dropped) &^ dropped)
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func normalCDF(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 }

// The tanh approximation of GELU is x * sigmoid(geluLinear*x + geluCubic*x³).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = 0.044715 * geluLinear
)

func geluTanhLogit(x float64) float64 { return x * (geluLinear + geluCubic*x*x) }

func siluSlope(x float64) float64 { return sigmoid(x) * (1 + x*sigmoid(-x)) }

func geluSlope(x float64) float64 {
	return normalCDF(x) + x*math.Exp(-x*x/2)/(math.Sqrt2*math.SqrtPi)
}

func geluTanhSlope(x float64) float64 {
	logit := geluTanhLogit(x)
	return sigmoid(logit) * (1 + x*sigmoid(-logit)*(geluLinear+3*geluCubic*x*x))
}

// argumentLanes views argument number position of a vectorFunc. Element i is lanes[i&mask].
func argumentLanes(p *byte, n int, splats, position uint) (lanes []float32, mask int) {
	if splats>>position&1 != 0 {
		return elementsAt[float32](p, 1), 0
	}
	return elementsAt[float32](p, n), -1
}

func unaryPlain(f func(a float32) float32) vectorFunc {
	return func(dst, a, _, _ *byte, n int, splats uint, _ uintptr, _ int) {
		out := elementsAt[float32](dst, n)
		x, xMask := argumentLanes(a, n, splats, 0)
		for i := range out {
			out[i] = f(x[i&xMask])
		}
	}
}

func binaryPlain(f func(a, b float32) float32) vectorFunc {
	return func(dst, a, b, _ *byte, n int, splats uint, _ uintptr, _ int) {
		out := elementsAt[float32](dst, n)
		x, xMask := argumentLanes(a, n, splats, 0)
		y, yMask := argumentLanes(b, n, splats, 1)
		for i := range out {
			out[i] = f(x[i&xMask], y[i&yMask])
		}
	}
}

func ternaryPlain(f func(a, b, c float32) float32) vectorFunc {
	return func(dst, a, b, c *byte, n int, splats uint, _ uintptr, _ int) {
		out := elementsAt[float32](dst, n)
		x, xMask := argumentLanes(a, n, splats, 0)
		y, yMask := argumentLanes(b, n, splats, 1)
		z, zMask := argumentLanes(c, n, splats, 2)
		for i := range out {
			out[i] = f(x[i&xMask], y[i&yMask], z[i&zMask])
		}
	}
}

// widePlain evaluates f in float64 and rounds once.
func widePlain(f func(x float64) float64) vectorFunc {
	return unaryPlain(func(a float32) float32 { return float32(f(float64(a))) })
}

func gradPlain(slope func(x float64) float64) vectorFunc {
	return binaryPlain(func(x, dy float32) float32 { return float32(slope(float64(x))) * dy })
}

func integerPlain(f func(a, b uint32) uint32) vectorFunc {
	return binaryPlain(func(a, b float32) float32 {
		return math.Float32frombits(f(math.Float32bits(a), math.Float32bits(b)))
	})
}

func splatPlain(dst, a, _, _ *byte, n int, _ uint, _ uintptr, _ int) {
	fillFloats(elementsAt[float32](dst, n), elementsAt[float32](a, 1)[0])
}

func toLanesPlain(widen func(uint16) float32) vectorFunc {
	return func(dst, a, _, _ *byte, n int, _ uint, _ uintptr, _ int) {
		out := elementsAt[float32](dst, n)
		for i, bits := range elementsAt[uint16](a, n) {
			out[i] = widen(bits)
		}
	}
}

func fromLanesPlain(narrow func(float32) uint16) vectorFunc {
	return func(dst, a, _, _ *byte, n int, splats uint, _ uintptr, _ int) {
		out := elementsAt[uint16](dst, n)
		x, xMask := argumentLanes(a, n, splats, 0)
		for i := range out {
			out[i] = narrow(x[i&xMask])
		}
	}
}

func momentsPlain[T float32 | uint16](widen func(T) float32) func(x *byte, n int) (sum, squares float64) {
	return func(x *byte, n int) (sum, squares float64) {
		for _, element := range elementsAt[T](x, n) {
			value := float64(widen(element))
			sum += value
			squares += value * value
		}
		return sum, squares
	}
}
