package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	rowSignature = "func(sums, x []float32, weights []byte, stride int)"
	rowUnroll    = 4
	lineBytes    = 64
)

// rowFamily emits kernel.rowRoutines.
func rowFamily(v *isa) {
	for _, d := range dtypes() {
		v.dotRowsRoutine(d)
		v.combineRowsRoutine(d)
	}
}

// prefetchGroup fetches what a group would read of the array at base.
func prefetchGroup(g group, d dtype, base reg.Register) {
	for at := 0; at < g.vectors*g.v.lanes*d.size(); at += lineBytes {
		PREFETCHT0(g.address(d, base, 0).Offset(at))
	}
}

// The hardware's prefetcher stops at each page, so both routines fetch ahead themselves.

func (v *isa) dotRowsRoutine(d dtype) {
	const distance = 4096
	v.function("dotRows"+string(d), rowSignature)
	sum, x, n := Load(Param("sums").Base(), GP64()), Load(Param("x").Base(), GP64()), Load(Param("x").Len(), GP64())
	row, stride := Load(Param("weights").Base(), GP64()), scaled(Param("stride"), d.size())
	v.repeat(address(Param("sums").Len()), func() {
		parts, ahead := make([]reg.VecVirtual, rowUnroll), GP64()
		for i := range parts {
			parts[i] = v.zero()
		}
		LEAQ(Mem{Base: row, Disp: distance}, ahead)
		v.sweep(n, rowUnroll, func(g group) {
			prefetchGroup(g, d, ahead)
			for i := range g.vectors {
				VFMADD231PS(g.load(f32, x, i), g.load(d, row, i), parts[i])
			}
		})
		for _, part := range parts[1:] {
			VADDPS(part, parts[0], parts[0])
		}
		v.reduce(VADDPS, parts[0])
		VADDSS(Mem{Base: sum}, parts[0].AsX(), parts[0].AsX())
		VMOVSS(parts[0].AsX(), Mem{Base: sum})
		ADDQ(U8(4), sum)
		ADDQ(stride, row)
	})
	v.ret()
}

func (v *isa) combineRowsRoutine(d dtype) {
	const rowsAhead = 4
	v.function("combineRows"+string(d), rowSignature)
	sums, n := Load(Param("sums").Base(), GP64()), Load(Param("sums").Len(), GP64())
	x, row := Load(Param("x").Base(), GP64()), Load(Param("weights").Base(), GP64())
	stride := scaled(Param("stride"), d.size())
	v.repeat(address(Param("x").Len()), func() {
		factor, ahead := v.broadcast(Mem{Base: x}), GP64()
		LEAQ(Mem{Base: row, Index: stride, Scale: rowsAhead}, ahead)
		v.sweep(n, rowUnroll, func(g group) {
			prefetchGroup(g, d, ahead)
			for i := range g.vectors {
				sum := g.load(f32, sums, i)
				VFMADD231PS(factor, g.load(d, row, i), sum)
				g.store(f32, sum, sums, i)
			}
		})
		ADDQ(U8(4), x)
		ADDQ(stride, row)
	})
	v.ret()
}
