package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// lowerProducts writes each MatMul as a GEMM of one term, the only form that later passes and
// the back end see.
func lowerProducts(f *ir.Func) {
	renamed := renaming{}
	for i, n := range f.Nodes {
		renamed.apply(n)
		if n.Op != ir.MatMul {
			continue
		}
		p := n.Attr.(ir.Product)
		term := ir.Term{TransposeA: p.TransposeA, TransposeB: p.TransposeB, A: p.As, B: p.As}
		attr := ir.Products{Result: n.Results[0].Type, Terms: []ir.Term{term}}
		f.Nodes[i] = ir.NewNode(n.Origin, ir.GEMM, attr, nil, n.Args[0], n.Args[1], nil)
		renamed.add(n.Results, f.Nodes[i].Results)
	}
}

// foldOperands hands a matrix to its kernel as it is stored, where the kernel's own reading
// does what the ops before it did. Each rounding stays where it was, but no rounded copy of a
// master weight is made, and a quantized one is expanded only while it is packed.
func foldOperands(f *ir.Func) {
	for _, n := range f.Nodes {
		switch attr := n.Attr.(type) {
		case ir.Products:
			foldTerm(n, &attr.Terms[0])
		case ir.Routing:
			attr.Terms = slices.Clone(attr.Terms) // the source shares them
			attr.Terms[0].Columns = n.Args[2].Shape[n.Args[2].Rank()-1].Size
			foldTerm(n, &attr.Terms[0].Term)
			n.Attr = attr
		case ir.Softmax:
			foldTable(n, 1, attr.As)
		case ir.Distilling:
			foldTable(n, 1, attr.As)
			foldTable(n, ir.DistilTeacherWeight, attr.TeacherAs)
		case ir.Lookup:
			if n.Op == ir.Gather {
				foldTable(n, 0, attr.Out)
			}
		}
	}
}

// foldTable folds an argument, if it is present, that the kernel can read only as one type.
func foldTable(n *ir.Node, arg int, as tensor.DType) {
	if n.Args[arg] == nil {
		return
	}
	if table, readAs := asStored(n.Args[arg], as); readAs == as {
		n.Args[arg] = table
	}
}

// foldTerm folds the operands of a product of one term.
func foldTerm(n *ir.Node, term *ir.Term) {
	n.Args[1], term.A = asStored(n.Args[1], term.A)
	n.Args[2], term.B = asStored(n.Args[2], term.B)
	source := n.Args[2].Node
	if source.Op == ir.Cast {
		source = source.Args[0].Node
	}
	as, ok := combine(n.Args[2].DType, term.B)
	if ok && source.Op == ir.Dequantize && n.Op != ir.RoutedOuter { // whose second operand is no weight
		term.B, term.Format = as, source.Attr.(ir.Quantized).Format
		n.Args[2], n.Args[3] = source.Args[0], source.Args[1]
	}
}

// asStored returns a value, and the type to read it as, that give what v does when read as a type.
func asStored(v *ir.Value, as tensor.DType) (*ir.Value, tensor.DType) {
	for v.Node.Op == ir.Cast {
		source := v.Node.Args[0]
		// Only a leaf is rounded late: for anything else that would keep the wide value alive.
		roundsLeaf := source.DType == tensor.Float32 && source.Root().Node.Op.Is(ir.Leaf)
		both, ok := combine(v.DType, as)
		if !ok || !roundsLeaf && !isWidening(v.Node) {
			break
		}
		if _, ok := combine(source.DType, both); !ok {
			break
		}
		v, as = source, both
	}
	return v, as
}

// combine returns the one rounding that does what two in a row do, if there is one.
func combine(a, b tensor.DType) (tensor.DType, bool) {
	if a == tensor.Float32 {
		return b, true
	}
	return a, b == tensor.Float32 || a == b
}

// maxTerms keeps a GEMM's arguments within those of a fused loop.
const maxTerms = 6

// joinProducts makes a sum of products one GEMM, which passes over its output once. That puts
// a low-rank adapter inside its base matmul, and the gradients that q, k and v send back in one.
func joinProducts(f *ir.Func) {
	users, renamed := f.Users(), renaming{}
	for i, n := range f.Nodes {
		renamed.apply(n)
		joinable := func(v *ir.Value) bool {
			return v.DType == tensor.Float32 && len(users[v]) == 1 && v.Node.Block == n.Block && v.Node.Backward == n.Backward
		}
		var joined *ir.Node
		switch {
		case n.Op == ir.Cast && joinable(n.Args[0]):
			joined = roundRouted(n)
		case n.Op != ir.Add || !joinable(n.Args[0]) || !joinable(n.Args[1]) || n.Args[0].Node.Op != n.Args[1].Node.Op:
		case n.Args[0].Node.Op == ir.GEMM:
			joined = joinGEMMs(n)
		default:
			joined = joinRouted(n)
		}
		if joined != nil {
			f.Nodes[i] = joined
			renamed.add(n.Results, joined.Results)
			users[joined.Results[0]] = users[n.Results[0]]
		}
	}
}

// joinGEMMs returns the one GEMM that gives a sum of two, or nil.
func joinGEMMs(sum *ir.Node) *ir.Node {
	first, second := sum.Args[0].Node, sum.Args[1].Node
	attr := first.Attr.(ir.Products)
	attr.Terms = slices.Concat(attr.Terms, second.Attr.(ir.Products).Terms)
	if attr.Result.Rank() != 2 || len(attr.Terms) > maxTerms {
		return nil
	}
	return ir.NewNode(sum.Origin, ir.GEMM, attr, slices.Concat(first.Args, second.Args[1:])...)
}
