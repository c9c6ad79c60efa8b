// Package half converts between float32 and the two 16-bit float formats.
// Narrowing rounds to nearest, ties to even, and keeps a NaN a NaN.
package half

import "math"

const (
	signBit     = 1 << 31
	infinity    = 0x7f800000
	float16Bias = (127 - 15) << 23 // the difference of the two exponent biases, in place
)

// FromBFloat16 widens a bfloat16, exactly.
func FromBFloat16(bits uint16) float32 {
	return math.Float32frombits(uint32(bits) << 16)
}

// ToBFloat16 rounds x to a bfloat16.
func ToBFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&^signBit > infinity {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromFloat16 widens an IEEE binary16, exactly.
func FromFloat16(bits uint16) float32 {
	sign, rest := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)
	switch {
	case rest > 0x7c00:
		return math.Float32frombits(sign | infinity | 1<<22 | rest<<13)
	case rest == 0x7c00:
		return math.Float32frombits(sign | infinity)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + float16Bias))
}

// ToFloat16 rounds x to an IEEE binary16. Magnitudes from 65520 up become infinite.
func ToFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, rest := uint16(bits>>16)&0x8000, bits&^signBit
	switch magnitude := math.Float32frombits(rest); {
	case rest > infinity:
		return sign | 0x7e00 | uint16(rest>>13)&0x3ff
	case magnitude >= 65520:
		return sign | 0x7c00
	case magnitude < 0x1p-14:
		return sign | uint16(math.RoundToEven(float64(magnitude)*0x1p24))
	}
	return sign | uint16((rest-float16Bias+0xfff+rest>>13&1)>>13)
}
