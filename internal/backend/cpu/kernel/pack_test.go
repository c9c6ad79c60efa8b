package kernel

import (
	"math"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// Each 16-bit pattern, as the high half of a float32 with low halves around the ties,
// covers infinities, NaNs, subnormals and carries into the exponent.
func TestPackingRoundsLikeScalarCode(t *testing.T) {
	lows := []uint32{0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff}
	const rows, cols = 1 << 12, 160
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = math.Float32frombits(uint32(i/len(lows))<<16 | lows[i%len(lows)])
	}
	eachLevel(t, func(t *testing.T, s *Set) {
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
			narrow := Operand{Buf: guardedBuf(t, dtype, len(values)), Stride: cols}
			s.pack.write(&narrow, 0, rows, cols, values, cols)
			for _, o := range []Operand{narrow, {Buf: Float32Buf(values), Stride: cols, Round: dtype}} {
				got := make([]float32, len(values))
				s.pack.read(got, cols, &o, 0, 0, rows, cols)
				for i, x := range values {
					if have, want := math.Float32bits(got[i]), math.Float32bits(roundTo(dtype, x)); have != want {
						t.Fatalf("%#x as %v is %#x, want %#x", math.Float32bits(x), dtype, have, want)
					}
				}
			}
		}
	})
}
