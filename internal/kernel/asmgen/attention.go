package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// attentionBlock is the row length of every tile here; kernel.attentionRoutines explains
// the routines. A lane is a query, so nothing is ever reduced across lanes.
const attentionBlock = 64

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

// eachRow runs body for each row, moving the places down their tiles.
func (c columns) eachRow(body func(), places ...Mem) {
	c.repeat(address(Param("rows")), func() {
		body()
		for _, place := range places {
			ADDQ(U32(4*attentionBlock), place.Base)
		}
	})
}

func scaleColumns(v *isa) {
	v.function("scaleColumns", "func(tile, factors []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		factor, tile := v.copy(c.of("factors")), c.of("tile")
		c.eachRow(func() {
			x := v.vec()
			VMULPS(tile, factor, x)
			VMOVUPS(x, tile)
		}, tile)
	})
}

func dotColumns(v *isa) {
	v.function("dotColumns", "func(dots, a, b []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		sum, a, b := v.zero(), c.of("a"), c.of("b")
		c.eachRow(func() { VFMADD231PS(a, v.copy(b), sum) }, a, b)
		VMOVUPS(sum, c.of("dots"))
	})
}

func softmaxStep(v *isa) {
	v.function("softmaxStep", "func(scores, maxima, sums, decays []float32, rows, cols int)")
	v.eachColumns(func(c columns) {
		maxima, scores := c.of("maxima"), c.of("scores")
		decay, maximum := v.copy(maxima), v.copy(maxima)
		c.eachRow(func() { VMAXPS(scores, maximum, maximum) }, scores)
		VMOVUPS(maximum, maxima)
		VSUBPS(maximum, decay, decay)
		v.exp(decay)
		VMOVUPS(decay, c.of("decays"))

		sum, scores := v.zero(), c.of("scores")
		c.eachRow(func() {
			x := v.copy(scores)
			VSUBPS(maximum, x, x)
			v.exp(x)
			VMOVUPS(x, scores)
			VADDPS(x, sum, sum)
		}, scores)
		sums := c.of("sums")
		VFMADD231PS(sums, decay, sum)
		VMOVUPS(sum, sums)
	})
}

func softmaxGrad(v *isa) {
	v.function("softmaxGrad", "func(scores, grads, logSums, dots []float32, scale float32, rows, cols int)")
	scale := v.broadcastParam("scale")
	v.eachColumns(func(c columns) {
		logSum, dot := v.copy(c.of("logSums")), v.copy(c.of("dots"))
		scores, grads := c.of("scores"), c.of("grads")
		c.eachRow(func() {
			x, grad := v.copy(scores), v.copy(grads)
			VSUBPS(logSum, x, x)
			v.exp(x)
			VMOVUPS(x, scores)
			VSUBPS(dot, grad, grad)
			VMULPS(scale, grad, grad)
			VMULPS(x, grad, grad)
			VMOVUPS(grad, grads)
		}, scores, grads)
	})
}

func dropScores(v *isa) {
	v.function("dropScores", "func(tile []float32, keys []int32, position uint32, rate, scale float32, rows, cols int)")
	rate, scale := v.broadcastParam("rate"), v.broadcastParam("scale")
	v.eachColumns(func(c columns) {
		key, position, tile := v.copy(c.of("keys")), v.broadcastParam("position"), c.of("tile")
		c.eachRow(func() {
			draw, x := v.copy(position), v.vec()
			v.hash(key, draw)
			v.uniform(draw)
			VMULPS(tile, scale, x)
			v.keep(v.compare(draw, greaterOrEqual, rate), x)
			VMOVUPS(x, tile)
			VPADDD(v.bits(1), position, position)
		}, tile)
	})
}
