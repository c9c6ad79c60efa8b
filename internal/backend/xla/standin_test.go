package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
)

// standIn does what cuDNN's kernel is documented to do, in plain StableHLO and from the same operands. It reads them as flat
// memory, by offsets that count elements, and leaves NaNs wherever cuDNN writes nothing.
func standIn(m *hlo.Module, c kernelCall) []hlo.Value {
	slots, length, heads, size := c.q.Dims[0]*c.perRow, c.q.Dims[1], c.q.Dims[2], c.q.Dims[3]
	lengths := c.lengths.Reshape(slots)
	inDocument := func(dims []int, at int) hlo.Value {
		return m.Iota(length).Spread(dims, at).Less(lengths.Spread(dims, 0))
	}
	// addresses is [slots length heads size], and is nowhere beyond a document's end.
	addresses := func(x, offsets hlo.Value) hlo.Value {
		dims, width := x.Resized(0, slots).Dims, x.Dims[2]*size
		starts := m.Iota(slots).Mul(length * width)
		if c.perRow > 1 {
			starts = offsets.Reshape(offsets.Dims[0]*offsets.Dims[1]).Fit(0, slots)
		}
		within := m.Iota(length*width).Reshape(dims[1:]...).Spread(dims, 1, 2, 3)
		return within.Add(starts.Spread(dims, 0)).Where(inDocument(dims, 1), nowhere)
	}
	count := func(x hlo.Value) int { return x.Dims[0] * length * x.Dims[2] * size }
	// read gives [slots heads length size], with a key's head repeated for its group.
	read := func(x, offsets hlo.Value) hlo.Value {
		at := addresses(x, offsets)
		rows := x.Reshape(count(x)).Take(0, at).To(hlo.F32).Where(at.AtLeast(0), 0).Transpose(headsFirst...)
		return rows.Spread([]int{slots, x.Dims[2], heads / x.Dims[2], length, size}, 0, 1, 3, 4).Reshape(slots, heads, length, size)
	}
	write := func(rows, like, offsets hlo.Value) hlo.Value {
		rows = rows.Reshape(slots, like.Dims[2], heads/like.Dims[2], length, size).Sum(2).Transpose(headsFirst...)
		at, memory := addresses(like, offsets), m.Full(hlo.Type{Element: hlo.F32, Dims: []int{count(like)}}, 0)
		writes := memory.AddRows(at, m.Full(rows.Type, 1))
		return memory.AddRows(at, rows).Where(writes.Equal(1), math.NaN()).To(like.Element).Reshape(like.Dims...)
	}
	product := func(a, b hlo.Value, overA, overB int) hlo.Value {
		return a.Dot(b, hlo.F32, 2, []int{overA}, []int{overB})
	}

	q, k, v := read(c.q, c.qOffsets), read(c.k, c.kvOffsets), read(c.v, c.kvOffsets)
	scores := product(q, k, 3, 3).Mul(float64(c.scale))
	perQuery := func(x hlo.Value) hlo.Value { return x.Spread(scores.Dims, 0, 1, 2) }
	reach := length
	if c.window > 0 {
		reach = c.window
	}
	age := m.Iota(length).Spread(scores.Dims, 2).Sub(m.Iota(length).Spread(scores.Dims, 3))
	seen := age.Within(0, reach).And(inDocument(scores.Dims, 2))
	statistics := c.statistics
	if !c.isGradient() {
		statistics = scores.Exp().Where(seen, 0).Sum(3).Apply("log").Where(inDocument(scores.Dims[:3], 2), math.NaN())
	}
	weights := scores.Sub(perQuery(statistics)).Exp().Where(seen, 0)
	if !c.isGradient() {
		return []hlo.Value{write(product(weights, v, 3, 2), c.q, c.qOffsets), statistics}
	}
	dOut := read(c.dOut, c.qOffsets)
	expected := dOut.Mul(read(c.out, c.qOffsets)).Sum(3)
	dScores := weights.Mul(product(dOut, v, 3, 3).Sub(perQuery(expected))).Mul(float64(c.scale))
	return []hlo.Value{
		write(product(dScores, k, 3, 2), c.q, c.qOffsets),
		write(product(dScores, q, 2, 2), c.k, c.kvOffsets),
		write(product(weights, dOut, 2, 2), c.v, c.kvOffsets),
	}
}
