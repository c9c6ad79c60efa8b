package graph

import "github.com/shoal/shoal/internal/compiler/ir"

// CachedAttention is Attention for one document that arrives a few tokens at a time. keys and values, both
// [heads capacity size], hold the k and v of each earlier position. It returns them with those of these tokens put in:
// written back to the variables that they were read from, they are updated in place. positions count up by one, and
// one outside the capacity fails the run. What the caches hold beyond them is ignored, if it is finite.
func CachedAttention(q, k, v, positions, keys, values Value, options AttentionOptions) (out, newKeys, newValues Value) {
	args, attr := []Value{q, k, v, positions, keys, values}, options.attr(q)
	all := graphOf(args).several("CachedAttention", 3, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.EmitAll(ir.CachedAttention, attr, args...)
	})
	return all[0], all[1], all[2]
}
