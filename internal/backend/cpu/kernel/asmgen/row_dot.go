package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	dotCols = 16
	// dotAhead is how far dot prefetches along each stored row. With more, the lines would not all stay in the cache.
	dotAhead = 5 * cacheLine
)

// dotter emits the routine that transposes weights in registers, so that each lane follows one stored row.
type dotter struct {
	*rower
	order reg.Register
	// A transpose takes this many words of each row. Narrow vectors take fewer, to have registers for several chains.
	words int
}

func (g *rower) dot() {
	d := dotter{g, g.wordOrder(), 4}
	if g.avx512() {
		d.words = g.lanes
	}
	g.byRows(1, g.lanes/2, func(rows int) {
		groups := dotCols / g.lanes
		if d.words+groups*rows > g.registers-4 {
			groups /= 2
		}
		first, corner := g.value("weights"), g.value("sums")
		g.countDown("cols", groups*g.lanes, func() {
			g.withSums(corner, rows, groups, func(tile sums) {
				weights, x := GP64(), newCursor(g.value("x"), g.value("xStride"), rows)
				MOVQ(first, weights)
				g.countDown("depth", cacheLine/g.stored.size(), func() {
					d.addLines(tile, weights, x)
					ADDQ(U8(cacheLine), weights)
				})
			})
			ADDQ(scaled(Param("t").Field("stride"), groups*g.lanes), first)
			ADDQ(U32(groups*g.bytes()), corner)
		})
	})
}

// addLines takes a cache line's worth of each stored row. Bfloat16 stays two to a word, which halves the shuffles.
func (g dotter) addLines(tile sums, weights reg.Register, x cursor) {
	width, k := 4*g.words, 0
	if g.stored == f16 {
		width /= 2
	}
	for piece := range cacheLine / width {
		at, row := GP64(), 0
		MOVQ(weights, at)
		nextRow := func(load func(from Mem)) {
			load(Mem{Base: at, Disp: piece * width})
			if row%(cacheLine/width) == piece {
				PREFETCHT0(Mem{Base: at, Disp: dotAhead})
			}
			ADDQ(g.stride, at)
			row++
		}
		first := k
		for group := range tile[0] {
			k = first
			add := func(column reg.Register) {
				for i, row := range tile {
					g.multiplyAdd(column, g.broadcast(x.word(i, k)), row[group])
				}
				k++
			}
			for _, column := range g.transpose(g.loadRows(nextRow)) {
				if g.stored == bf16 && !g.paired {
					low := g.vec()
					VPSLLD(U8(16), column, low)
					add(low)
					VANDPS(g.bits(0xffff0000), column, column)
				}
				add(column)
			}
		}
	}
	x.advance(k)
}

// loadRows returns the words of as many rows as there are lanes. AVX2 has a second row in the high half of each vector,
// which spares it the slow shuffles between halves.
func (g dotter) loadRows(nextRow func(load func(from Mem))) []reg.VecVirtual {
	vectors, halves := make([]reg.VecVirtual, g.words), make([]reg.VecVirtual, g.words)
	for i := range vectors {
		if i%4 == 0 {
			g.beat()
		}
		vectors[i], halves[i] = g.vec(), XMM()
		nextRow(func(from Mem) {
			switch whole := g.words == g.lanes; {
			case g.stored == f16 && whole:
				VCVTPH2PS(from, vectors[i])
			case g.stored == f16:
				VMOVQ(from, halves[i])
			case whole:
				VMOVUPS(from, vectors[i])
			default:
				VBROADCASTF128(from, vectors[i])
			}
		})
		if g.paired {
			VPSHUFB(g.order, vectors[i], vectors[i])
		}
	}
	for i := range g.lanes - g.words {
		nextRow(func(from Mem) {
			if g.stored == f16 {
				VMOVHPS(from, halves[i], halves[i])
				VCVTPH2PS(halves[i], vectors[i])
			} else {
				VINSERTF128(U8(1), from, vectors[i], vectors[i])
			}
		})
	}
	return vectors
}
