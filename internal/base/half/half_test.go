package half

import (
	"math"
	"testing"
)

var formats = []struct {
	name     string
	widen    func(uint16) float32
	narrow   func(float32) uint16
	one, inf uint16
}{
	{"bfloat16", FromBFloat16, ToBFloat16, 0x3f80, 0x7f80},
	{"float16", FromFloat16, ToFloat16, 0x3c00, 0x7c00},
}

func TestEveryValueSurvivesARoundTrip(t *testing.T) {
	for _, f := range formats {
		if f.widen(f.one) != 1 || !math.IsInf(float64(f.widen(f.inf)), 1) {
			t.Errorf("%s: one is %v and infinity %v", f.name, f.widen(f.one), f.widen(f.inf))
		}
		for i := range 1 << 16 {
			bits := uint16(i)
			back := f.narrow(f.widen(bits))
			if isNaN := bits&0x7fff > f.inf; isNaN && back&0x7fff <= f.inf || !isNaN && back != bits {
				t.Fatalf("%s: %#x came back as %#x", f.name, bits, back)
			}
		}
	}
}

func TestRoundsToNearestWithTiesToEven(t *testing.T) {
	for _, f := range formats {
		for low := range f.inf - 1 {
			tie := float32((float64(f.widen(low)) + float64(f.widen(low+1))) / 2)
			below, above := math.Nextafter32(tie, 0), math.Nextafter32(tie, math.MaxFloat32)
			if f.narrow(below) != low || f.narrow(above) != low+1 || f.narrow(tie) != low+low&1 {
				t.Fatalf("%s: wrong rounding around %v", f.name, tie)
			}
		}
		if got := f.narrow(math.MaxFloat32); got != f.inf {
			t.Errorf("%s: the largest float32 became %#x, not infinity", f.name, got)
		}
	}
}
