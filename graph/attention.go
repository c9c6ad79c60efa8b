package graph

import (
	"cmp"
	"math"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// RoPE rotates each head of x [tokens heads size], pairing element i with element
// i + size/2. cos and sin are float32 [tokens size/2].
func RoPE(x, cos, sin Value) Value {
	return derive("RoPE", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		y := b.Emit(ir.Rope, ir.Rotation{}, args...)
		if pairs, size := args[1].Shape[1].Size, y.Shape[2].Size; 2*pairs != size {
			b.Failf("RoPE", "%d angles do not turn a whole head of %d; Rotate turns a part", pairs, size)
		}
		return y
	}, x, cos, sin)
}

// RotateOptions adjusts Rotate.
type RotateOptions struct {
	// Adjacent pairs each element with its neighbour. Otherwise the first half of the elements that turn pairs with the second.
	Adjacent bool
	// Offset is the first element of a head that turns.
	Offset int
}

// Rotate is RoPE for a part of each head of x [tokens heads size], and leaves the rest as it is. cos and sin are float32
// [tokens pairs], and twice that many elements turn.
func Rotate(x, cos, sin Value, options RotateOptions) Value {
	return apply("Rotate", ir.Rope, ir.Rotation{Offset: options.Offset, Adjacent: options.Adjacent}, x, cos, sin)
}

// AttentionOptions adjusts Attention. The zero value is the usual form.
type AttentionOptions struct {
	// Scale multiplies the scores. Zero means 1/√size.
	Scale float64
	// Window is the most tokens that one sees, itself included. Zero means its whole document.
	Window int
	// Chunk, unless 0, cuts each document into chunks of that many tokens, which do not see each other.
	Chunk int
	// SoftCap, unless 0, replaces each scaled score s with SoftCap × tanh(s / SoftCap).
	SoftCap float64
	// Dropout is the rate at which attention weights are dropped.
	Dropout float64
	// Keys holds a random int32 for each token. It is needed only with Dropout.
	Keys Value
	// Sinks, if set, holds a score for each head, which joins every softmax and has no value. It is neither scaled nor capped.
	Sinks Value
	// Blocks, if set, is int32 [tokens picks], as PickBlocks gives. A document is then cut into blocks of BlockSize tokens, and
	// a token sees only the blocks that it lists, and its own unless it ends that one. -1 lists none. Each token must see a key.
	Blocks    Value
	BlockSize int
	// Branches lets documents share their starts. A position that is neither 0 nor one more than the last then starts a
	// branch, which continues that many tokens of the document's trunk, the run from its position 0. So 0 1 2 3 2 3 is two
	// documents of four tokens that share two. A Packed dimension counts a trunk with its branches as one document.
	// Branches goes with neither Blocks nor a cache.
	Branches bool
}

// attend builds an op of attention, whose arguments are q, k, v, positions, those in the options and then more. k and v may
// be unset if the op allows it.
func (o AttentionOptions) attend(name string, op ir.Op, results int, q, k, v, positions Value, more ...Value) []Value {
	attr := ir.Attending{
		Scale: float32(cmp.Or(o.Scale, 1/math.Sqrt(float64(q.Dim(-1).Size())))), SoftCap: float32(o.SoftCap),
		Window: o.Window, Chunk: o.Chunk, BlockSize: o.BlockSize, Branches: o.Branches,
	}
	if op == ir.Attention {
		attr.Dropout = float32(o.Dropout)
	}
	if o.Sinks.g != nil {
		o.Sinks = Broadcast(Reshape(Cast(o.Sinks, tensor.Float32), q.Dim(1)), q.Dim(0), q.Dim(1))
	}
	all := append([]Value{q, k, v, positions, o.Sinks, o.Blocks}, more...)
	var given []Value
	for _, arg := range all {
		if arg.g != nil {
			given = append(given, arg)
		}
	}
	return graphOf(given).several(name, results, given, func(b *ir.Builder, _ []*ir.Value) []*ir.Value {
		args := make([]*ir.Value, len(all))
		for i, arg := range all {
			args[i] = arg.v
		}
		return b.EmitAll(op, attr, args...)[:results]
	})
}

// Attention is causal attention over a flat run of documents, in memory that is linear
// in the tokens. q is [tokens heads size]; k and v may have fewer heads, each shared by a
// group, and v may have a size of its own, which is then the result's. positions gives each
// token's index in its document, so a 0 starts a new one, and no token sees another document.
func Attention(q, k, v, positions Value, options AttentionOptions) Value {
	var seeds Value
	if options.Dropout != 0 {
		seeds = Hash(Reshape(options.Keys, q.Dim(0), Fixed(1)), q.g.Iota(q.Dim(1)))
	}
	return options.attend("Attention", ir.Attention, 1, q, k, v, positions, seeds)[0]
}

// PickBlocks chooses the blocks that each token attends to, for AttentionOptions. It cuts each document into blocks of that
// size, whose key is the row of k [tokens size] at their last token. With q [tokens heads size], a block scores the sum over the
// heads of max(0, q·key). The result is int32 [tokens count]: the best of the blocks that end at the token or before it, in
// order and with the earlier of two that tie first, and then -1 if there are too few. It has no gradient.
func PickBlocks(q, k, positions Value, blockSize, count int) Value {
	return apply("PickBlocks", ir.PickBlocks, ir.Picking{BlockSize: blockSize, Count: count}, q, k, positions)
}
