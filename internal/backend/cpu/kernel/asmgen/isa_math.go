package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// exp replaces x with e^x, to about one unit in the last place, using two more registers.
// Below -87 it gives exactly 0, never a subnormal; overflow gives infinity; NaN stays NaN.
func (v *isa) exp(x reg.Register) { v.expAll([]reg.Register{x}) }

// expAll interleaves exp over several vectors, which hides its long chain of dependencies.
// Between them they use one further register.
func (v *isa) expAll(xs []reg.Register) {
	each := func(constant float32, step func(i int, c Op)) {
		var c Op = v.constant(constant)
		if len(xs) > 1 {
			c = v.copy(c)
		}
		for i := range xs {
			step(i, c)
		}
	}
	// On a NaN, MAX and MIN return their first operand.
	lowest := v.copy(v.constant(-87.5))
	for _, x := range xs {
		VMAXPS(x, lowest, x)
	}
	highest := v.copy(v.constant(89))
	for _, x := range xs {
		VMINPS(x, highest, x)
	}

	// x = n ln 2 + r. Adding shifter rounds n to an integer and leaves the exponent field
	// of 2^(n-1) in the low bits; unlike 2^n, that is finite for the largest n.
	const shifter, ln2High = 0x1.8p23 + 126, 0.693359375
	scales, ns, sums := make([]reg.Register, len(xs)), make([]reg.Register, len(xs)), make([]reg.Register, len(xs))
	each(shifter, func(i int, c Op) { scales[i], ns[i] = v.copy(c), v.vec() })
	each(math.Log2E, func(i int, c Op) { VFMADD231PS(c, xs[i], scales[i]) })
	each(shifter, func(i int, c Op) { VSUBPS(c, scales[i], ns[i]) })
	each(ln2High, func(i int, c Op) { VFNMADD231PS(c, ns[i], xs[i]) })
	each(math.Ln2-ln2High, func(i int, c Op) { VFNMADD231PS(c, ns[i], xs[i]) })
	for _, scale := range scales {
		VPSLLD(U8(23), scale, scale)
	}

	// Twice a polynomial fit of e^r for |r| <= ln(2)/2, highest power first.
	coefficients := []float32{0.00138144673, 0.00836878042, 0.0416683942, 0.166665201, 0.499999934, 1, 1}
	each(2*coefficients[0], func(i int, c Op) { sums[i] = v.copy(c) })
	for _, coefficient := range coefficients[1:] {
		each(2*coefficient, func(i int, c Op) { VFMADD213PS(c, xs[i], sums[i]) })
	}
	for i, x := range xs {
		VMULPS(scales[i], sums[i], x)
	}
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
	orders := []U8{0b01_00_11_10, 0b10_11_00_01}
	if v.avx512() {
		for _, order := range orders {
			VSHUFF32X4(order, x, x, other)
			instruction(other, x, x)
		}
	} else if !v.neon() {
		VPERM2F128(U8(1), x, x, other)
		instruction(other, x, x)
	}
	for _, order := range orders {
		VPERMILPS(order, x, other)
		instruction(other, x, x)
	}
}
