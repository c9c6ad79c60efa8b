package compile

import (
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/tensor"
)

// foldCasts hands a matrix to its kernel as it is stored, where the kernel's own reading
// does what the cast before it did. The rounding stays where it was, but no rounded copy
// of a master weight is made.
func foldCasts(f *ir.Func) {
	for _, n := range f.Nodes {
		switch n.Op {
		case ir.MatMul:
			as := n.Attr.(ir.Product).As
			n.Args[0], n.Args[1] = asStored(n.Args[0], as), asStored(n.Args[1], as)
		case ir.LinearSoftmax, ir.LinearSoftmaxGrad:
			n.Args[1] = asStored(n.Args[1], n.Attr.(ir.Softmax).As)
		case ir.Gather:
			n.Args[0] = asStored(n.Args[0], n.Attr.(ir.Lookup).Out)
		}
	}
}

// asStored returns the value that gives v when it is read as the type as.
func asStored(v *ir.Value, as tensor.DType) *ir.Value {
	if v.Node.Op != ir.Cast {
		return v
	}
	source := v.Node.Args[0]
	// Only a leaf is rounded late: for anything else that would keep the wide value alive.
	roundsLeaf := v.DType == as && source.DType == tensor.Float32 && source.Root().Node.Op.Is(ir.Leaf)
	if roundsLeaf || isWidening(v.Node) && (as == tensor.Float32 || as == source.DType) {
		return source
	}
	return v
}
