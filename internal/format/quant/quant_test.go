package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func formats() []tensor.Quantization {
	return []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.E4M3, tensor.UE5M3, tensor.FP4.InBlocks(32), tensor.FP8}
}

func eachFormat(t *testing.T, test func(t *testing.T, q tensor.Quantization)) {
	for _, q := range formats() {
		t.Run(q.String(), func(t *testing.T) { test(t, q) })
	}
}

func encoded(q tensor.Quantization, row []float32) (codes []byte, scales []float32) {
	codeShape, scaleShape := q.Shapes(1, len(row))
	codes, scales = make([]byte, codeShape.Len()), make([]float32, scaleShape.Len())
	Encode(q, codes, scales, row)
	return codes, scales
}

func roundTrip(q tensor.Quantization, row ...float32) []float32 {
	codes, scales := encoded(q, row)
	decoded := make([]float32, len(row))
	Decode(q, decoded, codes, scales)
	return decoded
}

// randomRow returns finite values of any size, spread over a random number of binades.
func randomRow(rng *rand.Rand) []float32 {
	row := make([]float32, 1+rng.IntN(3*tensor.BlockSize))
	top, spread := rng.IntN(278)-150, 1+rng.IntN(1+rng.IntN(50))
	for i := range row {
		row[i] = float32(math.Ldexp(3.99*(rng.Float64()-0.5), top-rng.IntN(spread)))
	}
	return row
}

func TestLayout(t *testing.T) {
	for _, c := range []struct {
		q     tensor.Quantization
		row   []float32
		codes []byte
		scale float32
	}{
		{tensor.NF4, []float32{-3, 3, 1}, []byte{0x0f, 0xb7}, 3},
		{tensor.Int8, []float32{-254, 5, 7, 0}, []byte{0x81, 2, 4, 0}, 2},
		{tensor.E4M3, []float32{7.5, -4, 0, 0x1.2p-13, 0x1p-13}, []byte{0x7f, 0xf8, 0, 1, 0}, 4},
		{tensor.UE5M3, []float32{7.99, 4, 0, 0x1.4p-29, 1e-40, -1}, []byte{0xff, 0xf8, 0, 2, 1, 0}, 4},
		{tensor.FP4, []float32{12, -1, 5, 7, 0.5}, []byte{0x79, 0x46, 0}, 2},
		{tensor.FP8, []float32{-896, 2, 0x1p-8, 0x1.fp-6}, []byte{0xfe, 0x38, 1, 8}, 2},
	} {
		if codes, scales := encoded(c.q, c.row); !slices.Equal(codes, c.codes) || scales[0] != c.scale {
			t.Errorf("%v of %v is %x times %v, want %x times %v", c.q, c.row, codes, scales, c.codes, c.scale)
		}
	}
}

// QLoRA spaces 7 negative and 8 positive levels evenly in probability, from the median to this quantile.
func TestNF4LevelsAreNormalQuantiles(t *testing.T) {
	const outermost = 2*0.9677083 - 1
	for code, level := range Levels(tensor.NF4) {
		share := float64(code-7) / 8
		if code < 7 {
			share = float64(code-7) / 7
		}
		if want := math.Erfinv(share*outermost) / math.Erfinv(outermost); !(math.Abs(float64(level)-want) <= 3e-7) {
			t.Errorf("level %d is %v, want %v", code, level, want)
		}
	}
}

func TestNF4ScalesBeatTheLargestMagnitude(t *testing.T) {
	rng, row := rand.New(rand.NewPCG(3, 3)), make([]float32, tensor.BlockSize)
	var ours, plain float64
	for range 500 {
		for i := range row {
			row[i] = float32(rng.NormFloat64())
		}
		largest := largestMagnitude(row)
		for i, got := range roundTrip(tensor.NF4, row...) {
			ours += math.Pow(float64(got-row[i]), 2)
			plain += math.Pow(float64(nf4Levels[nearestNF4(row[i], 1/float64(largest))]*largest-row[i]), 2)
		}
	}
	if !(ours <= 0.9*plain) {
		t.Errorf("the squared error is %.2f of that with the largest magnitude as the scale", ours/plain)
	}
}

func TestEncodeChoosesTheNearestCode(t *testing.T) {
	eachFormat(t, func(t *testing.T, q tensor.Quantization) {
		rng := rand.New(rand.NewPCG(1, 1))
		everyCode, offered := make([]byte, 256), make([]float32, 256)
		for i := range everyCode {
			everyCode[i] = byte(i)
		}
		if q.Bits() == 4 {
			offered = offered[:32]
		}
		for range 700 {
			row := randomRow(rng)
			_, scales := encoded(q, row)
			for i, got := range roundTrip(q, row...) {
				x, scale := float64(row[i]), scales[i/q.Block()]
				if q == tensor.E4M3 && got == 0 && math.Abs(x) < 0x1.2p-15*float64(scale) {
					continue // flushed
				}
				Decode(q, offered, everyCode, slices.Repeat([]float32{scale}, 4))
				best := math.Inf(1)
				for code, y := range offered {
					barred := q == tensor.Int8 && code == 0x80 || q == tensor.UE5M3 && x > 0 && y == 0
					if !barred && isFinite(y) {
						best = min(best, math.Abs(float64(y)-x))
					}
				}
				// Decoding rounds too, which can tip a near tie.
				if !(math.Abs(float64(got)-x) <= best+0x1p-22*math.Abs(x)+math.SmallestNonzeroFloat32) {
					t.Fatalf("%g at scale %g became %g, but a code lies within %g", x, scale, got, best)
				}
			}
		}
	})
}

func TestDecodedValuesAreFiniteAndKept(t *testing.T) {
	eachFormat(t, func(t *testing.T, q tensor.Quantization) {
		rng := rand.New(rand.NewPCG(2, 2))
		rows := [][]float32{
			{math.MaxFloat32, -math.MaxFloat32, 1}, {math.Nextafter32(math.MaxFloat32, 0)},
			{math.SmallestNonzeroFloat32, 0}, {0, 0, 0},
		}
		for range 5000 {
			rows = append(rows, randomRow(rng))
		}
		for _, row := range rows {
			once := roundTrip(q, row...)
			for i, again := range roundTrip(q, once...) {
				if !isFinite(once[i]) || again != once[i] || q == tensor.UE5M3 && row[i] > 0 && again == 0 {
					t.Fatalf("%g became %g and then %g", row[i], once[i], again)
				}
			}
		}
	})
}

func TestThreeMantissaBitsAreExact(t *testing.T) {
	for q, binades := range map[tensor.Quantization]int{tensor.E4M3: 15, tensor.UE5M3: 31} {
		for top := -126; top <= 127; top++ {
			for code := range 8 * binades {
				x := float32(math.Ldexp(float64(15-code%8)/8, top-code/8))
				if row := []float32{float32(math.Ldexp(1, top)), x}; !slices.Equal(roundTrip(q, row...), row) {
					t.Fatalf("%v turns %x into %x", q, row, roundTrip(q, row...))
				}
			}
		}
	}
}

func TestZeroedMemoryDecodesToZeros(t *testing.T) {
	eachFormat(t, func(t *testing.T, q tensor.Quantization) {
		row := []float32{1, 2, 3}
		Decode(q, row, make([]byte, 3), []float32{0})
		if !slices.Equal(row, []float32{0, 0, 0}) {
			t.Errorf("got %v", row)
		}
	})
}

func TestNonFiniteValuesSpoilTheirBlockOnly(t *testing.T) {
	eachFormat(t, func(t *testing.T, q tensor.Quantization) {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			row := slices.Repeat([]float32{0, 1, -2}, tensor.BlockSize)
			row[tensor.BlockSize+5] = float32(bad)
			for i, x := range roundTrip(q, row...) {
				if isFinite(x) == (i/q.Block() == tensor.BlockSize/q.Block()) {
					t.Fatalf("with %v in one block, element %d is %v", bad, i, x)
				}
			}
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	rng, row := rand.New(rand.NewPCG(3, 3)), make([]float32, 1<<18)
	for i := range row {
		row[i] = float32(rng.NormFloat64())
	}
	for _, q := range formats() {
		b.Run(q.String(), func(b *testing.B) {
			codes, scales := encoded(q, row)
			for b.Loop() {
				Encode(q, codes, scales, row)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(row)), "ns/element")
		})
	}
}
