package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// ropeFamily emits kernel.ropeRoutines. It does without FMA, so as to give the bits of the unfused graph.
func ropeFamily(v *isa) {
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
