package ir

import (
	"math"

	"github.com/shoal/shoal/tensor"
)

func inferCachedAttention(n *Node) []Type {
	out := inferAttention(&Node{Op: n.Op, Attr: n.Attr, Origin: n.Origin, Args: append(n.Args[:4:4], nil)})[0]
	k, keys, values := n.Args[1], n.Args[4], n.Args[5]
	n.require(keys.Rank() == 3, "the cache %v is not [heads capacity size]", keys.Shape)
	want := Type{k.DType, Shape{k.Shape[1], Fixed(keys.Shape[1].Size), k.Shape[2]}}
	n.require(keys.Equal(want) && values.Equal(want), "the caches are %v and %v, not %v", keys.Type, values.Type, want)
	return []Type{out, want, want}
}

func decomposeCachedAttention(b *Builder, attr any, args []*Value) []*Value {
	attend, positions, capacity := attr.(Attending), args[3], args[4].Shape[1]
	tokens, heads, size := args[0].Shape[0], args[0].Shape[1], args[0].Shape[2]
	swap := func(x *Value) *Value { return b.Emit(Transpose, []int{1, 0, 2}, x) }
	place := func(rows *Value) *Value {
		return b.Emit(Scatter, Lookup{Rows: capacity, Out: tensor.Float32}, b.float32(rows), positions, nil)
	}
	isNew := place(b.Broadcast(b.Scalar(1), 0, tokens))
	update := func(cache, rows *Value) *Value {
		placed := place(rows)
		return swap(b.Apply(Select, b.perRow(isNew, placed), placed, swap(b.float32(cache))))
	}
	keys, values := update(args[4], args[1]), update(args[5], args[2])
	byHead := func(cache *Value) *Value {
		return b.Reshape(b.Broadcast(cache, 1, Fixed(heads.Size/cache.Shape[0].Size)), heads, capacity, size)
	}
	product := Product{TransposeB: true, As: tensor.Float32, Out: tensor.Float32}
	scores := b.Scale(b.Emit(MatMul, product, swap(b.float32(args[0])), byHead(keys)), float64(attend.Scale))
	scores = b.softCap(scores, attend.SoftCap)

	key := b.Broadcast(b.float32(b.Emit(Iota, capacity)), 0, tokens)
	age := b.Apply(Sub, b.perRow(b.float32(positions), key), key)
	hidden := b.Apply(Less, age, b.Scalar(0))
	if attend.Window > 0 {
		hidden = b.Apply(Add, hidden, b.Apply(Less, b.Scalar(float64(attend.Window-1)), age))
	}
	scores = b.Apply(Select, b.perColumn(hidden, scores), b.Scalar(math.Inf(-1)), scores)

	weights := b.Apply(Exp, b.Apply(Sub, scores, b.perRow(b.LogSumExp(scores), scores)))
	product.TransposeB = false
	return []*Value{swap(b.Emit(MatMul, product, weights, byHead(values))), keys, values}
}
