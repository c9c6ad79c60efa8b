package ir

import "github.com/shoal/shoal/tensor"

func inferNorm(n *Node) []Type {
	x := n.Args[0]
	n.requireDim(x, 0)
	n.requireShape("the weight", n.Args[1], x.Shape[x.Rank()-1])
	n.requireShape("the bias", n.Args[2], x.Shape[x.Rank()-1])
	return []Type{x.Type}
}

func inferNormGrad(n *Node) []Type {
	x, weight, grads := n.Args[0], n.Args[1], n.Attr.(Normalization).Grads
	n.requireShape("the output's gradient", n.Args[2], x.Shape...)
	return []Type{{grads[0], x.Shape}, {grads[1], weight.Shape}, {grads[2], weight.Shape}}
}

func inferRope(n *Node) []Type {
	x := n.Args[0]
	n.require(x.Rank() == 3 && x.Shape[2].Extent == nil && x.Shape[2].Size%2 == 0,
		"%v is not [tokens heads size] with an even size", x.Shape)
	for _, angles := range n.Args[1:] {
		n.requireShape("a table of angles", angles, x.Shape[0], Fixed(x.Shape[2].Size/2))
		n.require(angles.DType == tensor.Float32, "a table of angles is %v, not float32", angles.DType)
	}
	return []Type{x.Type}
}

func inferAttention(n *Node) []Type {
	q, k, v, positions, seeds := n.Args[0], n.Args[1], n.Args[2], n.Args[3], n.Args[4]
	n.require(q.Rank() == 3 && k.Rank() == 3, "%v and %v are not [tokens heads size]", q.Shape, k.Shape)
	tokens, heads, kvHeads := q.Shape[0], q.Shape[1], k.Shape[1]
	n.requireShape("k", k, tokens, kvHeads, q.Shape[2])
	n.requireShape("v", v, k.Shape...)
	n.requireShape("positions", positions, tokens)
	n.requireShape("dropout's seeds", seeds, tokens, heads)
	n.require(q.DType == k.DType && q.DType == v.DType, "q, k and v are %v, %v and %v; cast them to one type",
		q.DType, k.DType, v.DType)
	n.require(heads.Extent == nil && kvHeads.Extent == nil && kvHeads.Size > 0 && heads.Size%kvHeads.Size == 0,
		"the query heads (%v) must be a fixed multiple of the key heads (%v)", heads, kvHeads)
	attend := n.Attr.(Attending)
	dropout := attend.Dropout
	n.require(attend.Window >= 0 && attend.SoftCap >= 0, "the window and the soft cap must not be negative")
	n.require(dropout >= 0 && dropout < 1, "dropout %v is outside [0, 1)", dropout)
	n.require(dropout == 0 || seeds != nil, "dropout needs random seeds")
	return []Type{q.Type, {tensor.Float32, Shape{tokens, heads}}}
}

func inferAttentionGrad(n *Node) []Type {
	forward := inferAttention(n)
	n.requireShape("the output", n.Args[5], forward[0].Shape...)
	n.requireShape("logSumExp", n.Args[6], forward[1].Shape...)
	n.require(n.Args[7].Equal(forward[0]), "the output's gradient is %v, not %v", n.Args[7].Type, forward[0])
	return []Type{n.Args[0].Type, n.Args[1].Type, n.Args[2].Type}
}

func inferCachedAttention(n *Node) []Type {
	out := inferAttention(&Node{Op: n.Op, Attr: n.Attr, Origin: n.Origin, Args: append(n.Args[:4:4], nil)})[0]
	k, keys, values := n.Args[1], n.Args[4], n.Args[5]
	n.require(keys.Rank() == 3, "the cache %v is not [heads capacity size]", keys.Shape)
	want := Type{k.DType, Shape{k.Shape[1], Fixed(keys.Shape[1].Size), k.Shape[2]}}
	n.require(keys.Equal(want) && values.Equal(want), "the caches are %v and %v, not %v", keys.Type, values.Type, want)
	return []Type{out, want, want}
}

func inferLinearSoftmax(n *Node) []Type {
	x, weight := n.Args[0], n.Args[1]
	n.require(x.Rank() == 2 && weight.Rank() == 2 && x.Shape[1] == weight.Shape[1],
		"%v and %v are not [rows width] and [classes width]", x.Shape, weight.Shape)
	n.require(n.Attr.(Softmax).SoftCap >= 0, "the soft cap must not be negative")
	n.requireShape("labels", n.Args[2], x.Shape[0])
	perRow := Type{tensor.Float32, x.Shape[:1]}
	return []Type{perRow, perRow}
}

func inferLinearSoftmaxGrad(n *Node) []Type {
	forward, grads := inferLinearSoftmax(n), n.Attr.(Softmax).Grads
	for v := range present(n.Args[3:6]) {
		n.require(v.Equal(forward[0]), "a per-row argument is %v, not %v", v.Type, forward[0])
	}
	n.require(grads[1] == 0 || grads[1] == tensor.Float32, "the weight's gradient is %v, not float32", grads[1])
	if n.Args[3] != nil {
		forward = []Type{{}, {}}
	}
	return append([]Type{{grads[0], n.Args[0].Shape}, {grads[1], n.Args[1].Shape}}, forward...)
}
