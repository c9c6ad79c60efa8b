package ir

import "github.com/shoal/shoal/tensor"

func inferTopK(n *Node) []Type {
	scores, k := n.Args[0], n.Attr.(int)
	n.require(scores.Rank() == 2 && scores.Shape[1].Extent == nil, "%v is not a matrix of a fixed width", scores.Shape)
	n.require(k > 0 && k <= scores.Shape[1].Size, "cannot choose %d of %v", k, scores.Shape[1])
	return one(tensor.Int32, Shape{scores.Shape[0], Fixed(k)})
}

func inferPick(n *Node) []Type {
	x, ids := n.Args[0], n.Args[1]
	n.require(x.Rank() == 2 && ids.Rank() == 2 && x.Shape[0] == ids.Shape[0],
		"%v and %v are not matrices with the same rows", x.Shape, ids.Shape)
	n.require(x.Shape[1].Extent == nil && ids.Shape[1].Extent == nil, "%v and %v must have fixed widths", x.Shape, ids.Shape)
	return one(x.DType, ids.Shape)
}

func inferUnpick(n *Node) []Type {
	picked, ids := n.Args[0], n.Args[1]
	n.require(ids.Rank() == 2, "the ids %v are not a matrix", ids.Shape)
	n.requireShape("what was picked", picked, ids.Shape...)
	return one(picked.DType, Shape{ids.Shape[0], n.Attr.(Dim)})
}

func pickGrad(p *pullback, _ int) *Value {
	return p.Emit(Unpick, p.x().Shape[1], p.dy(0), p.node.Args[1])
}

func unpickGrad(p *pullback, _ int) *Value { return p.Apply(Pick, p.dy(0), p.node.Args[1]) }
