package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// ropeFamily emits kernel.ropeRoutines. It does without FMA, so as to give the bits of the unfused graph.
func ropeFamily(v *isa) {
	rotateHeads(v)
	rotateNeighbours(v)
}

func rotateNeighbours(v *isa) {
	const swapNeighbours = 0b10_11_00_01
	v.function("rotateNeighbours", "func(y, x, cos, sin *float32, heads, pairs int, sign float32)")
	y, x, cosines, sines := argument("y"), argument("x"), argument("cos"), argument("sin")
	size, sign := argument("pairs"), v.broadcastParam("sign")
	ADDQ(size, size)
	v.repeat(argument("heads"), func() {
		v.sweep(size, 1, func(g group) {
			own, other := g.load(f32, x, 0), v.vec()
			VPERMILPS(U8(swapNeighbours), own, other)
			turned := v.product(own, g.load(f32, cosines, 0))
			VADDPS(v.product(other, v.product(sign, g.load(f32, sines, 0))), turned, turned)
			g.store(f32, turned, y, 0)
		})
		LEAQ(Mem{Base: y, Index: size, Scale: 4}, y)
		LEAQ(Mem{Base: x, Index: size, Scale: 4}, x)
	})
	v.ret()
}

func rotateHeads(v *isa) {
	v.function("rotateHeads", "func(y, x, cos, sin *float32, heads, pairs int, sign float32)")
	yLow, xLow, cosines, sines := argument("y"), argument("x"), argument("cos"), argument("sin")
	pairs, sign := argument("pairs"), v.broadcastParam("sign")
	v.repeat(argument("heads"), func() {
		yHigh, xHigh := GP64(), GP64()
		LEAQ(Mem{Base: yLow, Index: pairs, Scale: 4}, yHigh)
		LEAQ(Mem{Base: xLow, Index: pairs, Scale: 4}, xHigh)
		v.sweep(pairs, 1, func(g group) {
			a, b := g.load(f32, xLow, 0), g.load(f32, xHigh, 0)
			cos, sin := g.load(f32, cosines, 0), v.product(sign, g.load(f32, sines, 0))
			low, high := v.product(a, cos), v.product(b, cos)
			VSUBPS(v.product(b, sin), low, low)
			VADDPS(v.product(a, sin), high, high)
			g.store(f32, low, yLow, 0)
			g.store(f32, high, yHigh, 0)
		})
		LEAQ(Mem{Base: yHigh, Index: pairs, Scale: 4}, yLow)
		LEAQ(Mem{Base: xHigh, Index: pairs, Scale: 4}, xLow)
	})
	v.ret()
}
