package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// The functions here replace their first argument with the result, unless they say otherwise. Their polynomials
// are minimax fits for relative error, highest power first.

const signBit uint32 = 1 << 31

// indicator sets dst to 1 in the lanes of mask, and to 0 in the rest.
func (v *isa) indicator(mask, dst reg.Register) {
	VMOVUPS(v.constant(1), dst)
	v.keep(mask, dst)
}

func (v *isa) sign(x reg.Register) {
	negative := v.vec()
	v.indicator(v.compare(x, less, v.zero()), negative)
	v.indicator(v.compare(x, greater, v.zero()), x)
	VSUBPS(negative, x, x)
}

// minimum merges both orders of the instruction, which favours one operand given NaNs or zeros of either sign.
func (v *isa) minimum(a, b reg.Register) {
	swapped := v.vec()
	VMINPS(a, b, swapped)
	VMINPS(b, a, a)
	VORPS(swapped, a, a)
}

func (v *isa) maximum(a, b reg.Register) {
	VXORPS(v.bits(signBit), a, a)
	VXORPS(v.bits(signBit), b, b)
	v.minimum(a, b)
	VXORPS(v.bits(signBit), a, a)
}

// polynomial returns a new register.
func (v *isa) polynomial(x reg.Register, coefficients ...float32) reg.VecVirtual {
	sum := v.copy(v.constant(coefficients[0]))
	for _, c := range coefficients[1:] {
		VFMADD213PS(v.constant(c), x, sum)
	}
	return sum
}

// product returns a new register.
func (v *isa) product(a, b reg.Register) reg.VecVirtual {
	x := v.vec()
	VMULPS(a, b, x)
	return x
}

// magnitude returns a new register.
func (v *isa) magnitude(x reg.Register) reg.VecVirtual {
	a := v.vec()
	VANDPS(v.bits(^signBit), x, a)
	return a
}

// atMost keeps a NaN.
func (v *isa) atMost(x reg.Register, limit float32) { VMINPS(x, v.copy(v.constant(limit)), x) }

// withMagnitude keeps the sign of x.
func (v *isa) withMagnitude(x, magnitude reg.Register) {
	VANDPS(v.bits(signBit), x, x)
	VORPS(magnitude, x, x)
}

// gradualExp is exp with subnormal results, which it reaches as e^(x+32) * e^-32.
func (v *isa) gradualExp(x reg.Register) {
	const lift = 32
	tiny, lifted, factor := v.compare(x, less, v.constant(-2*lift)), v.vec(), v.copy(v.constant(1))
	VADDPS(v.constant(lift), x, lifted)
	v.blend(tiny, lifted, x, x)
	v.blend(tiny, v.constant(float32(math.Exp(-lift))), factor, factor)
	v.exp(x)
	VMULPS(factor, x, x)
}

func (v *isa) tanh(x reg.Register) {
	a := v.magnitude(x)
	far := v.vec() // 1 - 2/(e^2a + 1)
	VADDPS(a, a, far)
	v.exp(far)
	VADDPS(v.constant(1), far, far)
	VDIVPS(far, v.copy(v.constant(-2)), far)
	VADDPS(v.constant(1), far, far)

	square := v.product(a, a)
	near := v.polynomial(square, -0.00609687624, 0.0209973012, -0.0538509373, 0.133327699, -0.333333289)
	VMULPS(square, near, near)
	VFMADD213PS(a, a, near)
	v.blend(v.compare(a, less, v.constant(0.625)), near, far, far)
	v.withMagnitude(x, far)
}

func (v *isa) erf(x reg.Register) {
	a, scaled := v.magnitude(x), v.vec()
	VMULPS(v.constant(math.Sqrt2), a, scaled)
	far, _ := v.normalTail(scaled)
	VFNMADD213PS(v.constant(1), v.copy(v.constant(2)), far)

	near := v.polynomial(v.product(a, a),
		7.85385816e-05, -0.000801019291, 0.00518832764, -0.0268538119, 0.112835851, -0.376126258, 1.12837917)
	VMULPS(a, near, near)
	v.blend(v.compare(a, less, v.constant(1)), near, far, far)
	v.withMagnitude(x, far)
}

// normalTail returns the probability that a standard normal exceeds a >= 0, and e^(-a²/2). It overwrites a.
// Both keep their relative accuracy far out, where 1 - erf has none.
func (v *isa) normalTail(a reg.Register) (tail, bell reg.VecVirtual) {
	v.atMost(a, 14) // both are 0 from here on
	bell = v.product(a, a)
	lost := v.copy(bell) // what rounding took from a², which the exponential would magnify
	VFMSUB231PS(a, a, lost)
	VMULPS(v.constant(-0.5), bell, bell)
	VMULPS(v.constant(-0.5), lost, lost)
	v.exp(bell)
	VFMADD231PS(bell, lost, bell)

	t := v.vec()
	VADDPS(v.constant(3), a, t)
	VDIVPS(t, v.copy(v.constant(3)), t)
	tail = v.polynomial(t, -0.0232282701, 0.131800428, -0.275717222, 0.223882623, -0.0566609404,
		0.121263672, 0.112088202, 0.133619087, 0.13295244)
	VMULPS(t, tail, tail)
	VMULPS(bell, tail, tail)
	return tail, bell
}

// normalCDF returns Φ(x) and e^(-x²/2), and leaves x as it was.
func (v *isa) normalCDF(x reg.Register) (cdf, bell reg.VecVirtual) {
	tail, bell := v.normalTail(v.magnitude(x))
	cdf = v.copy(v.constant(1))
	VSUBPS(tail, cdf, cdf)
	v.blend(v.compare(x, less, v.zero()), tail, cdf, cdf)
	return cdf, bell
}

func (v *isa) gelu(x reg.Register) {
	cdf, _ := v.normalCDF(x)
	VMULPS(cdf, x, x)
}

func (v *isa) geluSlope(x reg.Register) {
	cdf, bell := v.normalCDF(x)
	VMULPS(v.constant(1/(math.Sqrt2*math.SqrtPi)), x, x)
	VFMADD213PS(cdf, bell, x)
}

// gate sets dst to x * sigmoid(logit), and overwrites logit.
func (v *isa) gate(x, logit, dst reg.Register) {
	VXORPS(v.bits(signBit), logit, logit)
	v.exp(logit)
	VADDPS(v.constant(1), logit, logit)
	VDIVPS(logit, x, dst)
}

// sigmoidAndSlope returns s = sigmoid(logit) and s*(1-s). It works from e^-|logit|, so that nothing cancels.
func (v *isa) sigmoidAndSlope(logit reg.Register) (s, slope reg.VecVirtual) {
	smaller, larger := v.vec(), v.vec()
	VORPS(v.bits(signBit), logit, smaller)
	v.exp(smaller)
	VADDPS(v.constant(1), smaller, larger)
	VDIVPS(larger, v.copy(v.constant(1)), larger)
	VMULPS(larger, smaller, smaller)
	s = v.vec()
	v.blend(v.compare(logit, less, v.zero()), smaller, larger, s)
	return s, v.product(smaller, larger)
}

func (v *isa) siluSlope(x reg.Register) {
	s, slope := v.sigmoidAndSlope(x)
	VFMADD213PS(s, slope, x)
}

// The tanh approximation of GELU is x * sigmoid(geluLinear*x + geluCubic*x³).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = 0.044715 * geluLinear
)

func (v *isa) geluTanh(x reg.Register) {
	v.gate(x, v.product(x, v.polynomial(v.product(x, x), geluCubic, geluLinear)), x)
}

func (v *isa) geluTanhSlope(x reg.Register) {
	square := v.product(x, x)
	v.atMost(square, 1e4) // long saturated, and an overflow would end in 0 * Inf
	s, slope := v.sigmoidAndSlope(v.product(x, v.polynomial(square, geluCubic, geluLinear)))
	VMULPS(slope, x, x)
	VFMADD213PS(s, v.polynomial(square, 3*geluCubic, geluLinear), x)
}
