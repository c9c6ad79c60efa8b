package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/shoal/shoal/internal/backend/cpu/kernel/asmgen/arm64"
)

// expandSignature spells kernel.expandFunc.
const expandSignature = `func(dst []float32, dstStride int, src struct {
	rows, cols int
	codes []byte; codeStride int
	scales []float32; scaleStride int
	levels *[16]float32
})`

// quantization is a way to store weights, named as in the routines that handle it.
type quantization string

const (
	nibbles   quantization = "Nibbles" // any codes of four bits
	int8Codes quantization = "Int8"
	fp8Codes  quantization = "FP8"
)

// codeFormat is how elements are quantized, and the type they are rounded to on their way in.
type codeFormat struct {
	stored  quantization
	rounded dtype
}

func (f codeFormat) String() string { return string(f.stored) + "To" + string(f.rounded) }

// expander emits the routines that pack a kernel.codeBlock.
type expander struct {
	*isa
	codeFormat
	src                                gotypes.Component
	dst, codes, scales, levels         reg.Register
	dstStride, codeStride, scaleStride reg.Register // in bytes
	entries                            []Op         // the vectors of lookUp's table
}

func newExpander(v *isa, name string, f codeFormat) *expander {
	v.function(name+f.String(), expandSignature)
	src := Param("src")
	return &expander{
		isa: v, codeFormat: f, src: src,
		dst: Load(Param("dst").Base(), GP64()), dstStride: scaled(Param("dstStride"), 4),
		codes: Load(src.Field("codes").Base(), GP64()), codeStride: Load(src.Field("codeStride"), GP64()),
		scales: Load(src.Field("scales").Base(), GP64()), scaleStride: scaled(src.Field("scaleStride"), 4),
		levels: Load(src.Field("levels"), GP64()),
	}
}

// codeBytes returns the size of one vector's codes.
func (g *expander) codeBytes() int {
	if g.stored == nibbles {
		return g.lanes / 2
	}
	return g.lanes
}

func expand(v *isa, f codeFormat) {
	g := newExpander(v, "expand", f)
	v.repeat(address(g.src.Field("rows")), func() {
		scale := v.broadcast(Mem{Base: g.scales})
		decode := func(from Mem) reg.VecVirtual { return g.scale(g.unscaled(from), scale) }
		if f.stored == nibbles {
			// Scaling and rounding the 16 levels does it for the whole row.
			g.setTable(func(levels Mem) Op { return g.scale(v.copy(levels), scale) })
			decode = g.lookUp
		}
		done := v.label("row")
		for i := range blockSize / v.lanes {
			VMOVUPS(decode(Mem{Base: g.codes, Disp: i * g.codeBytes()}), Mem{Base: g.dst, Disp: i * v.bytes()})
			CMPQ(address(g.src.Field("cols")), U8((i+1)*v.lanes))
			JE(LabelRef(done))
		}
		Label(done)
		ADDQ(g.dstStride, g.dst)
		ADDQ(g.codeStride, g.codes)
		ADDQ(g.scaleStride, g.scales)
	})
	v.ret()
}

// expandTransposed emits a routine that transposes square after square, along the source's rows.
func expandTransposed(v *isa, f codeFormat) {
	g := newExpander(v, "expandTransposed", f)
	rows, col, dst, codes := Load(g.src.Field("rows"), GP64()), GP64(), GP64(), GP64()
	if f.stored == nibbles {
		g.setTable(func(levels Mem) Op { return levels })
	}
	Label("band")
	XORQ(col, col)
	MOVQ(g.dst, dst)
	MOVQ(g.codes, codes)
	v.whileRoom(col, v.lanes, address(g.src.Field("cols")), func() {
		for _, x := range v.transpose(g.square(codes, rows)) {
			VMOVUPS(x, Mem{Base: dst})
			ADDQ(g.dstStride, dst)
		}
		ADDQ(U8(g.codeBytes()), codes)
	})
	ADDQ(U8(v.bytes()), g.dst)
	ADDQ(scaled(g.src.Field("codeStride"), v.lanes), g.codes)
	ADDQ(scaled(g.src.Field("scaleStride"), 4*v.lanes), g.scales)
	SUBQ(U8(v.lanes), rows)
	JG(LabelRef("band"))
	v.ret()
}

// square returns a vector from each row of a band. It takes missing rows as zeros.
func (g *expander) square(corner, rows reg.Register) []reg.VecVirtual {
	codes, scale, square := GP64(), GP64(), make([]reg.VecVirtual, g.lanes)
	MOVQ(corner, codes)
	MOVQ(g.scales, scale)
	for i := range square {
		square[i] = g.zero()
	}
	for i := range square {
		VMOVAPS(g.scale(g.unscaled(Mem{Base: codes}), g.broadcast(Mem{Base: scale})), square[i])
		ADDQ(g.codeStride, codes)
		ADDQ(g.scaleStride, scale)
		CMPQ(rows, U8(i+1))
		JE(LabelRef("loaded"))
	}
	Label("loaded")
	return square
}

// scale multiplies x by a scale and rounds it, in place.
func (g *expander) scale(x reg.VecVirtual, scale reg.Register) reg.VecVirtual {
	VMULPS(scale, x, x)
	g.round(g.rounded, x)
	return x
}

// unscaled returns what a vector's codes stand for.
func (g *expander) unscaled(from Mem) reg.VecVirtual {
	if g.stored == nibbles {
		return g.lookUp(from)
	}
	x := g.vec()
	VPMOVSXBD(from, x)
	if g.stored == fp8Codes {
		g.widenFP8(x)
	} else {
		VCVTDQ2PS(x, x)
	}
	return x
}

// widenFP8 turns sign-extended codes into floats, in place, without a subnormal float32, which is slow. It first reads
// every code as a normal number n. A subnormal one stands for 2n less the least normal, and only then is that below n.
func (g *expander) widenFP8(x reg.VecVirtual) {
	const magnitude, rebias, leastNormal = 0x7f << droppedBits, (127 - 7) << 23, (127 - 6) << 23
	normal, subnormal := g.vec(), g.vec()
	VPSLLD(U8(droppedBits), x, normal)
	VANDPS(g.bits(magnitude), normal, normal)
	VPADDD(g.bits(rebias), normal, normal)
	VADDPS(normal, normal, subnormal)
	VSUBPS(g.bits(leastNormal), subnormal, subnormal)
	VPMINSD(subnormal, normal, normal)
	VANDPS(g.bits(signBit), x, x)
	VORPS(normal, x, x)
}

// setTable makes the table of 16 floats from each vector of the levels.
func (g *expander) setTable(derive func(levels Mem) Op) {
	for i := range 16 / g.lanes {
		part := derive(Mem{Base: g.levels, Disp: i * g.bytes()})
		if g.neon() {
			VMOVUPS(part, arm64.TableRegisters()[i])
		}
		g.entries = append(g.entries, part)
	}
}

// lookUp returns the entries of the table that a vector's 4-bit codes select.
func (g *expander) lookUp(from Mem) reg.VecVirtual {
	// Each lane shifts its code to the bottom. Permutes ignore the bits above.
	index, x := g.vec(), g.vec()
	switch {
	case g.avx512():
		VPBROADCASTQ(from, index)
		VPERMILPS(g.table("codeWords", maxLanes, func(i int) uint32 { return uint32(i / 8) }), index, index)
	case g.neon():
		VPBROADCASTW(from, index)
	default:
		VPBROADCASTD(from, index)
	}
	VPSRLVD(g.table("codeShifts", maxLanes, func(i int) uint32 { return uint32(i%8^1) * 4 }), index, index)
	if g.neon() {
		// NEON looks up bytes, so a code becomes the offsets of its entry's four.
		VANDPS(g.bits(15), index, index)
		VPMULLD(g.bits(0x04040404), index, index)
		VPADDD(g.bits(0x03020100), index, index)
		arm64.LookUp(index, x)
		return x
	}
	VPERMPS(g.entries[0], index, x)
	if !g.avx512() {
		high := g.vec()
		VPERMPS(g.entries[1], index, high)
		VPSLLD(U8(28), index, index)
		g.blend(index, high, x, x)
	}
	return x
}
