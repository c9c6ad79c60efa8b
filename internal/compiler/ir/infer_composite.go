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

func inferLinearSoftmax(n *Node) []Type {
	perRow := n.requireLogits(n.Args[0], n.Args[1], n.Attr.(Softmax).SoftCap)
	n.requireShape("labels", n.Args[2], perRow.Shape...)
	return []Type{perRow, perRow}
}

// requireLogits checks what logits are made from, and returns the type of a statistic of each row.
func (n *Node) requireLogits(x, weight *Value, softCap float32) Type {
	n.require(x.Rank() == 2 && weight.Rank() == 2 && x.Shape[1] == weight.Shape[1],
		"%v and %v are not [rows width] and [classes width]", x.Shape, weight.Shape)
	n.require(softCap >= 0, "the soft cap must not be negative")
	return Type{tensor.Float32, x.Shape[:1]}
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
