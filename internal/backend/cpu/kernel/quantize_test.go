package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

func allQuantizations() []tensor.Quantization {
	return []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.E4M3, tensor.UE5M3, tensor.FP4.InBlocks(16)}
}

// guardedCodes returns room for a quantized matrix.
func guardedCodes(t testing.TB, q tensor.Quantization, rows, cols int) (codes []byte, scales []float32) {
	codeShape, scaleShape := q.Shapes(rows, cols)
	return guardedBytes(t, codeShape.Len(), 1), guardedBuf(t, tensor.Float32, scaleShape.Len()).Float32s()
}

// encodeRows fills codes and scales with package quant, and replaces values with what they decode to.
func encodeRows(q tensor.Quantization, codes []byte, scales, values []float32, cols int) {
	for row := range slices.Chunk(values, max(cols, 1)) {
		quant.Encode(q, codes, scales, row)
		quant.Decode(q, row, codes, scales)
		codes, scales = codes[quant.CodeBytes(q, cols):], scales[q.Blocks(cols):]
	}
}

// awkwardBuf returns values whose size wanders over the whole range of a float32, with special ones among them.
func awkwardBuf(t *testing.T, rng *rand.Rand, dtype tensor.DType, n int) Buf {
	b, special, top := guardedBuf(t, dtype, n), specialFloats(), 0
	for i := range n {
		if rng.IntN(200) == 0 {
			top = (rng.IntN(280) - 150) * rng.IntN(2)
		}
		b.SetAt(i, float32(math.Ldexp(rng.NormFloat64(), top-rng.IntN(1+rng.IntN(40)))))
		if rng.IntN(100) == 0 {
			b.SetAt(i, special[rng.IntN(len(special))])
		}
	}
	return b
}

func checkQuantize(t *testing.T, s *Set, p *pool.Pool, args QuantizeArgs) {
	want := denseOperand(Operand{Buf: args.Values}, 1, args.Values.Len())
	wantCodes, wantScales := guardedCodes(t, args.Format, args.Rows, args.Columns)
	encodeRows(args.Format, wantCodes, wantScales, want, args.Columns)

	args.Codes, args.Scales = guardedCodes(t, args.Format, args.Rows, args.Columns)
	s.Quantize(p, guardedScratch(t, s.QuantizeScratch(&args, p.Threads())), &args)
	if !slices.Equal(args.Codes, wantCodes) || !slices.EqualFunc(args.Scales, wantScales, sameFloat) {
		t.Fatalf("on %d threads, the codes or scales are not those of package quant", p.Threads())
	}
	args.Values = guardedBuf(t, args.Values.DType, len(want))
	s.Dequantize(p, guardedScratch(t, s.QuantizeScratch(&args, p.Threads())), &args)
	for i, x := range want {
		if got, x := args.Values.At(i), roundTo(args.Values.DType, x); !sameFloat(got, x) {
			t.Fatalf("on %d threads, element %d is %g, want %g", p.Threads(), i, got, x)
		}
	}
}

func TestQuantize(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 9))
	pools := []*pool.Pool{newPool(t, 1), newPool(t, 3)}
	for i, shape := range [][2]int{
		{0, 5}, {5, 0}, {1, 1}, {3, 63}, {1, 40001}, {3, 64}, {190, 192}, {5, 65}, {7, 129}, {300, 131}, {9, 4099},
	} {
		for _, q := range allQuantizations() {
			args := QuantizeArgs{Format: q, Rows: shape[0], Columns: shape[1]}
			args.Values = awkwardBuf(t, rng, floatTypes()[i%4%3], shape[0]*shape[1])
			t.Run(fmt.Sprint(shape, q), func(t *testing.T) {
				eachLevel(t, func(t *testing.T, s *Set) {
					for _, p := range pools {
						checkQuantize(t, s, p, args)
					}
				})
			})
		}
	}
}

func TestQuantizeRefusesShortBuffers(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		for name, shorten := range map[string]func(*QuantizeArgs){
			"Values": func(a *QuantizeArgs) { a.Values = a.Values.From(1) },
			"Codes":  func(a *QuantizeArgs) { a.Codes = a.Codes[:len(a.Codes)-1] },
			"Scales": func(a *QuantizeArgs) { a.Scales = a.Scales[:len(a.Scales)-1] },
		} {
			args := QuantizeArgs{Format: tensor.E4M3, Rows: 2, Columns: 64, Values: guardedBuf(t, tensor.Float32, 128)}
			args.Codes, args.Scales = guardedCodes(t, args.Format, args.Rows, args.Columns)
			shorten(&args)
			p, scratch := newPool(t, 1), guardedScratch(t, s.QuantizeScratch(&args, 1))
			if !callPanics(func() { s.Quantize(p, scratch, &args) }) ||
				!callPanics(func() { s.Dequantize(p, scratch, &args) }) {
				t.Errorf("short %s were accepted", name)
			}
		}
	})
}

// Every value of the dropped bits is tried, so the mean is exact.
func TestRoundRandomIsUnbiased(t *testing.T) {
	const mask = 0xffff
	random, out := make([]int32, mask+1), make([]float32, mask+1)
	for i := range random {
		random[i] = int32(Hash(1, uint32(i))&^mask) | int32(i)
	}
	eachLevel(t, func(t *testing.T, s *Set) {
		loop := s.NewLoop(LoopSpec{
			Inputs:  []LoopInput{{tensor.Float32, Single}, {tensor.Int32, Full}},
			Steps:   []LoopStep{{Op: OpRoundRandom, Args: [3]int{0, 1}, Bits: mask}},
			Outputs: []LoopOutput{{tensor.Float32, 2}},
		})
		for _, x := range specialFloats() {
			hashes := Buf{tensor.Int32, view[byte](random)}
			args := loopArgs(len(out), []Buf{Float32Buf([]float32{x}), hashes}, []Buf{Float32Buf(out)})
			loop.Run(guardedScratch(t, loop.Scratch()), args, Block{Rows: 1, Cols: len(out)})
			sum, want := 0.0, x
			for _, y := range out {
				if math.Float32bits(y)&mask != 0 || math.IsNaN(float64(y)) != math.IsNaN(float64(x)) {
					t.Fatalf("%x became %x", x, y)
				}
				sum += float64(y)
			}
			if math.Abs(float64(x)) == math.MaxFloat32 {
				want *= 2 // Its upper neighbour is infinite.
			}
			if mean := float32(sum / float64(len(out))); mean != want && !sameFloat(mean, want) {
				t.Errorf("%x has the mean %x", x, mean)
			}
		}
	})
}

func BenchmarkQuantize(b *testing.B) {
	const n = 16 << 20 // beyond the caches
	s, p := Best(), newPool(b, 1)
	args := QuantizeArgs{Rows: 1, Columns: n, Values: randomBuf(b, rand.New(rand.NewPCG(1, 1)), tensor.Float32, n)}
	scratch := guardedScratch(b, s.QuantizeScratch(&args, p.Threads()))
	timed := func(kernel func(*pool.Pool, []byte, *QuantizeArgs)) func(*testing.B) {
		return func(b *testing.B) {
			b.SetBytes(int64(len(args.Values.Data) + len(args.Codes) + 4*len(args.Scales)))
			for b.Loop() {
				kernel(p, scratch, &args)
			}
		}
	}
	for _, args.Format = range allQuantizations() {
		args.Codes, args.Scales = guardedCodes(b, args.Format, 1, n)
		s.Quantize(p, scratch, &args)
		b.Run(args.Format.String()+"/encode", timed(s.Quantize))
		b.Run(args.Format.String()+"/decode", timed(s.Dequantize))
	}
}
