package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// tileRowBytes is the row length of every tile here; kernel.attentionRoutines explains
// the routines. A lane is a query, so nothing is ever reduced across lanes.
const tileRowBytes = 4 * 64

func attention(v *isa) {
	scaleColumns(v)
	dotColumns(v)
	softmaxStep(v)
	softmaxGrad(v)
	dropScores(v)
}

// columns is the vector of columns that a routine is working on.
type columns struct {
	*isa
	first reg.Register
}

// eachColumns emits a routine's body that runs body for each vector of the cols columns.
func (v *isa) eachColumns(body func(c columns)) {
	c, again := columns{v, GP64()}, v.label("columns")
	XORQ(c.first, c.first)
	Label(again)
	body(c)
	ADDQ(U8(v.lanes), c.first)
	CMPQ(c.first, address(Param("cols")))
	JL(LabelRef(again))
	v.ret()
}

// of returns these columns' place in the first row of a slice parameter.
func (c columns) of(name string) Mem {
	at := Load(Param(name).Base(), GP64())
	LEAQ(Mem{Base: at, Index: c.first, Scale: 4}, at)
	return Mem{Base: at}
}

// eachRows runs body over the rows, as many at once as there are registers for their
// exponentials and then one by one, moving the places down their tiles.
func (c columns) eachRows(body func(rows int), places ...Mem) {
	row := GP64()
	XORQ(row, row)
	for _, rows := range []int{c.registers / 4, 1} {
		c.whileRoom(row, rows, address(Param("rows")), func() {
			body(rows)
			for _, place := range places {
				ADDQ(U32(rows*tileRowBytes), place.Base)
			}
		})
	}
}

// eachRow runs body for each row, with the row's offset from the places.
func (c columns) eachRow(body func(offset int), places ...Mem) {
	c.eachRows(func(rows int) {
		for i := range rows {
			body(i * tileRowBytes)
		}
	}, places...)
}

// exponentiate replaces some rows of scores with exp(score - shift), and returns them.
func (c columns) exponentiate(scores Mem, rows int, shift reg.Register) []reg.Register {
	xs := make([]reg.Register, rows)
	for i := range xs {
		xs[i] = c.copy(scores.Offset(i * tileRowBytes))
		VSUBPS(shift, xs[i], xs[i])
	}
	c.expAll(xs)
	for i, x := range xs {
		VMOVUPS(x, scores.Offset(i*tileRowBytes))
	}
	return xs
}

func scaleColumns(v *isa) {
	v.function("scaleColumns", "func(tile, factors []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		factor, tile := v.copy(c.of("factors")), c.of("tile")
		c.eachRow(func(offset int) {
			x := v.vec()
			VMULPS(tile.Offset(offset), factor, x)
			VMOVUPS(x, tile.Offset(offset))
		}, tile)
	})
}

func dotColumns(v *isa) {
	v.function("dotColumns", "func(dots, a, b []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		sum, a, b := v.zero(), c.of("a"), c.of("b")
		c.eachRow(func(offset int) { VFMADD231PS(a.Offset(offset), v.copy(b.Offset(offset)), sum) }, a, b)
		VMOVUPS(sum, c.of("dots"))
	})
}

func softmaxStep(v *isa) {
	v.function("softmaxStep", "func(scores, maxima, sums, decays []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		maxima, scores := c.of("maxima"), c.of("scores")
		maximum := v.copy(maxima)
		c.eachRows(func(rows int) {
			// A chain of its own for each group, so that the groups overlap.
			top := v.copy(scores)
			for i := 1; i < rows; i++ {
				VMAXPS(scores.Offset(i*tileRowBytes), top, top)
			}
			VMAXPS(top, maximum, maximum)
		}, scores)

		sum, scores := v.zero(), c.of("scores")
		c.eachRows(func(rows int) {
			for _, x := range c.exponentiate(scores, rows, maximum) {
				VADDPS(x, sum, sum)
			}
		}, scores)

		decay, sums := v.copy(maxima), c.of("sums")
		VSUBPS(maximum, decay, decay)
		v.exp(decay)
		VFMADD231PS(sums, decay, sum)
		VMOVUPS(maximum, maxima)
		VMOVUPS(decay, c.of("decays"))
		VMOVUPS(sum, sums)
	})
}

func softmaxGrad(v *isa) {
	v.function("softmaxGrad", "func(scores, grads, logSums, dots []float32, scale float32, rows, cols int)")
	scale := v.broadcastParam("scale")
	v.eachColumns(func(c columns) {
		logSum, dot := v.copy(c.of("logSums")), v.copy(c.of("dots"))
		scores, grads := c.of("scores"), c.of("grads")
		c.eachRows(func(rows int) {
			for i, probability := range c.exponentiate(scores, rows, logSum) {
				grad := v.copy(grads.Offset(i * tileRowBytes))
				VSUBPS(dot, grad, grad)
				VMULPS(scale, grad, grad)
				VMULPS(probability, grad, grad)
				VMOVUPS(grad, grads.Offset(i*tileRowBytes))
			}
		}, scores, grads)
	})
}

func dropScores(v *isa) {
	v.function("dropScores", "func(tile []float32, keys []int32, position uint32, rate, scale float32, rows, cols int)")
	rate, scale := v.broadcastParam("rate"), v.broadcastParam("scale")
	v.eachColumns(func(c columns) {
		key, position, tile := v.copy(c.of("keys")), v.broadcastParam("position"), c.of("tile")
		c.eachRow(func(offset int) {
			draw, x := v.copy(position), v.vec()
			v.hash(key, draw)
			v.uniform(draw)
			VMULPS(tile.Offset(offset), scale, x)
			v.keep(v.compare(draw, greaterOrEqual, rate), x)
			VMOVUPS(x, tile.Offset(offset))
			VPADDD(v.bits(1), position, position)
		}, tile)
	})
}
