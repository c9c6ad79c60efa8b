package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
)

// negligibleLogit is where probabilities become zero, as in package kernel.
const negligibleLogit = -44

// lossFamily emits kernel.lossRoutines.
func lossFamily(v *isa) {
	v.largestLogitRoutine()
	v.expLogitsRoutine()
	v.scaleLogitsRoutine()
}

func (v *isa) largestLogitRoutine() {
	v.function("largestLogit", "func(x *float32, n int) float32")
	const unroll = 4
	lowest := float32(math.Inf(-1))
	base, largest := argument("x"), v.accumulators(unroll, lowest)
	v.sweep(argument("n"), unroll, func(g group) {
		for vector := range g.vectors {
			x := g.load(f32, base, vector)
			if g.tail != nil {
				v.blend(g.tail.mask, x, v.copy(v.constant(lowest)), x)
			}
			VMAXPS(largest[vector], x, largest[vector])
		}
	})
	v.returnFolded(VMAXPS, largest, 0)
	v.ret()
}

func (v *isa) expLogitsRoutine() {
	v.function("expLogits", "func(x *float32, n int, shift float32) float32")
	const unroll = 4
	base, shift, sums := argument("x"), v.broadcastParam("shift"), v.accumulators(unroll, 0)
	v.sweep(argument("n"), unroll, func(g group) {
		for vector := range g.vectors {
			const notLess = 0x15 // holds for a NaN, which must reach the sum
			x := g.load(f32, base, vector)
			VSUBPS(shift, x, x)
			matters := v.compare(x, notLess, v.constant(negligibleLogit))
			v.exp(x)
			v.keep(matters, x)
			if g.tail != nil {
				v.keep(g.tail.mask, x)
			}
			g.store(f32, x, base, vector)
			VADDPS(x, sums[vector], sums[vector])
		}
	})
	v.returnFolded(VADDPS, sums, 0)
	v.ret()
}

func (v *isa) scaleLogitsRoutine() {
	v.function("scaleLogits", "func(x *float32, n int, factor float32)")
	base, factor := argument("x"), v.broadcastParam("factor")
	v.sweep(argument("n"), 4, func(g group) {
		for vector := range g.vectors {
			g.store(f32, v.product(factor, g.load(f32, base, vector)), base, vector)
		}
	})
	v.ret()
}
