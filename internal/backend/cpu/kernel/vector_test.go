package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// specialFloats are the values at which elementwise code tends to go wrong.
func specialFloats() []float32 {
	values := []float32{float32(math.NaN()), math.Float32frombits(0x7f800001), math.Float32frombits(0xffffffff)}
	for _, x := range []float32{
		0, 1e-45, 1e-39, 3e-8, 1e-20, 0.625, 1, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 2, 13.2, 14, 64, 87.2, 88.7, 88.8,
		103.9, 65504, 65520, 1e6, 1e20, math.MaxFloat32, float32(math.Inf(1)),
	} {
		values = append(values, x, -x)
	}
	return values
}

// sameFloat compares bits, but takes all NaNs as one.
func sameFloat(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

// evalOp applies op to whole arrays.
func evalOp(t *testing.T, s *Set, op VectorOp, a, b, c []float32) []float32 {
	out := guardedBuf(t, tensor.Float32, len(a)).Float32s()
	s.vectorOps[op](firstByte(out), firstByte(a), firstByte(b), firstByte(c), len(a), 0, 0, 0)
	return out
}

// exactOp is the definition of the ops that have one right answer.
func exactOp(op VectorOp, a, b, c float32) (result float32, ok bool) {
	x, y := float64(a), float64(b)
	i, j := math.Float32bits(a), math.Float32bits(b)
	pick := func(holds bool, yes, no float32) float32 { return map[bool]float32{true: yes, false: no}[holds] }
	result, ok = map[VectorOp]float32{
		OpNeg: -a, OpAbs: float32(math.Abs(x)), OpSign: pick(a > 0, 1, pick(a < 0, -1, 0)),
		OpSqrt: float32(math.Sqrt(x)), OpAdd: float32(x + y), OpSub: float32(x - y), OpMul: float32(x * y),
		OpDiv: float32(x / y), OpMaximum: max(a, b), OpMinimum: min(a, b),
		OpLess: pick(a < b, 1, 0), OpEqual: pick(a == b, 1, 0), OpSelect: pick(a != 0, b, c),
		OpRoundBFloat16: roundTo(tensor.BFloat16, a), OpRoundFloat16: roundTo(tensor.Float16, a),
		OpIntToFloat: float32(int32(i)), OpUniform: Uniform(i), OpHash: math.Float32frombits(Hash(i, j)),
		opMulAdd: float32(x*y) + c, opMulSub: float32(x*y) - c, opMulSubFrom: c - float32(x*y),
		OpIntAdd: math.Float32frombits(i + j), OpIntSub: math.Float32frombits(i - j),
	}[op]
	return result, ok
}

func TestExactOps(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var a, b, c []float32
	for _, x := range specialFloats() {
		for _, y := range append(specialFloats(), float32(rng.NormFloat64())) {
			a, b, c = append(a, x, math.Float32frombits(rng.Uint32())), append(b, y, y), append(c, 7, 9)
		}
	}
	for op := range vectorOpCount {
		if _, ok := exactOp(op, 0, 0, 0); !ok {
			continue
		}
		want := make([]float32, len(a))
		for i := range want {
			want[i], _ = exactOp(op, a[i], b[i], c[i])
		}
		integer := op == OpHash || op == OpIntAdd || op == OpIntSub
		for _, level := range Levels() {
			for i, got := range evalOp(t, New(level), op, a, b, c) {
				if !sameFloat(got, want[i]) || integer && math.Float32bits(got) != math.Float32bits(want[i]) {
					t.Fatalf("%v: op %d of %g, %g is %g, want %g", level, op, a[i], b[i], got, want[i])
				}
			}
		}
	}
}

// transcendental is an op, its float64 definition, and the error allowed in units of 2^-23 of scale.
type transcendental struct {
	name  string
	op    VectorOp
	f     func(x float64) float64
	ulps  float64
	scale func(x, want float64) float64
}

func transcendentals() []transcendental {
	logistic := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	cdf := func(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 }
	inner := func(x float64) float64 { return math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x) }
	relative := func(_, want float64) float64 { return max(math.Abs(want), 0x1p-126) }
	// The gates flush what is negligible to zero.
	gated := func(_, want float64) float64 { return max(math.Abs(want), 1e-29) }
	// Near a slope's root only an absolute error means anything.
	slope := func(x, want float64) float64 { return max(gated(x, want), 0.25*float64(indicator(x > -2))) }
	// The tanh form's own argument is rounded, and the exponential magnifies that in the negative tail.
	magnified := func(x, want float64) float64 { return slope(x, want) * max(1, min(-inner(x), 50)) }
	return []transcendental{
		{"exp", OpExp, math.Exp, 2, relative},
		{"log", OpLog, math.Log, 1, relative},
		{"sin", OpSin, math.Sin, 1, relative},
		{"cos", OpCos, math.Cos, 1, relative},
		{"tanh", OpTanh, math.Tanh, 2, relative},
		{"erf", OpErf, math.Erf, 2, relative},
		{"sigmoid", OpSigmoid, logistic, 3, gated},
		{"silu", OpSilu, func(x float64) float64 { return x * logistic(x) }, 3, gated},
		{"gelu", OpGelu, func(x float64) float64 { return x * cdf(x) }, 5, gated},
		{"geluTanh", OpGeluTanh, func(x float64) float64 { return x * logistic(2*inner(x)) }, 5, magnified},
		{"siluGrad", OpSiluGrad, func(x float64) float64 {
			return logistic(x) + x*logistic(x)*logistic(-x)
		}, 5, slope},
		{"geluGrad", OpGeluGrad, func(x float64) float64 {
			return cdf(x) + x*math.Exp(-x*x/2)/math.Sqrt(2*math.Pi)
		}, 5, slope},
		{"geluTanhGrad", OpGeluTanhGrad, func(x float64) float64 {
			sech := 1 / math.Cosh(inner(x))
			return logistic(2*inner(x)) + x/2*sech*sech*math.Sqrt(2/math.Pi)*(1+3*0.044715*x*x)
		}, 5, magnified},
	}
}

func TestTranscendentalOps(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	xs := specialFloats()
	for range 10000 {
		xs = append(xs, float32(2*rng.NormFloat64()), 220*rng.Float32()-110, math.Float32frombits(rng.Uint32()))
	}
	const dy = -2
	dys := make([]float32, len(xs))
	for i := range dys {
		dys[i] = dy
	}
	eachLevel(t, func(t *testing.T, s *Set) {
		for _, c := range transcendentals() {
			for i, got := range evalOp(t, s, c.op, xs, dys, dys) {
				if c.op.Arity() == 2 {
					got /= dy
				}
				x := float64(xs[i])
				want := c.f(x)
				ulps := math.Abs(float64(got)-want) / c.scale(x, want) * 0x1p23
				if !sameFloat(got, float32(want)) && !(ulps <= c.ulps) {
					t.Errorf("%s(%g) = %g, want %g: off by %.1f ulp", c.name, x, got, want, ulps)
					break
				}
			}
		}
	})
}

func TestSumAndSumSquares(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(3, 3))
		for _, dtype := range floatTypes() {
			for _, n := range []int{0, 1, 7, 8, 17, 33, 63, 1000, 65536} {
				x := randomBuf(t, rng, dtype, n)
				var sum, squares float64
				for i := range n {
					sum += float64(x.At(i))
					squares += float64(x.At(i)) * float64(x.At(i))
				}
				gotSum, gotSquares := s.Sum(x), s.SumSquares(x)
				if !(math.Abs(gotSum-sum)+math.Abs(gotSquares-squares) <= 1e-12*float64(n)) {
					t.Errorf("%d of %v: got %v and %v, want %v and %v", n, dtype, gotSum, gotSquares, sum, squares)
				}
			}
		}
		if got := s.SumSquares(Float32Buf([]float32{0x3p100, 0x4p100})); got != 0x19p200 {
			t.Errorf("squares beyond float32 sum to %g", got)
		}
	})
}

// checkRounded fails unless got is want, to within slack and one rounding to got's type.
func checkRounded(t *testing.T, name string, got Buf, want []float64, slack float64) {
	t.Helper()
	unit := map[tensor.DType]float64{tensor.Float32: 0x1p-24, tensor.BFloat16: 0x1p-8, tensor.Float16: 0x1p-11}[got.DType]
	for i, w := range want {
		if g := float64(got.At(i)); g != w && !(math.Abs(g-w) <= slack+unit*math.Abs(w)) {
			t.Fatalf("%s[%d] in %v is %g, want %g", name, i, got.DType, g, w)
		}
	}
}

// threadCounts returns pools of several sizes.
func threadCounts(t *testing.T) []*pool.Pool {
	return []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 5)}
}

// runOnEach runs a kernel on every pool, and fails unless its outputs always have the same bits.
func runOnEach(t *testing.T, pools []*pool.Pool, run func(p *pool.Pool), outputs ...Buf) {
	t.Helper()
	var first []byte
	for i, p := range pools {
		var all []byte
		for _, out := range outputs {
			copy(out.Data, bytes.Repeat([]byte{poison}, len(out.Data)))
		}
		run(p)
		for _, out := range outputs {
			all = append(all, out.Data...)
		}
		if i == 0 {
			first = all
		} else if !bytes.Equal(all, first) {
			t.Fatalf("the bits change at %d threads", p.Threads())
		}
	}
}

// guardedCopy returns a guarded buffer with b's contents.
func guardedCopy(t *testing.T, b Buf) Buf {
	clone := guardedBuf(t, b.DType, b.Len())
	copy(clone.Data, b.Data)
	return clone
}

func TestSumRows(t *testing.T) {
	pools := threadCounts(t)
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(4, 4))
		for _, size := range [][2]int{{0, 5}, {5, 0}, {1, 1}, {33, 17}, {700, 131}, {130, 7001}} {
			for i, dtype := range floatTypes() {
				rows, cols := size[0], size[1]
				args := &SumRowsArgs{rows, cols, randomBuf(t, rng, dtype, rows*cols), guardedBuf(t, floatTypes()[2-i], cols)}
				runOnEach(t, pools, func(p *pool.Pool) {
					s.SumRows(p, guardedScratch(t, s.SumRowsScratch(args, p.Threads())), args)
				}, args.Out)
				want := make([]float64, cols)
				for i := range rows * cols {
					want[i%cols] += float64(args.X.At(i))
				}
				checkRounded(t, fmt.Sprint("sums of ", size), args.Out, want, 3e-5)
			}
		}
	})
}

// benchBuf returns n values in [0.5, 1.5) that start on a cache line.
func benchBuf(b *testing.B, dtype tensor.DType, n int) Buf {
	buf := Buf{dtype, guardedScratch(b, n*dtype.Size())}
	const period = 4096
	for i := range min(n, period) {
		buf.SetAt(i, 0.5+Uniform(Hash(0, uint32(i))))
	}
	for i := period; i < n; i += period {
		copy(buf.From(i).Data, buf.Slice(0, period).Data)
	}
	return buf
}

// benchVectorLevels runs a benchmark for float32 and bfloat16 at each level that has assembly, or else for Plain.
func benchVectorLevels(b *testing.B, bench func(b *testing.B, s *Set, dtype tensor.DType)) {
	levels := Levels()
	for _, level := range levels[min(1, len(levels)-1):] {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
			b.Run(fmt.Sprint(level, "/", dtype), func(b *testing.B) { bench(b, New(level), dtype) })
		}
	}
}

// reportBandwidth reports the best of all runs, which other load on the machine disturbs the least.
func reportBandwidth(b *testing.B, bytes int, run func()) {
	best := math.Inf(1)
	for b.Loop() {
		start := b.Elapsed()
		run()
		best = min(best, (b.Elapsed() - start).Seconds())
	}
	b.ReportMetric(float64(bytes)/best/1e9, "GB/s")
}

func BenchmarkSumSquares(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		x := benchBuf(b, dtype, 64<<10)
		reportBandwidth(b, len(x.Data), func() { s.SumSquares(x) })
	})
}

func BenchmarkSumRows(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		args := &SumRowsArgs{1024, 3072, benchBuf(b, dtype, 1024*3072), benchBuf(b, tensor.Float32, 3072)}
		p, scratch := newPool(b, 1), guardedScratch(b, s.SumRowsScratch(args, 1))
		reportBandwidth(b, len(args.X.Data), func() { s.SumRows(p, scratch, args) })
	})
}
