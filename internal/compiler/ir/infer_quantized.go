package ir

import "github.com/shoal/shoal/tensor"

func inferRoundRandom(n *Node) []Type {
	x, bits := n.Args[0], n.Attr.(Mantissa)
	n.require(x.DType == tensor.Float32 && bits >= 0 && bits <= 23, "cannot round %v to %d bits", x.Type, bits)
	n.requireShape("the hash", n.Args[1], x.Shape...)
	return []Type{x.Type}
}

// storage returns the types of the codes and scales of a quantized matrix with these rows.
func storage(n *Node, rows Dim) []Type {
	q := n.Attr.(Quantized)
	n.require(q.Format >= tensor.NF4 && q.Format <= tensor.UE5M3, "%v is no way to quantize", q.Format)
	codes, scales := q.Format.Shapes(0, q.Columns)
	return []Type{{tensor.Uint8, Shape{rows, Fixed(codes[1])}}, {tensor.Float32, Shape{rows, Fixed(scales[1])}}}
}

func inferQuantize(n *Node) []Type {
	x := n.Args[0]
	n.requireShape("the matrix", x, x.Shape[0], Fixed(n.Attr.(Quantized).Columns))
	return storage(n, x.Shape[0])
}

func inferDequantize(n *Node) []Type {
	n.requireDim(n.Args[0], 0)
	rows := n.Args[0].Shape[0]
	for i, want := range storage(n, rows) {
		n.require(n.Args[i].Equal(want), "argument %d is %v, not %v", i+1, n.Args[i].Type, want)
	}
	return one(tensor.Float32, Shape{rows, Fixed(n.Attr.(Quantized).Columns)})
}
