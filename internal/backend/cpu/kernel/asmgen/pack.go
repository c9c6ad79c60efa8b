package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// format is how elements are stored, and the type they are rounded to on their way in.
type format struct{ stored, rounded dtype }

func (f format) String() string {
	if f.stored == f.rounded {
		return string(f.stored)
	}
	return "Rounded" + string(f.rounded)
}

func (v *isa) loadFormat(f format, from Mem, t *tail) reg.VecVirtual {
	x := v.load(f.stored, from, t)
	if f.stored != f.rounded {
		v.round(f.rounded, x)
	}
	return x
}

const packSignature = "func(dst []float32, dstStride int, src []byte, srcStride, rows, cols int)"

func pack(v *isa) {
	for _, f := range []format{{f32, f32}, {bf16, bf16}, {f16, f16}, {f32, bf16}, {f32, f16}} {
		v.function("pack"+f.String(), packSignature)
		v.mapRows(f32, f.stored, func(to, from Mem, t *tail) { VMOVUPS(v.loadFormat(f, from, t), to) })
		packTransposed(v, f)
	}
	for _, d := range dtypes() {
		v.function("unpack"+string(d), "func(dst []byte, dstStride int, src []float32, srcStride, rows, cols int)")
		v.mapRows(d, f32, func(to, from Mem, t *tail) { v.store(d, v.copy(from), to, t) })
	}
}

// mapRows emits a routine's body that calls move for each vector of each row.
func (v *isa) mapRows(dstType, srcType dtype, move func(to, from Mem, t *tail)) {
	dst, dstStride := Load(Param("dst").Base(), GP64()), scaled(Param("dstStride"), dstType.size())
	src, srcStride := Load(Param("src").Base(), GP64()), scaled(Param("srcStride"), srcType.size())
	cols, rest := Load(Param("cols"), GP64()), Load(Param("cols"), GP64())
	ANDQ(U8(v.lanes-1), rest)
	last := v.tail(rest)
	v.repeat(address(Param("rows")), func() {
		col, whole := GP64(), v.label("whole")
		to := Mem{Base: dst, Index: col, Scale: uint8(dstType.size())}
		from := Mem{Base: src, Index: col, Scale: uint8(srcType.size())}
		XORQ(col, col)
		v.whileRoom(col, v.lanes, cols, func() { move(to, from, nil) })
		TESTQ(rest, rest)
		JE(LabelRef(whole))
		move(to, from, last)
		Label(whole)
		ADDQ(dstStride, dst)
		ADDQ(srcStride, src)
	})
	v.ret()
}

// transposer emits a routine that transposes square after square, along the source's rows.
type transposer struct {
	*isa
	format
	dstStride, srcStride reg.Register // in bytes
	rows, cols           reg.Register // still to do, from the square's corner on
	dst, src             reg.Register // the square's corner
}

func packTransposed(v *isa, f format) {
	v.function("packTransposed"+f.String(), packSignature)
	g := transposer{
		isa: v, format: f,
		dstStride: scaled(Param("dstStride"), 4), srcStride: scaled(Param("srcStride"), f.stored.size()),
		rows: Load(Param("rows"), GP64()), cols: GP64(), dst: GP64(), src: GP64(),
	}
	dstBand, srcBand := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	Label("band")
	MOVQ(dstBand, g.dst)
	MOVQ(srcBand, g.src)
	Load(Param("cols"), g.cols)
	Label("square")
	for _, left := range []reg.Register{g.rows, g.cols} {
		CMPQ(left, U8(v.lanes))
		JL(LabelRef("edge"))
	}
	g.wholeSquare()
	JMP(LabelRef("next"))
	Label("edge")
	g.edgeSquare()
	Label("next")
	ADDQ(U8(v.lanes*f.stored.size()), g.src)
	SUBQ(U8(v.lanes), g.cols)
	JG(LabelRef("square"))
	ADDQ(U8(v.bytes()), dstBand)
	ADDQ(scaled(Param("srcStride"), v.lanes*f.stored.size()), srcBand)
	SUBQ(U8(v.lanes), g.rows)
	JG(LabelRef("band"))
	v.ret()
}

func (g *transposer) wholeSquare() {
	at, square := GP64(), make([]reg.VecVirtual, g.lanes)
	MOVQ(g.src, at)
	for i := range square {
		square[i] = g.loadFormat(g.format, Mem{Base: at}, nil)
		ADDQ(g.srcStride, at)
	}
	for _, x := range g.transpose(square) {
		VMOVUPS(x, Mem{Base: g.dst})
		ADDQ(g.dstStride, g.dst)
	}
}

// edgeSquare takes missing rows as zeros, and stores nothing for missing columns.
func (g *transposer) edgeSquare() {
	at, count, square := GP64(), GP64(), make([]reg.VecVirtual, g.lanes)
	MOVQ(U32(g.lanes), count)
	CMPQ(g.cols, count)
	CMOVQLT(g.cols, count)
	present := g.tail(count)
	for i := range square {
		square[i] = g.zero()
	}
	MOVQ(g.src, at)
	for i := range square {
		VMOVAPS(g.loadFormat(g.format, Mem{Base: at}, present), square[i])
		ADDQ(g.srcStride, at)
		CMPQ(g.rows, U8(i+1))
		JE(LabelRef("loaded"))
	}
	Label("loaded")
	for _, x := range g.transpose(square) {
		VMOVUPS(x, Mem{Base: g.dst})
		ADDQ(g.dstStride, g.dst)
		DECQ(count)
		JE(LabelRef("next"))
	}
}

// transpose returns the columns of a square of vectors. Each round shuffles pairs of
// vectors in units twice as large as the round before.
func (v *isa) transpose(square []reg.VecVirtual) []reg.VecVirtual {
	round := func(distance int, low, high func(...Op)) {
		for i, x := range square {
			if i&distance == 0 {
				y := square[i+distance]
				square[i], square[i+distance] = v.vec(), v.vec()
				low(y, x, square[i])
				high(y, x, square[i+distance])
			}
		}
	}
	quarters := func(avx2, avx512 U8) func(...Op) {
		return func(ops ...Op) {
			if v.avx512() {
				VSHUFF32X4(avx512, ops[0], ops[1], ops[2])
			} else {
				VPERM2F128(avx2, ops[0], ops[1], ops[2])
			}
		}
	}
	round(1, VUNPCKLPS, VUNPCKHPS)
	round(2, VUNPCKLPD, VUNPCKHPD)
	// Those two rounds leave each four columns in the order 0, 2, 1, 3.
	for i := 0; i < len(square); i += 4 {
		square[i+1], square[i+2] = square[i+2], square[i+1]
	}
	for distance := 4; distance < len(square); distance *= 2 {
		round(distance, quarters(0x20, 0b10_00_10_00), quarters(0x31, 0b11_01_11_01))
	}
	return square
}
