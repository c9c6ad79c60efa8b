package quant

import "math"

// E4M3 and UE5M3 are the top bits of a float32, with the exponent counted down from the scale's.
// The largest magnitude code stands for 1.875, and each 8 codes below it for half as much, down to
// code 1. Code 0 is zero. There are no subnormals, and no special values: those live in the scale.
const (
	droppedBits = 20 // of a float32's mantissa
	e4m3Top     = 0x7f
	ue5m3Top    = 0xff
	twoBits     = 128 << 3 // the top bits of 2, which is one code past the largest
)

// powerScale returns the largest power of two that is at most largest, but no subnormal one.
// Factor is 2/scale, which unlike 1/scale is never subnormal either.
func powerScale(largest float32) (scale, factor float32) {
	const leastNormal = 1 << 23
	bits := max(math.Float32bits(largest)&infinity, leastNormal)
	return math.Float32frombits(bits), math.Float32frombits(infinity - bits)
}

// magnitudeCode returns the code nearest to |x|/scale, with ties away from zero.
func magnitudeCode(x, factor float32, top int32) byte {
	rounded := int32((math.Float32bits(x*factor)&^signBit + 1<<(droppedBits-1)) >> droppedBits)
	const doubled = 8 // codes, since the factor is twice too large
	return byte(max(0, min(rounded-doubled-(twoBits-1-top), top)))
}

// magnitudeBits returns the float32 that a code stands for, before scaling.
func magnitudeBits(code byte, top uint32) uint32 {
	if code == 0 {
		return 0
	}
	return (uint32(code) + twoBits - 1 - top) << droppedBits
}

// encodeE4M3 flushes what is too small to zero.
func encodeE4M3(codes []byte, values []float32, largest float32) float32 {
	scale, factor := powerScale(largest)
	for i, x := range values {
		codes[i] = magnitudeCode(x, factor, e4m3Top) | byte(math.Float32bits(x)>>24)&^e4m3Top
	}
	return scale
}

func decodeE4M3(values []float32, codes []byte, scale float32) {
	for i, code := range codes {
		values[i] = math.Float32frombits(magnitudeBits(code&e4m3Top, e4m3Top)|uint32(code&^e4m3Top)<<24) * scale
	}
}

// encodeUE5M3 keeps every positive value positive, because Adam divides by it. The others become zero.
func encodeUE5M3(codes []byte, values []float32, largest float32) float32 {
	scale, factor := powerScale(largest)
	for i, x := range values {
		codes[i] = 0
		if x > 0 {
			codes[i] = max(1, magnitudeCode(x, factor, ue5m3Top))
		}
	}
	return scale
}

func decodeUE5M3(values []float32, codes []byte, scale float32) {
	for i, code := range codes {
		values[i] = math.Float32frombits(magnitudeBits(code, ue5m3Top)) * scale
	}
}
