package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pairsFamily emits kernel.pairRoutines, which only AVX-512 has.
func pairsFamily(v *isa) {
	if !v.avx512() {
		return
	}
	multiply(v, true)
	for _, stored := range []dtype{bf16, f32} {
		for _, name := range []string{"pairCols", "pairRows"} {
			g := pairer{isa: v, stored: stored, rowsPerPair: 1, colsPerPair: 2}
			if name == "pairRows" {
				g.rowsPerPair, g.colsPerPair = 2, 1
			}
			g.routine(name+string(stored), false)
			g.routine(name+"Transposed"+string(stored), true)
		}
	}
	vendor()
}

// pairer emits a packing routine whose words each hold two neighbours of the source as bfloat16, the first
// in the high half.
type pairer struct {
	*isa
	stored                   dtype
	rowsPerPair, colsPerPair int
	srcStride                reg.Register // in bytes
	rows                     reg.Register // still to do, from the band's first on
}

// routine walks along bands of the source, each of which gives a row of words, or a square of them to transpose.
func (g *pairer) routine(name string, transposed bool) {
	g.function(name, packSignature)
	dstStride := scaled(Param("dstStride"), 4)
	g.srcStride, g.rows = scaled(Param("srcStride"), g.stored.size()), Load(Param("rows"), GP64())
	dstBand, srcBand := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	height, width := 1, g.lanes*g.colsPerPair
	if transposed {
		height = g.lanes
	}
	dst, src, cols, count := GP64(), GP64(), GP64(), GP64()

	Label("band")
	MOVQ(dstBand, dst)
	MOVQ(srcBand, src)
	Load(Param("cols"), cols)
	if !transposed && g.colsPerPair == 2 {
		g.wholeVectors(dst, src, cols)
	}
	Label("along")
	MOVQ(U32(width), count)
	CMPQ(cols, count)
	CMOVQLT(cols, count)
	words := g.loadBand(src, count, height)
	if transposed {
		for _, x := range g.transpose(words) {
			VMOVUPS(x, Mem{Base: dst})
			ADDQ(dstStride, dst)
			SUBQ(U8(g.colsPerPair), count)
			JLE(LabelRef("stored"))
		}
		Label("stored")
	} else {
		VMOVUPS(words[0], Mem{Base: dst})
		ADDQ(U8(g.bytes()), dst)
	}
	ADDQ(U32(width*g.stored.size()), src)
	SUBQ(U8(width), cols)
	JG(LabelRef("along"))

	if transposed {
		ADDQ(U8(g.bytes()), dstBand)
	} else {
		ADDQ(dstStride, dstBand)
	}
	bandBytes := GP64()
	IMUL3Q(U8(height*g.rowsPerPair), g.srcStride, bandBytes)
	ADDQ(bandBytes, srcBand)
	SUBQ(U8(height*g.rowsPerPair), g.rows)
	JG(LabelRef("band"))
	g.ret()
}

// wholeVectors pairs the columns of a row without masks, and leaves at least one.
func (g *pairer) wholeVectors(dst, src, cols reg.Register) {
	Label("whole")
	CMPQ(cols, U8(2*g.lanes))
	JLE(LabelRef("along"))
	x := g.copy(Mem{Base: src})
	if g.stored == f32 {
		narrowTwo(x, g.copy(Mem{Base: src, Disp: g.bytes()}), x)
	}
	VPROLD(U8(16), x, x)
	VMOVUPS(x, Mem{Base: dst})
	ADDQ(U8(g.bytes()), dst)
	ADDQ(U32(2*g.lanes*g.stored.size()), src)
	SUBQ(U8(2*g.lanes), cols)
	JMP(LabelRef("whole"))
}

// loadBand returns height vectors of words, from count columns. What lies past the source counts as zero.
func (g *pairer) loadBand(src, count reg.Register, height int) []reg.VecVirtual {
	bits, present, at := GP64(), K(), GP64()
	MOVQ(I32(-1), bits)
	BZHIQ(count, bits, bits)
	KMOVQ(bits, present)
	MOVQ(src, at)
	words := make([]reg.VecVirtual, height)
	for i := range words {
		words[i] = g.zero()
	}
	for i, x := range words {
		if g.colsPerPair == 2 {
			g.pairColumns(x, at, present)
		} else {
			g.pairRows(x, at, present, 2*i+1)
		}
		if i+1 < height {
			LEAQ(Mem{Base: at, Index: g.srcStride, Scale: uint8(g.rowsPerPair)}, at)
			CMPQ(g.rows, U8((i+1)*g.rowsPerPair))
			JLE(LabelRef("loaded"))
		}
	}
	Label("loaded")
	return words
}

func (g *pairer) pairColumns(x, at, present reg.Register) {
	if g.stored == bf16 {
		VMOVDQU16_Z(Mem{Base: at}, present, x)
	} else {
		low, high, rest := g.vec(), g.vec(), K()
		KSHIFTRD(U8(g.lanes), present, rest)
		VMOVUPS_Z(Mem{Base: at}, present, low)
		VMOVUPS_Z(Mem{Base: at, Disp: g.bytes()}, rest, high)
		narrowTwo(low, high, x)
	}
	VPROLD(U8(16), x, x)
}

// pairRows pairs the row at an address with the next, which is the band's row of that number if it exists.
func (g *pairer) pairRows(x, at, present reg.Register, secondRow int) {
	load := VMOVUPS_Z
	if g.stored == bf16 {
		load = VPMOVZXWD_Z
	}
	second, alone := g.zero(), g.label("alone")
	load(Mem{Base: at}, present, x)
	CMPQ(g.rows, U8(secondRow))
	JLE(LabelRef(alone))
	load(Mem{Base: at, Index: g.srcStride, Scale: 1}, present, second)
	Label(alone)
	if g.stored == bf16 {
		VPSLLD(U8(16), x, x)
		VPORD(second, x, x)
		return
	}
	narrowTwo(second, x, x)
	interleave := g.table("interleave", g.lanes, func(i int) uint32 { return uint32(i+g.lanes)<<16 | uint32(i) })
	VPERMW(x, g.copy(interleave), x)
}

// vendor emits a routine that returns the first four letters of the name of the CPU's maker.
func vendor() {
	TEXT("vendorPrefix", NOSPLIT, "func() uint32")
	XORL(reg.EAX, reg.EAX)
	XORL(reg.ECX, reg.ECX)
	CPUID()
	Store(reg.EBX, ReturnIndex(0))
	RET()
}
