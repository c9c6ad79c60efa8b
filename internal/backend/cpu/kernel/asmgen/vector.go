package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// splatLanes is the length of the run of equal lanes that stands for a scalar, as in package kernel.
const splatLanes = 32

const vectorSignature = "func(dst, a, b, c *byte, n int, splats uint, ahead uintptr, aheadStep int)"

// vectorFamily emits the elementwise routines, each of which is a kernel.vectorFunc, and the moments.
func vectorFamily(v *isa) {
	v.unaryOp("move", func(reg.Register) {})
	v.unaryOp("neg", func(x reg.Register) { VXORPS(v.bits(signBit), x, x) })
	v.unaryOp("abs", func(x reg.Register) { VANDPS(v.bits(^signBit), x, x) })
	v.unaryOp("sign", v.sign)
	v.unaryOp("sqrt", func(x reg.Register) { VSQRTPS(x, x) })
	v.unaryOp("exp", v.gradualExp)
	v.unaryOp("tanh", v.tanh)
	v.unaryOp("erf", v.erf)
	v.unaryOp("sigmoid", func(x reg.Register) { v.gate(v.copy(v.constant(1)), x, x) })
	v.unaryOp("silu", func(x reg.Register) { v.gate(x, v.copy(x), x) })
	v.unaryOp("gelu", v.gelu)
	v.unaryOp("geluTanh", v.geluTanh)
	v.unaryOp("intToFloat", func(x reg.Register) { VCVTDQ2PS(x, x) })
	v.unaryOp("uniform", v.uniform)

	v.gradientOp("siluGrad", v.siluSlope)
	v.gradientOp("geluGrad", v.geluSlope)
	v.gradientOp("geluTanhGrad", v.geluTanhSlope)
	v.binaryOp("add", func(a, b reg.Register) { VADDPS(b, a, a) })
	v.binaryOp("sub", func(a, b reg.Register) { VSUBPS(b, a, a) })
	v.binaryOp("mul", func(a, b reg.Register) { VMULPS(b, a, a) })
	v.binaryOp("div", func(a, b reg.Register) { VDIVPS(b, a, a) })
	v.binaryOp("maximum", v.maximum)
	v.binaryOp("minimum", v.minimum)
	v.binaryOp("less", func(a, b reg.Register) { v.indicator(v.compare(a, less, b), a) })
	v.binaryOp("equal", func(a, b reg.Register) { v.indicator(v.compare(a, equal, b), a) })
	v.binaryOp("intAdd", func(a, b reg.Register) { VPADDD(b, a, a) })
	v.binaryOp("intSub", func(a, b reg.Register) { VPSUBD(b, a, a) })
	v.elementwise("hash", f32, f32, 2, func(x []reg.Register) reg.Register {
		v.hash(x[0], x[1])
		return x[1]
	})
	v.ternaryOp("select", func(a, b, c reg.Register) { v.blend(v.compare(a, notEqual, v.zero()), b, c, a) })
	v.ternaryOp("roundRandom", v.roundRandom)
	v.ternaryOp("mulAdd", func(a, b, c reg.Register) { VADDPS(c, v.product(a, b), a) })
	v.ternaryOp("mulSub", func(a, b, c reg.Register) { VSUBPS(c, v.product(a, b), a) })
	v.ternaryOp("mulSubFrom", func(a, b, c reg.Register) { VSUBPS(v.product(a, b), c, a) })

	first := func(x []reg.Register) reg.Register { return x[0] }
	for _, d := range []dtype{bf16, f16} {
		v.unaryOp("round"+string(d), func(x reg.Register) { v.round(d, x) })
		v.elementwise("toLanes"+string(d), d, f32, 1, first)
		v.elementwise("fromLanes"+string(d), f32, d, 1, first)
	}
	v.splatRoutine()
	for _, d := range dtypes() {
		v.momentsRoutine(d)
	}
}

// roundRandom adds random bits under a mask to x, and then clears those bits.
func (v *isa) roundRandom(x, random, mask reg.Register) {
	VANDPS(mask, random, random)
	VPADDD(x, random, random)
	// The carry could turn a NaN into a number, so a NaN is only made quiet.
	isNaN := v.compare(x, unordered, x)
	VORPS(v.bits(1<<22), x, x)
	v.blend(isNaN, x, random, x)
	VANDNPS(x, mask, x)
}

// unaryOp emits a routine from code that replaces x with the result.
func (v *isa) unaryOp(name string, op func(x reg.Register)) {
	v.elementwise(name, f32, f32, 1, func(x []reg.Register) reg.Register {
		op(x[0])
		return x[0]
	})
}

// binaryOp emits a routine from code that replaces a with the result.
func (v *isa) binaryOp(name string, op func(a, b reg.Register)) {
	v.elementwise(name, f32, f32, 2, func(x []reg.Register) reg.Register {
		op(x[0], x[1])
		return x[0]
	})
}

// ternaryOp emits a routine from code that replaces a with the result.
func (v *isa) ternaryOp(name string, op func(a, b, c reg.Register)) {
	v.elementwise(name, f32, f32, 3, func(x []reg.Register) reg.Register {
		op(x[0], x[1], x[2])
		return x[0]
	})
}

// gradientOp emits a routine from code that replaces x with a function's slope there.
func (v *isa) gradientOp(name string, slope func(x reg.Register)) {
	v.binaryOp(name, func(x, dy reg.Register) {
		slope(x)
		VMULPS(dy, x, x)
	})
}

// elementwise emits a kernel.vectorFunc.
func (v *isa) elementwise(name string, from, to dtype, arity int, op func(x []reg.Register) reg.Register) {
	v.function(name, vectorSignature)
	dst, ahead, aheadStep := argument("dst"), argument("ahead"), argument("aheadStep")
	bases, moving := make([]reg.Register, arity), make([]reg.Register, arity)
	for i := range arity {
		// moving is all ones for an array and zero for a splat, and masks the index.
		bases[i], moving[i] = argument("abc"[i:i+1]), argument("splats")
		SHRQ(U8(i), moving[i])
		ANDQ(U8(1), moving[i])
		DECQ(moving[i])
	}
	v.sweep(argument("n"), splatLanes/v.lanes, func(g group) {
		if g.vectors > 1 {
			PREFETCHT0(Mem{Base: ahead})
			PREFETCHT0(Mem{Base: ahead, Index: aheadStep, Scale: 1})
			LEAQ(Mem{Base: ahead, Index: aheadStep, Scale: 2}, ahead)
		}
		sources := make([]group, arity)
		for i := range sources {
			sources[i] = group{v, GP64(), g.vectors, g.tail}
			MOVQ(g.index, sources[i].index)
			ANDQ(moving[i], sources[i].index)
		}
		for vector := range g.vectors {
			x := make([]reg.Register, arity)
			for i := range x {
				x[i] = sources[i].load(from, bases[i], vector)
			}
			g.store(to, op(x), dst, vector)
		}
	})
	v.ret()
}

func (v *isa) splatRoutine() {
	v.function("splat", vectorSignature)
	dst, x := argument("dst"), v.broadcast(Mem{Base: argument("a")})
	v.sweep(argument("n"), 1, func(g group) { g.store(f32, x, dst, 0) })
	v.ret()
}

func (v *isa) momentsRoutine(d dtype) {
	v.function("moments"+string(d), "func(x *byte, n int) (sum, squares float64)")
	const unroll = 2
	base, sums, squares := argument("x"), v.accumulators(2*unroll, 0), v.accumulators(2*unroll, 0)
	v.sweep(argument("n"), unroll, func(g group) {
		for vector := range g.vectors {
			for half, wide := range v.toDoubles(g.load(d, base, vector)) {
				VADDPD(wide, sums[2*vector+half], sums[2*vector+half])
				VFMADD231PD(wide, wide, squares[2*vector+half])
			}
		}
	})
	VMOVSD(v.sumDoubles(sums), address(ReturnIndex(0)))
	VMOVSD(v.sumDoubles(squares), address(ReturnIndex(1)))
	v.ret()
}

// toDoubles returns the low and high halves of x as float64.
func (v *isa) toDoubles(x reg.VecVirtual) []reg.VecVirtual {
	low, high, upper := v.vec(), v.vec(), v.halfVec()
	switch {
	case v.avx512():
		VEXTRACTF64X4(U8(1), x, upper)
		VCVTPS2PD(x.AsY(), low)
	case v.neon():
		VUNPCKHPD(x, x, upper)
		VCVTPS2PD(x, low)
	default:
		VEXTRACTF128(U8(1), x, upper)
		VCVTPS2PD(x.AsX(), low)
	}
	VCVTPS2PD(upper, high)
	return []reg.VecVirtual{low, high}
}

// sumDoubles returns the sum of all float64 lanes of all, in the lowest lane of a register.
func (v *isa) sumDoubles(all []reg.VecVirtual) reg.Register {
	sum, other := all[0], v.vec()
	for _, x := range all[1:] {
		VADDPD(x, sum, sum)
	}
	if v.avx512() {
		VEXTRACTF64X4(U8(1), sum, other.AsY())
		VADDPD(other.AsY(), sum.AsY(), sum.AsY())
	}
	if !v.neon() {
		VEXTRACTF128(U8(1), sum.AsY(), other.AsX())
		VADDPD(other.AsX(), sum.AsX(), sum.AsX())
	}
	VHADDPD(sum.AsX(), sum.AsX(), sum.AsX())
	return sum.AsX()
}
