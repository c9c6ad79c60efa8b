package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// PagedAttention is Attention for sequences that arrive a few tokens at a time. Their earlier k and v lie in pages of
// pageSize tokens: keys is [pages kvHeads size pageSize], and values is [pages kvHeads pageSize valueSize]. It returns both
// with these tokens put in. Written back to the variables that they were read from, they are updated in place.
//
// pages is int32 [rows width], and position p of a sequence lies in page pages[row][p/pageSize]. With one row, Fixed(1), all
// tokens belong to one sequence and their positions count up by one. Otherwise each token has a row, and a sequence, of its
// own. A position beyond the row, or a page that is in use and outside the cache, fails the run. The rest of a row is
// ignored, and so is what the pages hold at other positions, even if it is NaN.
//
// A token's bits depend only on its own sequence. The CPU is fastest with pages of 16 tokens.
func PagedAttention(q, k, v, positions, pages, keys, values Value, options AttentionOptions) (out, newKeys, newValues Value) {
	all := options.attend("PagedAttention", ir.PagedAttention, 3, q, required(k, q), required(v, q), positions, keys, values, pages)
	return all[0], all[1], all[2]
}

// AttendToPages is PagedAttention for caches that already hold these tokens, such as those that it has returned to an
// earlier layer. It only reads them.
func AttendToPages(q, positions, pages, keys, values Value, options AttentionOptions) Value {
	return options.attend("AttendToPages", ir.PagedAttention, 1, q, Value{}, Value{}, positions, keys, values, pages)[0]
}

// CachedAttention is PagedAttention for one document and one page. keys and values, both [heads capacity size], hold the k
// and v of each earlier position, and it returns them with those of these tokens put in. positions count up by one, and one
// outside the capacity fails the run. It transposes the keys in each run, which PagedAttention avoids.
func CachedAttention(q, k, v, positions, keys, values Value, options AttentionOptions) (out, newKeys, newValues Value) {
	page := func(x Value) Value { return Reshape(x, append([]Dim{Fixed(1)}, x.Dims()...)...) }
	pages := q.g.Constant(tensor.New(tensor.Int32, 1, 1))
	out, newKeys, newValues = PagedAttention(q, k, v, positions, pages, page(Transpose(keys, 0, 2, 1)), page(values), options)
	return out, Reshape(Transpose(newKeys, 0, 1, 3, 2), keys.Dims()...), Reshape(newValues, values.Dims()...)
}

// PagedPickBlocks is to PickBlocks what PagedAttention is to Attention. keys is [pages pageSize size]. Neither result has a
// gradient.
func PagedPickBlocks(q, k, positions, pages, keys Value, blockSize, count int) (blocks, newKeys Value) {
	picking := ir.Picking{BlockSize: blockSize, Count: count}
	all := withOptional("PagedPickBlocks", ir.PagedPickBlocks, picking, []Value{q, k, positions, keys, pages})
	return all[0], all[1]
}

// SlottedCausalConv is CausalConv for sequences that arrive a few tokens at a time. states is float32
// [slots taps-1 channels], and a sequence's slot holds the x of its latest tokens. slots is int32 [rows], with rows as in
// PagedAttention. What a slot holds is ignored at position 0, even if it is NaN. Written back to the variable that states
// was read from, newStates is updated in place.
func SlottedCausalConv(x, weight, positions, slots, states Value, options ConvOptions) (out, newStates Value) {
	all := withOptional("SlottedCausalConv", ir.SlottedConv, ir.Convolving{SiLU: options.SiLU}, []Value{x, weight, positions},
		options.Bias, required(states, x), required(slots, x))
	return all[0], all[1]
}

// SlottedDeltaRule is to DeltaRule what SlottedCausalConv is to CausalConv. states is float32
// [slots heads keySize valueSize]. It has no gradient.
func SlottedDeltaRule(q, k, v, logDecay, beta, positions, slots, states Value) (out, newStates Value) {
	all := withOptional("SlottedDeltaRule", ir.SlottedScan, nil, []Value{q, k, v, logDecay, positions, beta, states, slots})
	return all[0], all[1]
}

// SlottedStateSpace is to StateSpace what SlottedDeltaRule is to DeltaRule.
func SlottedStateSpace(c, b, x, logDecay, positions, slots, states Value) (out, newStates Value) {
	all := withOptional("SlottedStateSpace", ir.SlottedScan, nil, []Value{c, b, x, logDecay, positions},
		Value{}, required(states, c), required(slots, c))
	return all[0], all[1]
}

// CopyRows returns a table of floats, with its rows at to replaced by those at from. Both are int32 vectors. An index of to
// must neither repeat nor be in from. Written back to the variable that it was read from, the table is updated in place.
func CopyRows(table, from, to Value) Value {
	return apply("CopyRows", ir.CopyRows, nil, table, from, to)
}
