package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

func randomNormArgs(t *testing.T, rng *rand.Rand, dtype tensor.DType, rows, width int, center bool) *NormArgs {
	n, parameter := rows*width, floatTypes()[rng.IntN(3)]
	args := &NormArgs{
		Rows: rows, Width: width, Epsilon: 1e-2, Center: center,
		X: randomBuf(t, rng, dtype, n), Weight: randomBuf(t, rng, parameter, width), DOut: randomBuf(t, rng, dtype, n),
		Out: guardedBuf(t, dtype, n), DX: guardedBuf(t, dtype, n),
		DWeight: guardedBuf(t, parameter, width), DBias: guardedBuf(t, tensor.Float32, width),
	}
	if rng.IntN(2) == 0 {
		args.Bias = randomBuf(t, rng, parameter, width)
	}
	return args
}

func referenceNorm(a *NormArgs) (out, dx, dWeight, dBias []float64) {
	dWeight, dBias = make([]float64, a.Width), make([]float64, a.Width)
	average := func(f func(i int) float64) (sum float64) {
		for i := range a.Width {
			sum += f(i)
		}
		return sum / float64(a.Width)
	}
	for row := range a.Rows {
		x := func(i int) float64 { return float64(a.X.At(row*a.Width + i)) }
		dy := func(i int) float64 { return float64(a.DOut.At(row*a.Width + i)) }
		g := func(i int) float64 { return dy(i) * float64(a.Weight.At(i)) }
		var mean, meanG float64
		if a.Center {
			mean, meanG = average(x), average(g)
		}
		spread := math.Sqrt(average(func(i int) float64 { return (x(i) - mean) * (x(i) - mean) }) + float64(a.Epsilon))
		normal := func(i int) float64 { return (x(i) - mean) / spread }
		slope := average(func(i int) float64 { return g(i) * normal(i) })
		for i := range a.Width {
			y := normal(i) * float64(a.Weight.At(i))
			if a.Bias.Data != nil {
				y += float64(a.Bias.At(i))
			}
			out, dx = append(out, y), append(dx, (g(i)-meanG-normal(i)*slope)/spread)
			dWeight[i] += dy(i) * normal(i)
			dBias[i] += dy(i)
		}
	}
	return out, dx, dWeight, dBias
}

func runNorm(t *testing.T, s *Set, p *pool.Pool, args *NormArgs) {
	s.NormGrad(p, guardedScratch(t, s.NormGradScratch(args, p.Threads())), args)
	s.Norm(p, guardedScratch(t, s.NormScratch(args, p.Threads())), args)
}

func TestNorm(t *testing.T) {
	pools := threadCounts(t)
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(6, 6))
		for _, size := range [][2]int{{0, 9}, {3, 0}, {1, 1}, {5, 7}, {33, 48}, {2, 1031}, {301, 157}} {
			for _, dtype := range floatTypes() {
				for _, center := range []bool{false, true} {
					a := randomNormArgs(t, rng, dtype, size[0], size[1], center)
					runOnEach(t, pools, func(p *pool.Pool) { runNorm(t, s, p, a) }, a.Out, a.DX, a.DWeight, a.DBias)
					out, dx, dWeight, dBias := referenceNorm(a)
					checkRounded(t, "Out", a.Out, out, 3e-6)
					checkRounded(t, "DX", a.DX, dx, 5e-6)
					checkRounded(t, "DWeight", a.DWeight, dWeight, 2e-5)
					checkRounded(t, "DBias", a.DBias, dBias, 2e-5)
				}
			}
		}
	})
}

func TestLayerNormOfALargeMean(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		a := randomNormArgs(t, rand.New(rand.NewPCG(7, 7)), tensor.Float32, 1, 100, true)
		for i := range a.Width {
			a.X.SetAt(i, 10000+float32(i%5))
		}
		runNorm(t, s, newPool(t, 1), a)
		out, _, _, _ := referenceNorm(a)
		checkRounded(t, "Out", a.Out, out, 3e-6)
	})
}

func TestNormAliasesAndOptions(t *testing.T) {
	p := newPool(t, 2)
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(8, 8))
		for _, dtype := range floatTypes() {
			base := randomNormArgs(t, rng, dtype, 37, 45, true)
			runNorm(t, s, p, base)
			addend := randomBuf(t, rng, dtype, base.DX.Len())
			added := guardedCopy(t, addend)
			for i := range added.Len() {
				added.SetAt(i, addend.At(i)+base.DX.At(i))
			}
			check := func(name string, want Buf, change func(a *NormArgs) Buf) {
				a := *base
				a.X, a.DOut = guardedCopy(t, a.X), guardedCopy(t, a.DOut)
				a.Out, a.DX, a.DWeight, a.DBias = guardedBuf(t, dtype, a.X.Len()), Buf{}, Buf{}, Buf{}
				got := change(&a)
				runNorm(t, s, p, &a)
				if !bytes.Equal(got.Data, want.Data) {
					t.Errorf("%v: %s gives other bits", dtype, name)
				}
			}
			check("Out in X", base.Out, func(a *NormArgs) Buf { a.Out = a.X; return a.Out })
			check("DX in DOut", base.DX, func(a *NormArgs) Buf { a.DX = a.DOut; return a.DX })
			check("an Addend", added, func(a *NormArgs) Buf { a.Addend, a.DX = addend, a.DOut; return a.DX })
			check("DX in Addend", added, func(a *NormArgs) Buf {
				a.Addend = guardedCopy(t, addend)
				a.DX = a.Addend
				return a.DX
			})
			check("DWeight alone", base.DWeight, func(a *NormArgs) Buf {
				a.DWeight = guardedBuf(t, a.Weight.DType, a.Width)
				return a.DWeight
			})
		}
	})
}

func benchNormArgs(b *testing.B, dtype tensor.DType) *NormArgs {
	const rows, width = 1024, 576
	matrix := func() Buf { return benchBuf(b, dtype, rows*width) }
	return &NormArgs{
		Rows: rows, Width: width, Epsilon: 1e-5, X: matrix(), Out: matrix(), DOut: matrix(), Addend: matrix(), DX: matrix(),
		Weight: benchBuf(b, tensor.Float32, width), DWeight: benchBuf(b, tensor.Float32, width),
	}
}

func BenchmarkNorm(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		args := benchNormArgs(b, dtype)
		p, scratch := newPool(b, 1), guardedScratch(b, s.NormScratch(args, 1))
		reportBandwidth(b, 2*len(args.X.Data), func() { s.Norm(p, scratch, args) })
	})
}

func BenchmarkNormGrad(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		args := benchNormArgs(b, dtype)
		p, scratch := newPool(b, 1), guardedScratch(b, s.NormGradScratch(args, 1))
		reportBandwidth(b, 4*len(args.X.Data), func() { s.NormGrad(p, scratch, args) })
	})
}
