package quant

import "math"

// A smallFloat is one of the Open Compute Project's element types: a sign, an exponent and a mantissa, with subnormals
// and without infinities.
type smallFloat struct {
	bits, mantissaBits int
	leastExponent      int  // of a normal number
	top                byte // the code of the largest magnitude
	levels             []float32
}

// FP8's two codes above the top mean NaN in a file. Here they continue the scale, and nothing makes them.
var (
	fp4 = newSmallFloat(smallFloat{bits: 4, mantissaBits: 1, leastExponent: 0, top: 7})
	fp8 = newSmallFloat(smallFloat{bits: 8, mantissaBits: 3, leastExponent: -6, top: 0x7e})
)

func newSmallFloat(f smallFloat) *smallFloat {
	sign, one := 1<<(f.bits-1), 1<<f.mantissaBits
	f.levels = make([]float32, 2*sign)
	for code := range sign {
		steps := max(code/one-1, 0)
		f.levels[code] = float32(math.Ldexp(float64(code-steps*one), f.leastExponent+steps-f.mantissaBits))
		f.levels[sign+code] = -f.levels[code]
	}
	return &f
}

// encode takes as the scale the least power of two that leaves the largest magnitude in range, as MXFP4's makers do.
func (f *smallFloat) encode(codes []byte, values []float32, largest float32) (scale float32) {
	clear(codes)
	if largest == 0 || !isFinite(largest) {
		return largest
	}
	fraction, exponent := math.Frexp(float64(largest) / float64(f.levels[f.top]))
	if fraction == 0.5 {
		exponent--
	}
	const leastScale = -126
	exponent = max(exponent, leastScale)
	scale = float32(math.Ldexp(1, exponent))
	factor := math.Ldexp(1, -exponent-f.leastExponent)
	for i, x := range values {
		code := f.nearest(math.Abs(float64(x)) * factor)
		if !isFinite(f.levels[code] * scale) {
			code--
		}
		code |= byte(math.Float32bits(x)>>31) << (f.bits - 1)
		if f.bits == 4 {
			codes[i/2] |= code << (^i & 1 * 4)
		} else {
			codes[i] = code
		}
	}
	return scale
}

// nearest returns the code of a magnitude that is given in units of the least normal number. Ties go to the even code.
func (f *smallFloat) nearest(x float64) byte {
	const mantissaBits, bias = 52, 1023
	steps := max(int(math.Float64bits(x)>>mantissaBits)-bias, 0)
	perStep := math.Float64frombits(uint64(bias+f.mantissaBits-steps) << mantissaBits)
	return byte(steps<<f.mantissaBits + int(math.RoundToEven(x*perStep)))
}
