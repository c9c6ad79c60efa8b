package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// exp replaces x with e^x, to about one unit in the last place, using two more registers.
// Below -87 it gives exactly 0, never a subnormal; overflow gives infinity; NaN stays NaN.
func (v *isa) exp(x reg.Register) {
	// On a NaN, MAX and MIN return their first operand.
	VMAXPS(x, v.copy(v.constant(-87.5)), x)
	VMINPS(x, v.copy(v.constant(89)), x)

	// x = n ln 2 + r. Adding shifter rounds n to an integer and leaves the exponent field
	// of 2^(n-1) in the low bits; unlike 2^n, that is finite for the largest n.
	const shifter, ln2High = 0x1.8p23 + 126, 0.693359375
	scale, n := v.copy(v.constant(shifter)), v.vec()
	VFMADD231PS(v.constant(math.Log2E), x, scale)
	VSUBPS(v.constant(shifter), scale, n)
	VFNMADD231PS(v.constant(ln2High), n, x)
	VFNMADD231PS(v.constant(math.Ln2-ln2High), n, x)
	VPSLLD(U8(23), scale, scale)

	// Twice a polynomial fit of e^r for |r| <= ln(2)/2, highest power first.
	coefficients := []float32{0.00138144673, 0.00836878042, 0.0416683942, 0.166665201, 0.499999934, 1, 1}
	sum := v.copy(v.constant(2 * coefficients[0]))
	for _, c := range coefficients[1:] {
		VFMADD213PS(v.constant(2*c), x, sum)
	}
	VMULPS(scale, sum, x)
}

// hash replaces each counter in x with kernel.Hash(key, counter).
func (v *isa) hash(key Op, x reg.Register) {
	VPADDD(v.bits(0x9e3779b9), x, x)
	v.mix(x)
	VXORPS(key, x, x)
	v.mix(x)
}

func (v *isa) mix(x reg.Register) {
	xorShift := func(bits uint8) {
		shifted := v.vec()
		VPSRLD(U8(bits), x, shifted)
		VXORPS(shifted, x, x)
	}
	xorShift(16)
	VPMULLD(v.bits(0x7feb352d), x, x)
	xorShift(15)
	VPMULLD(v.bits(0x846ca68b), x, x)
	xorShift(16)
}

// uniform replaces each random word in x with kernel.Uniform of it.
func (v *isa) uniform(x reg.Register) {
	VPSRLD(U8(8), x, x)
	VCVTDQ2PS(x, x)
	VMULPS(v.constant(0x1p-24), x, x)
}

// reduce folds the lanes of x with an instruction such as VADDPS or VMAXPS, and leaves the
// result in all of them.
func (v *isa) reduce(instruction func(...Op), x reg.Register) {
	other := v.vec()
	if v.avx512() {
		VSHUFF32X4(U8(0b01_00_11_10), x, x, other)
		instruction(other, x, x)
		VSHUFF32X4(U8(0b10_11_00_01), x, x, other)
	} else {
		VPERM2F128(U8(1), x, x, other)
	}
	instruction(other, x, x)
	for _, order := range []U8{0b01_00_11_10, 0b10_11_00_01} {
		VPERMILPS(order, x, other)
		instruction(other, x, x)
	}
}
