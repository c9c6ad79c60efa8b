package passes

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// Sends reports whether n starts a collective.
func Sends(n *ir.Node) bool { return n.Op == ir.Post || n.Op == ir.AllGather || n.Op == ir.AllReduce }

// BytesSent counts what n sends from the first rank of its axis, given the length of each
// dimension.
func BytesSent(n *ir.Node, length func(ir.Dim) int) float64 {
	if !Sends(n) {
		return 0
	}
	e, x := n.Attr.(ir.Exchange), n.Args[0]
	bytes := float64(x.DType.Size())
	for d, dim := range x.Shape {
		size := length(dim)
		if d == e.Split {
			_, kept := mesh.Span(size, e.Count, 0)
			size -= kept
		}
		bytes *= float64(size)
	}
	if e.Split == ir.Whole {
		bytes *= float64(e.Count - 1)
	}
	return bytes
}

// FLOPs counts the multiplications and additions in n's matrix products, given the length
// of each dimension. Attention is counted as if its tokens were one document.
func FLOPs(n *ir.Node, length func(ir.Dim) int) float64 {
	elements := func(dims ...ir.Dim) float64 {
		count := 1.0
		for _, dim := range dims {
			count *= float64(length(dim))
		}
		return count
	}
	switch n.Op {
	case ir.Fused:
		total := 0.0
		for _, member := range n.Attr.(*ir.Fusion).Nodes {
			total += FLOPs(member, length)
		}
		return total
	case ir.GEMM:
		depth := 0.0
		for i, term := range n.Attr.(ir.Products).Terms {
			a, _, _ := n.Term(i)
			_, _, k, _ := ir.Product{TransposeA: term.TransposeA}.Sizes(a.Shape, a.Shape)
			depth += elements(k)
		}
		return 2 * elements(n.Results[0].Shape...) * depth
	case ir.Attention, ir.AttentionGrad:
		products, q := 2.0, n.Args[0].Shape
		if n.Op == ir.AttentionGrad {
			products = 5
		}
		return products * elements(q...) * (elements(q[0]) + 1)
	case ir.LinearSoftmax, ir.LinearSoftmaxGrad:
		products := 1.0
		for _, dtype := range n.Attr.(ir.Softmax).Grads {
			if dtype != 0 {
				products++
			}
		}
		return 2 * products * elements(n.Args[0].Shape[0]) * elements(n.Args[1].Shape...)
	}
	return 0
}
