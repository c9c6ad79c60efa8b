package ir

import (
	"math"

	"github.com/shoal/shoal/tensor"
)

// Picking describes PickBlocks. Each token picks Count blocks of BlockSize tokens.
type Picking struct {
	BlockSize, Count int
}

// inferPicks checks what both ops that pick blocks share, and returns the type of the picks.
func inferPicks(n *Node) Type {
	q, k, picking := n.Args[0], n.Args[1], n.Attr.(Picking)
	n.require(q.Rank() == 3 && q.Shape[1].Extent == nil && q.Shape[2].Extent == nil && q.Shape[1:].Len() > 0,
		"%v is not [tokens heads size]", q.Shape)
	tokens, size := q.Shape[0], q.Shape[2]
	n.require(k.Equal(Type{q.DType, Shape{tokens, size}}), "k is %v, which does not go with q of %v", k.Type, q.Type)
	n.requireShape("positions", n.Args[2], tokens)
	n.require(picking.BlockSize > 0 && picking.Count > 0, "the size and the count of the blocks must be positive")
	return Type{tensor.Int32, Shape{tokens, Fixed(picking.Count)}}
}

func inferPickBlocks(n *Node) []Type { return []Type{inferPicks(n)} }

// pickBlocksGrad is zero, since a small change picks the same blocks.
func pickBlocksGrad(*pullback) []*Value { return nil }

// pickBlocksFLOPs counts half of the pairs of a token and a block.
func pickBlocksFLOPs(n *Node, count counter) float64 {
	q := n.Args[0].Shape
	return count(q...) * count(q[0]) / float64(n.Attr.(Picking).BlockSize)
}

func decomposePickBlocks(b *Builder, attr any, args []*Value) []*Value {
	tokens, positions := args[0].Shape[0], args[2]
	index := b.Emit(Iota, tokens)
	keys := b.Emit(Scatter, Lookup{Rows: Fixed(tokens.Size), Out: tensor.Float32}, b.float32(args[1]), index, nil) // a fixed number
	dots := b.dots(args[0], b.Broadcast(keys, 0, Fixed(1)))
	return []*Value{b.bestBlocks(attr.(Picking), dots, positions, b.Apply(Sub, index, positions))}
}

// bestBlocks picks by dots [heads tokens keys]. starts says at which key each token's document begins.
func (b *Builder) bestBlocks(picking Picking, dots, positions, starts *Value) *Value {
	tokens, scores := positions.Shape[0], b.Reduce(Sum, b.Apply(Maximum, dots, b.Scalar(0)), 0, 1)
	blocks, size := Fixed(max(picking.Count, dots.Shape[2].Size/picking.BlockSize)), picking.BlockSize
	all := b.Reshape(b.Emit(Iota, Fixed(blocks.Size*size)), blocks, Fixed(size))
	ends := b.Broadcast(b.Reshape(b.Emit(Slice, Between(1, size-1, size), all), blocks), 0, tokens)
	unfinished := b.Apply(Less, b.perRow(b.float32(positions), ends), b.float32(ends))
	scores = b.Apply(Pick, scores, b.Apply(Add, ends, b.perRow(starts, ends)))
	best := b.Emit(TopK, picking.Count, b.Apply(Select, unfinished, b.Scalar(math.Inf(-1)), scores))
	return b.Apply(Select, b.Apply(Pick, unfinished, best), b.integer(-1), best)
}
