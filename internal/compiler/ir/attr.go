package ir

import "github.com/shoal/shoal/tensor"

// Port is a named input.
type Port struct {
	Name  string
	Type  Type
	Batch bool // the ranks along a data axis each supply their own
}

// Insertion repeats a value along new dimensions, which go before dimension At.
type Insertion struct {
	At   int
	Dims Shape
}

// Span is the indices [Start, End).
type Span struct {
	Start, End int
}

// Selection picks spans of a dimension, which ascend and do not overlap, and stacks them.
type Selection struct {
	Dim    int
	Spans  []Span
	Window *Window
}

// Between selects one span.
func Between(dim, start, end int) Selection { return Selection{Dim: dim, Spans: []Span{{start, end}}} }

// Len returns the number of indices selected.
func (s Selection) Len() (count int) {
	for _, span := range s.Spans {
		count += span.End - span.Start
	}
	return count
}

// Window says that an op has only this rank's part of a dimension that its indices refer to.
// What lies elsewhere reads as zeros, and is not written.
type Window struct {
	Whole Dim
	Axes  []int // of the mesh, in the order in which they split the dimension
}

// Reduction removes dimensions [From, To).
type Reduction struct {
	From, To int
	Out      tensor.DType
}

// Product multiplies the matrices in the last two dimensions of its operands, which it
// reads as the type As, whatever they are stored as.
type Product struct {
	TransposeA, TransposeB bool
	As, Out                tensor.DType
}

// Products is a sum of matrix products, as a back end runs it.
type Products struct {
	Result Type
	Terms  []Term
}

// Term is one product of a GEMM, whose operands are read as the types A and B.
type Term struct {
	TransposeA, TransposeB bool
	A, B                   tensor.DType
	Format                 tensor.Quantization // of the second operand, if it has scales
}

// Term returns the arguments of a GEMM's term.
func (n *Node) Term(i int) (a, b, scales *Value) { return n.Args[3*i+1], n.Args[3*i+2], n.Args[3*i+3] }

// Depth returns the dimension that a GEMM's term sums over.
func (n *Node) Depth(term int) Dim {
	a, _, _ := n.Term(term)
	_, depth := matrix(a.Shape, n.Attr.(Products).Terms[term].TransposeA)
	return depth
}

// Quantized describes a matrix that is stored as codes and scales.
type Quantized struct {
	Format  tensor.Quantization
	Columns int
}

// Mantissa is a number of bits to keep.
type Mantissa int

// Lookup indexes the first dimension of a table.
type Lookup struct {
	Rows   Dim
	Out    tensor.DType
	Window *Window
}

// Normalization is RMSNorm over the last dimension, or LayerNorm with Center.
type Normalization struct {
	Epsilon float32
	Center  bool
	Grads   [3]tensor.DType // NormGrad's result types, 0 where one is not wanted
}

// Attending is causal attention within documents.
type Attending struct {
	Scale, Dropout float32
	Window         int     // the most keys that a query sees, or 0 for all
	SoftCap        float32 // see Softmax
	Chunk          int     // unless 0, a document is cut into chunks of this length, which do not see each other
	BlockSize      int     // the number of tokens in each of the blocks that queries pick, if they do
	Branches       bool    // positions may jump, which starts a branch; see graph.AttentionOptions
}

// Rotation says which elements of a head are turned: as many pairs as there are angles, from Offset on. A pair's elements
// are Adjacent, or else one in each half of that span.
type Rotation struct {
	Offset            int
	Adjacent, Inverse bool
}

// Softmax describes the logits x·weightᵀ, whose operands are read as the type As.
type Softmax struct {
	// SoftCap, unless 0, replaces each logit l with SoftCap × tanh(l / SoftCap).
	SoftCap float32
	As      tensor.DType
	Grads   [2]tensor.DType // LinearSoftmaxGrad's result types, 0 where one is not wanted
	Window  *Window
	// SomeClasses says that the weight has only some, so that a label may be none of them.
	SomeClasses bool
}

// Whole stands for no dimension in an Exchange.
const Whole = -1

// Exchange is a collective along one mesh axis. Each rank sends each of the others its
// value, or that rank's span of dimension Split. It joins what it gets along dimension
// Join, or else sums it in the order of the ranks.
type Exchange struct {
	Axis, Count int
	Split, Join int
	Shape       Shape // of the result
	// Implicit marks a gather that no layout asked for, which is usually a waste.
	Implicit bool
	// Keep says to save the result for the backward pass, and not to gather it again.
	Keep bool
}

// Name returns what such a collective is usually called.
func (e Exchange) Name() string {
	switch {
	case e.Join != Whole && e.Split != Whole:
		return "all-to-all"
	case e.Join != Whole:
		return "all-gather"
	case e.Split != Whole:
		return "reduce-scatter"
	}
	return "all-reduce"
}

// Callback is a Go function that the compiler does not look into.
type Callback struct {
	Name    string
	Results []Type
	Run     func(args, results []*tensor.Tensor) error
	// Grad is optional. It fills dArgs, in which an entry is nil if it is not wanted.
	Grad func(args, results, dResults, dArgs []*tensor.Tensor) error
}

// Fusion is a loop over the elements of one shape, in which only the results of the
// Fused node reach memory. Nodes holds elementwise ops and broadcasts, perhaps after
// one GEMM whose epilogue they are. They take the Fused node's arguments directly.
type Fusion struct {
	Nodes []*Node
	Shape Shape
	Split int // the loop sees Shape[:Split] as rows and Shape[Split:] as columns
}
