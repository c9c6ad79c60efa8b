package ir

import "github.com/shoal/shoal/mesh"

// BytesSent counts what n sends from the first rank of its axis, given the length of each
// dimension.
func (n *Node) BytesSent(length func(Dim) int) float64 {
	if !n.Op.Is(Sends) {
		return 0
	}
	e, x := n.Attr.(Exchange), n.Args[0]
	shape, copies := x.Shape.Lengths(length), e.Count-1
	if e.Split != Whole { // each of the others gets only its own span
		_, kept := mesh.Span(shape[e.Split], e.Count, 0)
		shape[e.Split], copies = shape[e.Split]-kept, 1
	}
	return float64(shape.Len()*x.DType.Size()) * float64(copies)
}

// A counter returns the number of elements in dimensions, at their lengths in some run.
type counter func(dims ...Dim) float64

// FLOPs counts the multiplications and additions in n's matrix products, given the length
// of each dimension. Attention is counted as if its tokens were one document.
func (n *Node) FLOPs(length func(Dim) int) float64 {
	first := n.Members()[0] // only that one can be a product
	if !first.Op.IsHeavy() {
		return 0
	}
	return ops[first.Op].flops(first, func(dims ...Dim) float64 { return float64(Shape(dims).Lengths(length).Len()) })
}

func gemmFLOPs(n *Node, count counter) float64 {
	depth := 0.0
	for term := range n.Attr.(Products).Terms {
		depth += count(n.Depth(term))
	}
	return 2 * count(n.Results[0].Shape...) * depth
}

func softmaxFLOPs(n *Node, count counter) float64 { return n.Attr.(Softmax).flops(n, count) }

func (s Softmax) flops(n *Node, count counter) float64 {
	products := 1.0
	for _, dtype := range s.Grads {
		if dtype != 0 {
			products++
		}
	}
	return 2 * products * count(n.Args[0].Shape[0]) * count(n.Args[1].Shape...)
}
