package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These are as in package kernel.
const (
	stripWidth, maxStripRows = 16, 6
	rowRunBytes              = 24
	stripsSignature          = "func(sums *float32, sumStride int, x *float32, xStride, rows int, matrix *byte, stride int, " +
		"strips *[4]int, runs []struct{ offset, count int; ahead uintptr })"
)

// decodeFamily emits kernel.decodeRoutines.
func decodeFamily(v *isa) {
	for _, d := range dtypes() {
		v.multiplyStripsRoutine(d)
		v.addWeightedRowsRoutine(d)
	}
	v.advanceStateRoutine()
	v.sumWeightsRoutine()
	v.boundDrawsRoutine()
}

// multiplyStripsRoutine has a body for each number of rows.
func (v *isa) multiplyStripsRoutine(d dtype) {
	v.function("multiplyStrips"+string(d), stripsSignature)
	count := argument("rows")
	for rows := 1; rows < maxStripRows; rows++ {
		more := v.label("more")
		CMPQ(count, U8(rows))
		JNE(LabelRef(more))
		v.multiplyStrips(d, rows)
		Label(more)
	}
	v.multiplyStrips(d, maxStripRows)
}

// stripColumns returns the vectors of a row of the matrix at row. A strip is one vector of AVX-512, which therefore takes
// four strips, to have enough chains.
func (v *isa) stripColumns(d dtype, row reg.Register) (columns []Mem) {
	strips := 1
	if v.avx512() {
		strips = 4
	}
	offsets := argument("strips")
	for strip := range strips {
		offset := GP64()
		MOVQ(Mem{Base: offsets, Disp: 8 * strip}, offset)
		for at := 0; at < stripWidth; at += v.lanes {
			columns = append(columns, Mem{Base: row, Index: offset, Scale: 1, Disp: at * d.size()})
		}
	}
	return columns
}

func (v *isa) multiplyStrips(d dtype, rows int) {
	row, ahead, run := GP64(), GP64(), Load(Param("runs").Base(), GP64())
	columns, stride := v.stripColumns(d, row), argument("stride")
	// An address reaches three rows of x from each of these.
	xs, xStride := []reg.Register{argument("x")}, argument("xStride")
	if rows > 3 {
		xs = append(xs, scaled(Param("xStride"), 3))
		ADDQ(xs[0], xs[1])
	}
	sums := make([]reg.VecVirtual, rows*len(columns))
	for i := range sums {
		sums[i] = v.zero()
	}
	step := func() {
		bytes := len(columns) * v.lanes * d.size()
		for at := 0; at < bytes; at += 64 {
			PREFETCHT0(Mem{Base: ahead, Disp: at})
		}
		loaded := make([]reg.VecVirtual, len(columns))
		for j, column := range columns {
			loaded[j] = v.load(d, column, nil)
		}
		for i := range rows {
			at := Mem{Base: xs[i/3]}
			if i%3 > 0 {
				at = at.Idx(xStride, uint8(i%3))
			}
			factor := v.broadcast(at)
			for j := range columns {
				VFMADD231PS(loaded[j], factor, sums[i*len(columns)+j])
			}
		}
		for _, x := range xs {
			ADDQ(U8(4), x)
		}
		ADDQ(U32(bytes), ahead)
		ADDQ(stride, row)
	}
	v.repeat(address(Param("runs").Len()), func() {
		Load(Param("matrix"), row)
		ADDQ(Mem{Base: run}, row)
		MOVQ(Mem{Base: run, Disp: 16}, ahead)
		v.repeat(Mem{Base: run, Disp: 8}, step)
		ADDQ(U8(rowRunBytes), run)
	})
	to := argument("sums")
	for i, sum := range sums {
		VMOVUPS(sum, Mem{Base: to, Disp: i % len(columns) * v.bytes()})
		if (i+1)%len(columns) == 0 {
			ADDQ(address(Param("sumStride")), to)
		}
	}
	v.ret()
}

// loadAll returns all of a group's vectors in the float32 array at base.
func (g group) loadAll(base reg.Register) []reg.VecVirtual {
	all := make([]reg.VecVirtual, g.vectors)
	for i := range all {
		all[i] = g.load(f32, base, i)
	}
	return all
}

func (g group) storeAll(all []reg.VecVirtual, base reg.Register) {
	for i, x := range all {
		g.store(f32, x, base, i)
	}
}

func (v *isa) addWeightedRowsRoutine(d dtype) {
	v.function("addWeightedRows"+string(d), "func(sums, x []float32, matrix *byte, stride int)")
	to := Load(Param("sums").Base(), GP64())
	v.sweep(Load(Param("sums").Len(), GP64()), v.registers/4, func(g group) {
		sums, x, row := g.loadAll(to), Load(Param("x").Base(), GP64()), argument("matrix")
		v.repeat(address(Param("x").Len()), func() {
			factor := v.broadcast(Mem{Base: x})
			for i, sum := range sums {
				VFMADD231PS(g.load(d, row, i), factor, sum)
			}
			ADDQ(U8(4), x)
			ADDQ(address(Param("stride")), row)
		})
		g.storeAll(sums, to)
	})
	v.ret()
}

func (v *isa) advanceStateRoutine() {
	v.function("advanceState", "func(out []float32, state, v *float32, k []float32, q *float32, decay float32)")
	out, decay, stride := Load(Param("out").Base(), GP64()), v.broadcastParam("decay"), scaled(Param("out").Len(), 4)
	v.sweep(Load(Param("out").Len(), GP64()), v.registers/4, func(g group) {
		values, sums := g.loadAll(argument("v")), v.accumulators(g.vectors, 0)
		k, q, row := Load(Param("k").Base(), GP64()), argument("q"), argument("state")
		v.repeat(address(Param("k").Len()), func() {
			key, query := v.broadcast(Mem{Base: k}), v.broadcast(Mem{Base: q})
			for i, sum := range sums {
				state := v.product(decay, g.load(f32, row, i))
				VFMADD231PS(values[i], key, state)
				g.store(f32, state, row, i)
				VFMADD231PS(state, query, sum)
			}
			ADDQ(U8(4), k)
			ADDQ(U8(4), q)
			ADDQ(stride, row)
		})
		g.storeAll(sums, out)
	})
	v.ret()
}

// sweepScores folds what term makes of each (x - shift) * scale into a result. For an x below floor it takes neutral instead.
func (v *isa) sweepScores(fold func(...Op), neutral float32, term func(score reg.Register)) {
	const unroll, notLess = 2, 0x15 // which holds for a NaN
	base, results := Load(Param("x").Base(), GP64()), v.accumulators(unroll, neutral)
	floor, shift, scale := v.broadcastParam("floor"), v.broadcastParam("shift"), v.broadcastParam("scale")
	v.sweep(Load(Param("x").Len(), GP64()), unroll, func(g group) {
		for i := range g.vectors {
			x := g.load(f32, base, i)
			counts := v.compare(x, notLess, floor)
			VSUBPS(shift, x, x)
			VMULPS(scale, x, x)
			term(x)
			otherwise := v.copy(v.constant(neutral))
			v.blend(counts, x, otherwise, x)
			if g.tail != nil {
				v.blend(g.tail.mask, x, otherwise, x)
			}
			fold(x, results[i], results[i])
		}
	})
	v.returnFolded(fold, results, 0)
	v.ret()
}

func (v *isa) sumWeightsRoutine() {
	v.function("sumWeights", "func(x []float32, floor, shift, scale float32) float32")
	v.sweepScores(VADDPS, 0, v.exp)
}

func (v *isa) boundDrawsRoutine() {
	v.function("boundDraws", "func(x []float32, floor, shift, scale float32, key, first uint32) float32")
	key, ids := v.broadcastParam("key"), v.broadcastParam("first")
	VPADDD(v.iota(), ids, ids)
	v.sweepScores(VMAXPS, float32(math.Inf(-1)), func(score reg.Register) {
		x := v.copy(ids)
		VPADDD(v.bits(uint32(v.lanes)), ids, ids)
		v.hash(key, x)
		VPSRLD(U8(1), x, x)
		VCVTDQ2PS(x, x)
		VCVTDQ2PS(x, x)
		VADDPS(v.constant((127+31)*math.Ln2), score, score)
		VFMADD231PS(v.constant(-math.Ln2*0x1p-23), x, score)
	})
}
