package passes

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// labels names the dimensions of a value, as in an einsum.
type labels []rune

const (
	whole     = '_' // a dimension that the op needs whole
	tableRows = 'v' // rows that indices refer to; a rank may hold a window of them
	everyArg  = -1
)

// signature is an op's placement rule. The op can be split along any label: values that have
// the label are sharded along it, other arguments are replicated, and other results are
// partial sums.
type signature struct {
	args, results []labels
	// linear lists the arguments in which the op is linear, each alone, or has everyArg if it
	// is linear in all of them together.
	linear []int
	// multiples has, for a label that must split evenly, the size that the parts must divide.
	multiples map[rune]int
	// reduces says that splitting a label which the result lacks changes the order of a sum.
	reduces bool
}

// sign reads a signature from the labels of the arguments and then of the results.
func sign(args int, values ...string) signature {
	all := make([]labels, len(values))
	for i, value := range values {
		all[i] = labels(value)
	}
	return signature{args: all[:args], results: all[args:]}
}

// fresh returns count labels that no other call with another first gives.
func fresh(first, count int) string {
	runes := make([]rune, count)
	for i := range runes {
		runes[i] = rune(0x100 + first + i)
	}
	return string(runes)
}

func splice(text string, from, to int, with string) string {
	return string(slices.Concat([]rune(text)[:from], []rune(with), []rune(text)[to:]))
}

func signatureOf(n *ir.Node) signature {
	switch n.Op {
	case ir.Input, ir.Constant, ir.Iota, ir.Opaque:
		return wholeSignature(n)
	case ir.Reshape:
		return reshapeSignature(n.Args[0].Shape, n.Results[0].Shape)
	case ir.Transpose, ir.Broadcast, ir.Concat, ir.Sum, ir.Max, ir.SumSquares:
		return movementSignature(n)
	case ir.Slice, ir.Overlay:
		return selectionSignature(n)
	case ir.Quantize, ir.Dequantize:
		return quantizedSignature(n)
	case ir.MatMul:
		return productSignature(n)
	case ir.Gather, ir.Scatter:
		return lookupSignature(n)
	case ir.Norm, ir.NormGrad:
		x := fresh(0, n.Args[0].Rank()-1) + "_"
		if n.Op == ir.Norm {
			return sign(3, x, "_", "_", x)
		}
		return sign(4, x, "_", x, x, x, "_", "_")
	case ir.Rope:
		return sign(3, "th_", "t_", "t_", "th_")
	case ir.Attention, ir.AttentionGrad:
		sig := sign(5, "_h_", "_h_", "_h_", "_", "_h", "_h_", "_h")
		if n.Op == ir.AttentionGrad {
			sig = sign(8, "_h_", "_h_", "_h_", "_", "_h", "_h_", "_h", "_h_", "_h_", "_h_", "_h_")
		}
		sig.multiples = map[rune]int{'h': n.Args[1].Shape[1].Size}
		return sig
	case ir.CachedAttention:
		sig := sign(6, "_h_", "_h_", "_h_", "_", "h__", "h__", "_h_", "h__", "h__")
		sig.multiples = map[rune]int{'h': n.Args[1].Shape[1].Size}
		return sig
	case ir.LinearSoftmax:
		return sign(3, "r_", "v_", "r", "r", "r")
	case ir.LinearSoftmaxGrad:
		return sign(7, "r_", "v_", "r", "r", "r", "r", "v_", "r_", "v_", "r", "r")
	}
	if !n.Op.Is(ir.Elementwise) && n.Op != ir.Detach && n.Op != ir.SumBatches {
		panic(n.Errorf("has no placement rule"))
	}
	return elementwiseSignature(n)
}

func signAll(n *ir.Node, label func(v *ir.Value) string) signature {
	var values []string
	for _, v := range slices.Concat(n.Args, n.Results) {
		if v == nil {
			values = append(values, "")
		} else {
			values = append(values, label(v))
		}
	}
	return sign(len(n.Args), values...)
}

func wholeSignature(n *ir.Node) signature {
	return signAll(n, func(v *ir.Value) string { return strings.Repeat("_", v.Rank()) })
}

func elementwiseSignature(n *ir.Node) signature {
	sig := signAll(n, func(v *ir.Value) string { return fresh(0, v.Rank()) })
	switch n.Op {
	case ir.Add, ir.Sub, ir.Neg, ir.Detach, ir.SumBatches:
		sig.linear = []int{everyArg}
	case ir.Cast:
		if n.Args[0].DType.IsFloat() {
			sig.linear = []int{everyArg}
		}
	case ir.Mul:
		sig.linear = []int{0, 1}
	case ir.Div:
		sig.linear = []int{0}
	}
	// A partial scalar is summed at once, while it is small.
	sig.linear = slices.DeleteFunc(sig.linear, func(i int) bool {
		return i != everyArg && n.Args[i].Rank() != n.Results[0].Rank()
	})
	return sig
}

// reshapeSignature pairs the dimensions that start at the same place in memory. Splitting
// either then gives the same elements, if they are equal or both split evenly.
func reshapeSignature(from, to ir.Shape) signature {
	sig := sign(1, strings.Repeat("_", len(from)), strings.Repeat("_", len(to)))
	sig.linear, sig.multiples = []int{everyArg}, map[rune]int{}
	for i, a := range from {
		for j, b := range to {
			alike := a == b || a.Extent == nil && b.Extent == nil
			if !alike || a == ir.Fixed(1) || b == ir.Fixed(1) || !from[:i].Regroups(to[:j]) {
				continue
			}
			label := []rune(fresh(i, 1))[0]
			sig.args[0][i], sig.results[0][j] = label, label
			if a != b {
				sig.multiples[label] = gcd(a.Size, b.Size)
			}
			break
		}
	}
	return sig
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func movementSignature(n *ir.Node) signature {
	rank := n.Args[0].Rank()
	x, y := fresh(0, rank), ""
	switch attr := n.Attr.(type) {
	case []int:
		for _, from := range attr {
			y += fresh(from, 1)
		}
	case ir.Insertion:
		y = splice(x, attr.At, attr.At, fresh(rank, len(attr.Dims)))
	case int:
		x = splice(x, attr, attr+1, "_")
		y = x
	case ir.Reduction:
		y = splice(x, attr.From, attr.To, "")
		if n.Op == ir.Max {
			x = splice(x, attr.From, attr.To, strings.Repeat("_", attr.To-attr.From))
		}
	}
	sig := sign(len(n.Args), append(slices.Repeat([]string{x}, len(n.Args)), y)...)
	sig.reduces = n.Op.Is(ir.Reducing)
	if n.Op != ir.Max && n.Op != ir.SumSquares && n.Op != ir.Broadcast {
		sig.linear = []int{everyArg}
	}
	return sig
}

func productSignature(n *ir.Node) signature {
	product, stack := n.Attr.(ir.Product), fresh(0, n.Args[0].Rank()-2)
	a, b := "mk", "kn"
	if product.TransposeA {
		a = "km"
	}
	if product.TransposeB {
		b = "nk"
	}
	sig := sign(2, stack+a, stack+b, stack+"mn")
	sig.linear = []int{0, 1}
	return sig
}

// selectionSignature lets each rank keep its window of the selected dimension.
func selectionSignature(n *ir.Node) signature {
	dim, others := n.Attr.(ir.Selection).Dim, fresh(0, n.Args[0].Rank())
	x, part := splice(others, dim, dim+1, "v"), splice(others, dim, dim+1, "_")
	sig := sign(1, x, part)
	if n.Op == ir.Overlay {
		sig = sign(2, x, part, x)
	} else if !n.Args[0].DType.IsFloat() {
		sig = sign(1, part, part)
	}
	sig.linear = []int{everyArg}
	return sig
}

// quantizedSignature splits columns only between whole blocks.
func quantizedSignature(n *ir.Node) signature {
	columns, matrix := n.Attr.(ir.Quantized).Columns, "rc"
	if columns%tensor.BlockSize != 0 {
		matrix = "r_"
	}
	sig := sign(len(n.Args), matrix, matrix, matrix)
	sig.multiples = map[rune]int{'c': columns / tensor.BlockSize}
	return sig
}

func lookupSignature(n *ir.Node) signature {
	indices := fresh(0, n.Args[1].Rank())
	if n.Op == ir.Scatter {
		row := fresh(n.Args[1].Rank(), n.Results[0].Rank()-1)
		return sign(3, indices+row, indices, "", "v"+row)
	}
	row, rows := fresh(n.Args[1].Rank(), n.Args[0].Rank()-1), "v"
	if !n.Args[0].DType.IsFloat() { // only floats are summed across ranks
		rows = "_"
	}
	return sign(2, rows+row, indices, indices+row)
}
