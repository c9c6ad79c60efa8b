package ir

import (
	"slices"
	"strings"
)

// Labels names the dimensions of a value, as in an einsum.
type Labels []rune

// The labels that have a meaning of their own.
const (
	Unsplit   = '_' // a dimension that the op needs whole
	TableRows = 'v' // rows that indices refer to; a rank may hold a window of them
)

// EveryArg stands for all arguments together.
const EveryArg = -1

// Signature is a node's placement rule. The op can be split along any label: values that have
// the label are sharded along it, other arguments are replicated, and other results are
// partial sums.
type Signature struct {
	Args, Results []Labels
	// Multiples has, for a label that must split evenly, the size that the parts must divide.
	Multiples map[rune]int
}

// Signature returns n's placement rule.
func (n *Node) Signature() Signature {
	n.require(ops[n.Op].sign != nil, "has no placement rule")
	return ops[n.Op].sign(n)
}

// LinearIn returns which arguments may be partial sums, for the result to be one too, if argument i is: EveryArg, or i alone.
// It reports false if that argument must be summed first, as a scalar factor is while it is small.
func (n *Node) LinearIn(i int) (terms int, ok bool) {
	if n.Op.Is(linear) {
		return EveryArg, true
	}
	isFactor := n.Op.Is(linearInEach) || n.Op.Is(linearInFirst) && i == 0
	return i, isFactor && n.Args[i].Rank() == n.Results[0].Rank()
}

// sign makes a signature from the labels of n's arguments and then of its results.
func (n *Node) sign(values ...string) Signature {
	all := make([]Labels, len(values))
	for i, value := range values {
		all[i] = Labels(value)
	}
	return Signature{Args: all[:len(n.Args)], Results: all[len(n.Args):], Multiples: map[rune]int{}}
}

// labelled returns the rule that a text such as "mk kn -> mn" spells out. In it, * stands for all but the last dimension of
// the first argument.
func labelled(text string) func(*Node) Signature {
	return func(n *Node) Signature {
		spelled := strings.NewReplacer("*", fresh(0, n.Args[0].Rank()-1), "->", "").Replace(text)
		return n.sign(strings.Fields(spelled)...)
	}
}

// byKeyHeads is labelled for attention, whose heads h split only between the groups that share a head of k.
func byKeyHeads(text string) func(*Node) Signature {
	return func(n *Node) Signature {
		sig := labelled(text)(n)
		sig.Multiples['h'] = n.Args[1].Shape[1].Size
		return sig
	}
}

// fresh returns count labels that no other call with another first gives.
func fresh(first, count int) string {
	runes := make([]rune, count)
	for i := range runes {
		runes[i] = rune(0x100 + first + i)
	}
	return string(runes)
}

func unsplit(count int) string { return strings.Repeat(string(Unsplit), count) }

func splice(text string, from, to int, with string) string {
	return string(slices.Concat([]rune(text)[:from], []rune(with), []rune(text)[to:]))
}

// signByRank labels all values of one rank alike.
func signByRank(n *Node, label func(rank int) string) Signature {
	values := make([]string, len(n.Args)+len(n.Results))
	for i, v := range slices.Concat(n.Args, n.Results) {
		if v != nil {
			values[i] = label(v.Rank())
		}
	}
	return n.sign(values...)
}

func signWhole(n *Node) Signature { return signByRank(n, unsplit) }

func signAlike(n *Node) Signature {
	return signByRank(n, func(rank int) string { return fresh(0, rank) })
}

func signConcat(n *Node) Signature {
	dim := n.Attr.(int)
	return signByRank(n, func(rank int) string { return splice(fresh(0, rank), dim, dim+1, "_") })
}

// signReshape pairs the dimensions that start at the same place in memory. Splitting
// either then gives the same elements, if they are equal or both split evenly.
func signReshape(n *Node) Signature {
	sig, from, to := signWhole(n), n.Args[0].Shape, n.Results[0].Shape
	for i, a := range from {
		for j, b := range to {
			alike := a == b || a.Extent == nil && b.Extent == nil
			if !alike || a == Fixed(1) || b == Fixed(1) || !from[:i].Regroups(to[:j]) {
				continue
			}
			label := []rune(fresh(i, 1))[0]
			sig.Args[0][i], sig.Results[0][j] = label, label
			if a != b {
				sig.Multiples[label] = gcd(a.Size, b.Size)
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

func signTranspose(n *Node) Signature {
	sig := signAlike(n)
	for to, from := range n.Attr.([]int) {
		sig.Results[0][to] = sig.Args[0][from]
	}
	return sig
}

func signBroadcast(n *Node) Signature {
	insert, rank := n.Attr.(Insertion), n.Args[0].Rank()
	x := fresh(0, rank)
	return n.sign(x, splice(x, insert.At, insert.At, fresh(rank, len(insert.Dims))))
}

func signSum(n *Node) Signature {
	r, x := n.Attr.(Reduction), fresh(0, n.Args[0].Rank())
	return n.sign(x, splice(x, r.From, r.To, ""))
}

// signMax keeps the reduced dimensions whole, since ranks can only sum their results.
func signMax(n *Node) Signature {
	r, x := n.Attr.(Reduction), fresh(0, n.Args[0].Rank())
	return n.sign(splice(x, r.From, r.To, unsplit(r.To-r.From)), splice(x, r.From, r.To, ""))
}

func signMatMul(n *Node) Signature {
	product, stack := n.Attr.(Product), fresh(0, n.Args[0].Rank()-2)
	a, b := "mk", "kn"
	if product.TransposeA {
		a = "km"
	}
	if product.TransposeB {
		b = "nk"
	}
	return n.sign(stack+a, stack+b, stack+"mn")
}

// signSelection lets each rank keep its window of the selected dimension.
func signSelection(n *Node) Signature {
	dim, others := n.Attr.(Selection).Dim, fresh(0, n.Args[0].Rank())
	x, part := splice(others, dim, dim+1, "v"), splice(others, dim, dim+1, "_")
	if n.Op == Overlay {
		return n.sign(x, part, x)
	}
	return n.sign(splice(others, dim, dim+1, rowsOf(n.Args[0])), part)
}

// rowsOf labels the rows that an op picks from a table. Picking from windows takes a sum over ranks, which needs floats.
func rowsOf(table *Value) string {
	if table.DType.IsFloat() {
		return "v"
	}
	return "_"
}

func signGather(n *Node) Signature {
	indices, row := fresh(0, n.Args[1].Rank()), fresh(n.Args[1].Rank(), n.Args[0].Rank()-1)
	return n.sign(rowsOf(n.Args[0])+row, indices, indices+row)
}

func signScatter(n *Node) Signature {
	indices, row := fresh(0, n.Args[1].Rank()), fresh(n.Args[1].Rank(), n.Results[0].Rank()-1)
	return n.sign(indices+row, indices, "", "v"+row)
}

// signQuantized splits columns only between whole blocks.
func signQuantized(n *Node) Signature {
	q, matrix := n.Attr.(Quantized), "rc"
	if q.Columns%q.Format.Block() != 0 {
		matrix = "r_"
	}
	sig := n.sign(matrix, matrix, matrix)
	sig.Multiples['c'] = q.Columns / q.Format.Block()
	return sig
}
