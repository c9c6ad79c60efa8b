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
	order   reg.Register
	stride3 reg.Register // three strides
	// A transpose takes this many words of each row. Narrow vectors take fewer, to have registers for several chains.
	words int
}

func (g *rower) dot() {
	d := dotter{g, g.wordOrder(), scaled(Param("t").Field("stride"), 3), 4}
	if g.avx512() {
		d.words = g.lanes
	}
	g.byRows(1, g.lanes/2, func(rows int) {
		groups := dotCols / g.lanes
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
	width, steps := 4*g.words, g.words // of a piece of a line
	if g.stored == f16 {
		width /= 2
	} else if g.stored == bf16 && !g.paired {
		steps *= 2
	}
	for piece := range cacheLine / width {
		at, row := GP64(), 0
		MOVQ(weights, at)
		nextRow := func(load func(from Mem)) {
			line := Mem{Base: at}
			line = []Mem{line, line.Idx(g.stride, 1), line.Idx(g.stride, 2), line.Idx(g.stride3, 1)}[row%4]
			load(line.Offset(piece * width))
			if row%(cacheLine/width) == piece {
				PREFETCHT0(line.Offset(dotAhead))
			}
			row++
			if row%4 == 0 {
				LEAQ(Mem{Base: at, Index: g.stride, Scale: 4}, at)
			}
		}
		// Groups of columns share their broadcasts of x if there are registers to transpose them all at once.
		together := len(tile[0])
		if together*(g.words+len(tile)) > g.registers-4 {
			together = 1
		}
		for first := 0; first < len(tile[0]); first += together {
			var part sums
			for _, row := range tile {
				part = append(part, row[first:first+together])
			}
			g.addWords(part, nextRow, x, piece*steps)
		}
	}
	x.advance(cacheLine / width * steps)
}

// addWords transposes the next rows, and multiplies them by x from word k on.
func (g dotter) addWords(tile sums, nextRow func(load func(from Mem)), x cursor, k int) {
	var groups [][]reg.VecVirtual
	for range tile[0] {
		groups = append(groups, g.transpose(g.loadRows(nextRow)))
	}
	for word := range g.words {
		var columns []reg.VecVirtual
		for _, group := range groups {
			columns = append(columns, group[word])
		}
		if g.stored == bf16 && !g.paired {
			g.addOuter(tile, g.splitPairs(columns), x, k, nil)
			k++
		}
		g.addOuter(tile, columns, x, k, nil)
		k++
	}
}

// loadRows returns the words of as many rows as there are lanes. AVX2 has a second row in the high half of each vector,
// which spares it the slow shuffles between halves.
func (g dotter) loadRows(nextRow func(load func(from Mem))) []reg.VecVirtual {
	vectors, halves := make([]reg.VecVirtual, g.words), make([]reg.VecVirtual, g.words)
	for i := range vectors {
		// Hints matter only to converted weights, since the others are prefetched along their rows.
		if i%4 == 0 && (g.stored == f32 || g.paired) {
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

// splitPairs returns the first bfloat16 of each word as a float32, and leaves the second in the word's place.
func (g dotter) splitPairs(columns []reg.VecVirtual) (first []reg.VecVirtual) {
	for i, column := range columns {
		first = append(first, g.vec())
		VPSLLD(U8(16), column, first[i])
		VANDPS(g.bits(0xffff0000), column, column)
	}
	return first
}
