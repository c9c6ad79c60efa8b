package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// rowSignature spells kernel.rowTile, where the fields are explained.
const rowSignature = `func(t struct {
	rows, cols, depth int
	sums *float32; sumStride int
	x *float32; xStride int
	weights *byte; stride int
	swap int
	hints *uintptr; pace int
})`

const paceBits = 16

// rowFamily emits kernel.rowRoutines.
func rowFamily(v *isa) {
	for _, d := range dtypes() {
		newRower(v, "dot", d, false).dot()
		newRower(v, "combine", d, false).combine()
	}
	newRower(v, "spread", f32, false).spread()
	if v.avx512() {
		newRower(v, "dot", bf16, true).dot()
		newRower(v, "combine", f32, true).combine()
		newRower(v, "combine", bf16, true).combine()
		newRower(v, "spread", bf16, true).spread()
	}
	v.function("fetch", "func(hints []uintptr)")
	hint := Load(Param("hints").Base(), GP64())
	v.repeat(address(Param("hints").Len()), func() {
		v.followHint(Mem{Base: hint})
		ADDQ(U8(8), hint)
	})
	RET()
}

func (v *isa) followHint(hint Mem) {
	at := GP64()
	MOVQ(hint, at)
	for offset := 0; offset < v.hintBytes(); offset += cacheLine {
		PREFETCHT0(Mem{Base: at, Disp: offset})
	}
}

// rower emits a routine that adds a product to the sums of a kernel.rowTile.
type rower struct {
	*isa
	stored dtype
	paired bool
	stride reg.Register // of the weights
	hints  reg.Register
	cursor reg.Register // the next hint's index, with paceBits of fraction
}

func newRower(v *isa, name string, stored dtype, paired bool) *rower {
	if paired {
		name += "Paired"
	}
	v.function(name+string(stored), rowSignature)
	g := &rower{isa: v, stored: stored, paired: paired, cursor: GP64()}
	g.stride, g.hints = g.value("stride"), g.value("hints")
	XORQ(g.cursor, g.cursor)
	return g
}

func (g *rower) field(name string) Mem { return address(Param("t").Field(name)) }

func (g *rower) value(name string) reg.Register { return Load(Param("t").Field(name), GP64()) }

// beat follows the hint that is due, which may be the last one again.
func (g *rower) beat() {
	index := GP64()
	MOVQ(g.cursor, index)
	SHRQ(U8(paceBits), index)
	g.followHint(Mem{Base: g.hints, Index: index, Scale: 8})
	ADDQ(g.field("pace"), g.cursor)
}

func (g *rower) multiplyAdd(vector, factor, sum reg.Register) {
	if g.paired {
		dotPairs(vector, factor, sum)
	} else {
		VFMADD231PS(vector, factor, sum)
	}
}

// wordOrder returns the byte shuffle that puts the first weight of each pair in the high half, or nil without pairs.
func (g *rower) wordOrder() reg.Register {
	if !g.paired {
		return nil
	}
	orders := g.table("wordOrders", 2*maxLanes, func(i int) uint32 {
		return []uint32{0x03020100, 0x01000302}[i/maxLanes] + 0x04040404*uint32(i%4)
	})
	at := GP64()
	LEAQ(orders, at)
	ADDQ(scaled(Param("t").Field("swap"), g.bytes()), at)
	return g.copy(Mem{Base: at})
}

// byRows emits body for each power of two from least to most, of which it runs the first that holds the tile's rows.
func (g *rower) byRows(least, most int, body func(rows int)) {
	for rows := least; rows <= most; rows *= 2 {
		more := g.label("more")
		if rows < most {
			CMPQ(g.field("rows"), U8(rows))
			JG(LabelRef(more))
		}
		body(rows)
		g.ret()
		if rows < most {
			Label(more)
		}
	}
}

// countDown runs body once for each unit of a positive field.
func (g *rower) countDown(name string, unit int, body func()) {
	again, left := g.label(name), g.value(name)
	Label(again)
	body()
	SUBQ(U8(unit), left)
	JG(LabelRef(again))
}

// steps goes through the depth, unit elements at a time, in rounds of unroll steps with a beat and then in single ones.
func (g *rower) steps(unit, unroll int, round func(steps int)) {
	left := g.value("depth")
	for _, steps := range []int{unroll, 1} {
		again, test := g.label("steps"), g.label("test")
		JMP(LabelRef(test))
		Label(again)
		if steps > 1 {
			g.beat()
		}
		round(steps)
		SUBQ(U8(steps*unit), left)
		Label(test)
		CMPQ(left, U8(steps*unit))
		JGE(LabelRef(again))
	}
}

// withSums holds a block of the sums in registers while body runs.
func (g *rower) withSums(corner reg.Register, rows, vectors int, body func(sums)) {
	tile := make(sums, rows)
	visit := func(each func(i, j int, at Mem)) {
		at := GP64()
		MOVQ(corner, at)
		for i := range rows {
			if i > 0 {
				ADDQ(g.field("sumStride"), at)
			}
			for j := range vectors {
				each(i, j, Mem{Base: at, Disp: j * g.bytes()})
			}
		}
	}
	visit(func(i, _ int, at Mem) { tile[i] = append(tile[i], g.copy(at)) })
	body(tile)
	visit(func(i, j int, at Mem) { VMOVUPS(tile[i][j], at) })
}

// A cursor points into some rows of a matrix. One register reaches three of them through the addressing modes.
type cursor struct {
	pointers []reg.Register
	stride   reg.Register
}

func newCursor(first, stride reg.Register, rows int) cursor {
	c := cursor{[]reg.Register{first}, stride}
	for i := 0; 3*(i+1) < rows; i++ {
		next := GP64()
		LEAQ(Mem{Base: c.pointers[i], Index: stride, Scale: 2}, next)
		ADDQ(stride, next)
		c.pointers = append(c.pointers, next)
	}
	return c
}

func (c cursor) word(row, index int) Mem {
	at := Mem{Base: c.pointers[row/3], Disp: 4 * index}
	if row%3 > 0 {
		return at.Idx(c.stride, uint8(row%3))
	}
	return at
}

func (c cursor) advance(words int) {
	for _, pointer := range c.pointers {
		ADDQ(U32(4*words), pointer)
	}
}

// combine adds up multiples of stored rows. With pairs each lane has one bfloat16 and a zero, which is no faster
// than a multiply-add but treats subnormals as the other routines do.
func (g *rower) combine() {
	const vectors = 2
	width := g.lanes * g.stored.size()
	g.byRows(1, g.lanes/2, func(rows int) {
		weights, corner := g.value("weights"), g.value("sums")
		g.countDown("cols", vectors*g.lanes, func() {
			g.withSums(corner, rows, vectors, func(tile sums) {
				at, x := GP64(), newCursor(g.value("x"), g.value("xStride"), rows)
				MOVQ(weights, at)
				g.steps(1, 2, func(steps int) {
					for k := range steps {
						row := []reg.VecVirtual{g.load(g.stored, Mem{Base: at}, nil), g.load(g.stored, Mem{Base: at, Disp: width}, nil)}
						g.addOuter(tile, row, x, k, nil)
						ADDQ(g.stride, at)
					}
					x.advance(steps)
				})
			})
			ADDQ(U8(vectors*width), weights)
			ADDQ(U32(vectors*g.bytes()), corner)
		})
	})
}

// addOuter adds the outer product of word k of each row of factors, shuffled by any order, and some vectors.
func (g *rower) addOuter(tile sums, vectors []reg.VecVirtual, factors cursor, k int, order reg.Register) {
	for i, row := range tile {
		factor := g.broadcast(factors.word(i, k))
		if order != nil {
			VPSHUFB(order, factor, factor)
		}
		for j, sum := range row {
			g.multiplyAdd(vectors[j], factor, sum)
		}
	}
}

// spread broadcasts each weight over vectors of x's rows. X and the sums are transposed.
func (g *rower) spread() {
	cols, order := g.registers*3/8, g.wordOrder()
	g.byRows(g.lanes, 2*g.lanes, func(rows int) {
		vectors, first, corner := rows/g.lanes, g.value("weights"), g.value("sums")
		g.countDown("cols", cols, func() {
			g.withSums(corner, cols, vectors, func(tile sums) {
				x, at := g.value("x"), GP64()
				MOVQ(first, at)
				weights := newCursor(at, g.stride, cols)
				g.steps(4/g.stored.size(), 4, func(steps int) {
					for k := range steps {
						var column []reg.VecVirtual
						for j := range vectors {
							column = append(column, g.copy(Mem{Base: x, Disp: (k*vectors + j) * g.bytes()}))
						}
						g.addOuter(tile, column, weights, k, order)
					}
					ADDQ(U32(steps*vectors*g.bytes()), x)
					weights.advance(steps)
				})
			})
			ADDQ(scaled(Param("t").Field("stride"), cols), first)
			ADDQ(scaled(Param("t").Field("sumStride"), cols), corner)
		})
	})
}
