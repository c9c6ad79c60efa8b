package compile

import "github.com/shoal/shoal/internal/ir"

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
	case ir.MatMul:
		_, _, k, _ := n.Attr.(ir.Product).Sizes(n.Args[0].Shape, n.Args[1].Shape)
		return 2 * elements(n.Results[0].Shape...) * elements(k)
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
