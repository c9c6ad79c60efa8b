package kernel

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

func weightFormats() []tensor.Quantization {
	return []tensor.Quantization{
		tensor.NF4, tensor.NF4.InBlocks(32), tensor.Int8, tensor.FP4.InBlocks(32), tensor.FP4.InBlocks(16),
		tensor.FP8, tensor.FP8.InBlocks(16),
	}
}

// randomCodes returns a quantized matrix in which any code may occur.
func randomCodes(t testing.TB, rng *rand.Rand, q tensor.Quantization, rows, cols int) Operand {
	codes, scales := guardedCodes(t, q, rows, cols)
	for i := range codes {
		codes[i] = byte(rng.Uint32())
	}
	for i := range scales {
		scales[i] = float32(rng.NormFloat64())
	}
	return Operand{Buf: Buf{tensor.Uint8, codes}, Stride: cols, Format: q, Scales: scales}
}

func TestPackersExpandEveryCodeExactly(t *testing.T) {
	const rows, cols, firstRow, firstCol = 37, 181, 2, 16
	rng := rand.New(rand.NewPCG(4, 4))
	for _, q := range weightFormats() {
		o, want := randomCodes(t, rng, q, rows, cols), make([]float32, rows*cols)
		for i := range rows {
			quant.Decode(q, want[i*cols:][:cols], o.Data[i*quant.CodeBytes(q, cols):], o.Scales[i*q.Blocks(cols):])
		}
		check := func(t *testing.T, s *Set, o Operand) {
			row, col := o.stored(firstRow, firstCol)
			height, width := o.stored(rows-firstRow, cols-firstCol)
			stride := roundUp(width, s.pack.lanes)
			got := make([]float32, height*stride)
			s.pack.read(got, stride, &o, row, col, height, width)
			for k := range height * width {
				i, j := o.stored(row+k/width, col+k%width)
				if got, want := got[k/width*stride+k%width], roundTo(o.Round, want[i*cols+j]); !sameFloat(got, want) {
					t.Fatalf("%v as %v, transposed %v: [%d %d] is %g, want %g", q, o.Round, o.Transposed, i, j, got, want)
				}
			}
		}
		eachLevel(t, func(t *testing.T, s *Set) {
			for _, o.Round = range floatTypes() {
				check(t, s, o)
				check(t, s, o.transpose())
			}
		})
	}
}

// BenchmarkPackedProducts multiplies by a weight, forward and backward, in each format and as bfloat16.
func BenchmarkPackedProducts(b *testing.B) {
	const side = 2048
	s, p, rng := Best(), newPool(b, 1), rand.New(rand.NewPCG(1, 1))
	weights := []Operand{{Buf: randomBuf(b, rng, tensor.BFloat16, side*side), Stride: side}}
	for _, q := range weightFormats() {
		weights = append(weights, randomCodes(b, rng, q, side, side))
		weights[len(weights)-1].Round = tensor.BFloat16
	}
	for _, rows := range []int{16, 256} {
		x, out := Operand{Buf: randomBuf(b, rng, tensor.BFloat16, rows*side), Stride: side}, make([]float32, rows*side)
		for _, w := range weights {
			b.Run(fmt.Sprint(rows, "/", w.Format), func(b *testing.B) {
				forward := MatMulArgs{M: rows, N: side, K: side, A: x, B: w.transpose(), Out: out, OutStride: side}
				backward := forward
				backward.B = w
				scratch := guardedScratch(b, max(s.MatMulScratch(&forward, 1), s.MatMulScratch(&backward, 1)))
				for b.Loop() {
					s.MatMul(p, scratch, &forward)
					s.MatMul(p, scratch, &backward)
				}
			})
		}
	}
}
