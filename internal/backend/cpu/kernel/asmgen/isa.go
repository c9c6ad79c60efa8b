package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa hides the differences between vector instruction sets, so that a routine is written
// once. Its methods emit code; those that return a register return a fresh one.
type isa struct {
	name      string // the suffix of its routines
	lanes     int    // float32 values in a vector
	registers int
	globals   map[string]Mem // shared by every instruction set in the file
	labels    int
}

// instructionSets returns those of an architecture. NEON is described as an AVX2 of four lanes and 32 registers, which
// package arm64 then translates.
func instructionSets(arch string) []*isa {
	globals := map[string]Mem{}
	if arch == "arm64" {
		return []*isa{{name: "NEON", lanes: 4, registers: 32, globals: globals}}
	}
	return []*isa{
		{name: "AVX2", lanes: 8, registers: 16, globals: globals},
		{name: "AVX512", lanes: 16, registers: 32, globals: globals},
	}
}

const maxLanes = 16

// dtype is a float storage format, named as in the routines that handle it.
type dtype string

const (
	f32  dtype = "F32"
	bf16 dtype = "BF16"
	f16  dtype = "F16"
)

func dtypes() []dtype { return []dtype{f32, bf16, f16} }

func (d dtype) size() int {
	if d == f32 {
		return 4
	}
	return 2
}

func (v *isa) avx512() bool { return v.lanes == 16 }

func (v *isa) neon() bool { return v.lanes == 4 }

// bytes returns the size of a vector.
func (v *isa) bytes() int { return 4 * v.lanes }

// vec returns a vector register.
func (v *isa) vec() reg.VecVirtual {
	switch {
	case v.avx512():
		return ZMM()
	case v.neon():
		return XMM()
	}
	return YMM()
}

// function starts the routine whose name is name plus the instruction set's.
func (v *isa) function(name, signature string) {
	TEXT(name+v.name, NOSPLIT, signature)
	Pragma("noescape")
	v.labels = 0
}

// ret returns from a routine.
func (v *isa) ret() {
	VZEROUPPER()
	RET()
}

// address returns where a scalar part of a parameter or a result lies.
func address(c gotypes.Component) Mem {
	resolved, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr
}

// scaled returns a register with an integer parameter times a power of two.
func scaled(c gotypes.Component, factor int) reg.Register {
	r := Load(c, GP64())
	IMUL3Q(U8(factor), r, r)
	return r
}

// label returns a label that is new to the routine.
func (v *isa) label(name string) string {
	v.labels++
	return fmt.Sprintf("%s%d", name, v.labels)
}

// table returns read-only words, which are emitted once for each name.
func (v *isa) table(name string, words int, word func(i int) uint32) Mem {
	if _, ok := v.globals[name]; !ok {
		v.globals[name] = GLOBL(name, RODATA|NOPTR)
		for i := 0; i < words; i += 2 {
			DATA(4*i, U64(uint64(word(i+1))<<32|uint64(word(i))))
		}
	}
	return v.globals[name]
}

// bits returns a vector in memory with that word in every lane.
func (v *isa) bits(word uint32) Mem {
	return v.table(fmt.Sprintf("splat%08x", word), maxLanes, func(int) uint32 { return word })
}

// constant returns a vector in memory with x in every lane.
func (v *isa) constant(x float32) Mem { return v.bits(math.Float32bits(x)) }

// iota returns a vector in memory of the integers 0, 1, 2...
func (v *isa) iota() Mem {
	return v.table("iota", maxLanes, func(i int) uint32 { return uint32(i) })
}

// copy returns a register with the value of a vector register or of a vector in memory.
func (v *isa) copy(from Op) reg.VecVirtual {
	x := v.vec()
	VMOVUPS(from, x)
	return x
}

// zero returns a register of zeros.
func (v *isa) zero() reg.VecVirtual {
	x := v.vec()
	VXORPS(x, x, x)
	return x
}

// broadcast returns a register with the 32 bits at from in every lane.
func (v *isa) broadcast(from Mem) reg.VecVirtual {
	x := v.vec()
	VBROADCASTSS(from, x)
	return x
}

// broadcastParam returns a register with a 32-bit parameter in every lane.
func (v *isa) broadcastParam(name string) reg.VecVirtual { return v.broadcast(address(Param(name))) }

// broadcastInt returns a register with the low 32 bits of a general register in every lane.
func (v *isa) broadcastInt(from reg.Register) reg.VecVirtual {
	x := v.vec()
	VMOVQ(from, x.AsX())
	VPBROADCASTD(x.AsX(), x)
	return x
}

// Predicates for compare. Only unordered and notEqual hold for a NaN.
const (
	equal          = 0x00
	unordered      = 0x03
	notEqual       = 0x04
	less           = 0x11
	lessOrEqual    = 0x12
	greaterOrEqual = 0x1d
	greater        = 0x1e
)

// mask returns a register for a truth value in each lane.
func (v *isa) mask() reg.Register {
	if v.avx512() {
		return K()
	}
	return v.vec()
}

// compare returns the mask of lanes where "a predicate b" holds, as floats.
func (v *isa) compare(a reg.Register, predicate uint8, b Op) reg.Register {
	mask := v.mask()
	VCMPPS(U8(predicate), b, a, mask)
	return mask
}

// greaterInt returns the mask of lanes where a > b, as signed integers.
func (v *isa) greaterInt(a reg.Register, b Op) reg.Register {
	mask := v.mask()
	VPCMPGTD(b, a, mask)
	return mask
}

// blend sets dst to ifSet in the lanes of mask, and to otherwise in the rest.
func (v *isa) blend(mask reg.Register, ifSet Op, otherwise, dst reg.Register) {
	if v.avx512() {
		VBLENDMPS(ifSet, otherwise, mask, dst)
	} else {
		VBLENDVPS(mask, ifSet, otherwise, dst)
	}
}

// keep zeroes the lanes of x outside mask.
func (v *isa) keep(mask, x reg.Register) {
	if v.avx512() {
		VMOVAPS_Z(x, mask, x)
	} else {
		VANDPS(mask, x, x)
	}
}
