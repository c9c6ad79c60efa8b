package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// normFamily emits kernel.normRoutines.
func normFamily(v *isa) {
	v.normalizeRoutine()
	v.normSumsRoutine()
	v.normInputGradRoutine()
}

// normalizer returns a function that loads a vector of (x - mean) * scale, from the parameters of those names.
func (v *isa) normalizer() func(g group, vector int) reg.VecVirtual {
	base, mean, scale := argument("x"), v.broadcastParam("mean"), v.broadcastParam("scale")
	return func(g group, vector int) reg.VecVirtual {
		x := g.load(f32, base, vector)
		VSUBPS(mean, x, x)
		VMULPS(scale, x, x)
		return x
	}
}

func (v *isa) normalizeRoutine() {
	v.function("normalize", "func(y, x, weight, bias *float32, n int, mean, scale float32)")
	y, weight, bias, normalized := argument("y"), argument("weight"), argument("bias"), v.normalizer()
	v.sweep(argument("n"), 1, func(g group) {
		x := normalized(g, 0)
		VFMADD213PS(g.load(f32, bias, 0), g.load(f32, weight, 0), x)
		g.store(f32, x, y, 0)
	})
	v.ret()
}

func (v *isa) normSumsRoutine() {
	v.function("normSums", "func(dWeight, dBias, x, dy, weight *float32, n int, mean, scale float32) (sum, dot float32)")
	const unroll = 2
	dWeight, dBias, dys, weight := argument("dWeight"), argument("dBias"), argument("dy"), argument("weight")
	normalized, sums, dots := v.normalizer(), v.accumulators(unroll, 0), v.accumulators(unroll, 0)
	v.sweep(argument("n"), unroll, func(g group) {
		for vector := range g.vectors {
			x, dy := normalized(g, vector), g.load(f32, dys, vector)
			weightSum, biasSum := g.load(f32, dWeight, vector), g.load(f32, dBias, vector)
			VFMADD231PS(dy, x, weightSum)
			VADDPS(dy, biasSum, biasSum)
			VMULPS(g.load(f32, weight, vector), dy, dy)
			VADDPS(dy, sums[vector], sums[vector])
			VFMADD231PS(dy, x, dots[vector])
			g.store(f32, weightSum, dWeight, vector)
			g.store(f32, biasSum, dBias, vector)
		}
	})
	v.returnFolded(VADDPS, sums, 0)
	v.returnFolded(VADDPS, dots, 1)
	v.ret()
}

func (v *isa) normInputGradRoutine() {
	v.function("normInputGrad", "func(dx, x, dy, weight *float32, n int, mean, scale, offset, slope float32)")
	dxs, dy, weight, normalized := argument("dx"), argument("dy"), argument("weight"), v.normalizer()
	scale, offset, slope := v.broadcastParam("scale"), v.broadcastParam("offset"), v.broadcastParam("slope")
	v.sweep(argument("n"), 1, func(g group) {
		dx := g.load(f32, dy, 0)
		VFMSUB213PS(offset, g.load(f32, weight, 0), dx)
		VFNMADD231PS(slope, normalized(g, 0), dx)
		VMULPS(scale, dx, dx)
		g.store(f32, dx, dxs, 0)
	})
	v.ret()
}
