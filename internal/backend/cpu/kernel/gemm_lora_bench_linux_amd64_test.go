package kernel

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// storedMatrix returns a random operand that has been in the caches.
func storedMatrix(b *testing.B, dtype tensor.DType, rows, cols int) Operand {
	return Operand{Buf: rotatingBufs(b, dtype, rows*cols, 0)(), Stride: cols}
}

// benchmarkProduct times a product, each time after calling prepare.
func benchmarkProduct(b *testing.B, s *Set, args MatMulArgs, prepare func(*MatMulArgs)) {
	args.Out, args.OutStride = storedMatrix(b, tensor.Float32, args.M, args.N).Float32s(), args.N
	p := newPool(b, runtime.GOMAXPROCS(0))
	scratch := arenaMemory(b, s.MatMulScratch(&args, p.Threads()))
	reportShareOfPeak(b, s, 2*args.M*args.N*args.totalK(), func() {
		prepare(&args)
		s.MatMul(p, scratch, &args)
	})
}

// frozenWeights returns a function that makes B a weight that comes from DRAM: in bfloat16, or quantized.
func frozenWeights(b *testing.B, q tensor.Quantization, rows, cols int) func(*MatMulArgs) {
	const beyondCaches = 64 << 20
	if q == 0 {
		next := rotatingBufs(b, tensor.BFloat16, rows*cols, beyondCaches)
		return func(a *MatMulArgs) { a.B.Buf = next() }
	}
	codeShape, scaleShape := q.Shapes(rows, cols)
	codes := rotatingBufs(b, tensor.Float32, codeShape.Len()/4, beyondCaches) // Any bytes will do.
	scales := rotatingBufs(b, tensor.Float32, scaleShape.Len(), beyondCaches/8)
	return func(a *MatMulArgs) {
		a.B.Buf, a.B.Scales, a.B.Format = Buf{tensor.Uint8, codes().Data}, scales().Float32s(), q
	}
}

// BenchmarkFrozenLinear times a layer whose weight is frozen, alone and with an adapter's term.
func BenchmarkFrozenLinear(b *testing.B) {
	const tokens = 512
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, shape := range [][2]int{{576, 1536}, {4096, 14336}} {
			for _, pass := range []string{"y", "dx"} {
				for _, c := range []struct {
					q    tensor.Quantization
					rank int
				}{{0, 0}, {tensor.NF4, 0}, {tensor.Int8, 0}, {0, 16}} {
					b.Run(fmt.Sprintf("%dx%d/%s/%v+%d", shape[0], shape[1], pass, c.q, c.rank), func(b *testing.B) {
						w := Operand{Stride: shape[0], Transposed: pass == "y", Round: dtype}
						n, k := w.stored(shape[0], shape[1])
						args := MatMulArgs{M: tokens, N: n, K: k, A: storedMatrix(b, dtype, tokens, k), B: w}
						if c.rank > 0 {
							rows, cols := w.stored(c.rank, n)
							up := storedMatrix(b, tensor.Float32, rows, cols)
							up.Transposed, up.Round = w.Transposed, dtype
							args.More = []Term{{c.rank, storedMatrix(b, dtype, tokens, c.rank), up}}
						}
						benchmarkProduct(b, s, args, frozenWeights(b, c.q, shape[1], shape[0]))
					})
				}
			}
		}
	})
}

// BenchmarkThinMatMul times the products of an adapter that cannot ride on a larger one.
func BenchmarkThinMatMul(b *testing.B) {
	const tokens = 1024
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, width := range []int{192, 576, 1536, 4096} {
			for _, rank := range []int{4, 8, 16, 32, 64} {
				for _, pass := range []string{"xa", "dxa", "dA", "dB"} {
					b.Run(fmt.Sprintf("%dx%d/%s", width, rank, pass), func(b *testing.B) {
						wide, thin := storedMatrix(b, dtype, tokens, width), storedMatrix(b, dtype, tokens, rank)
						down, up := storedMatrix(b, tensor.Float32, rank, width), storedMatrix(b, tensor.Float32, width, rank)
						down.Round, up.Round = dtype, dtype
						benchmarkProduct(b, s, map[string]MatMulArgs{
							"xa":  {M: tokens, N: rank, K: width, A: wide, B: down.transpose()},
							"dxa": {M: tokens, N: rank, K: width, A: wide, B: up},
							"dA":  {M: rank, N: width, K: tokens, A: thin.transpose(), B: wide},
							"dB":  {M: width, N: rank, K: tokens, A: wide.transpose(), B: thin},
						}[pass], func(*MatMulArgs) {})
					})
				}
			}
		}
	})
}
