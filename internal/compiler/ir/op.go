package ir

// Op names an operation. Each comment gives the arguments (optional ones marked ?),
// the attribute in braces, and the results. Every op computes in float32 and rounds
// once, to its result's type.
//
// An "addend" is added to the op's first gradient or product. Only the compiler sets
// one, so that accumulation happens in place.
type Op uint8

// The ops. Each has an entry in table.go.
const (
	Input    Op = iota // {Port}
	Read               // {*Variable}
	Constant           // {*tensor.Tensor}
	Output             // x {string}: no result
	Write              // x {*Variable}: no result
	Iota               // {Dim}: 0, 1, 2, ... as int32

	// Elementwise ops take operands of one shape, or scalars.
	Cast // x {tensor.DType}
	Neg
	Abs
	Sign
	Sqrt
	Exp
	Log
	Sin
	Cos
	Tanh
	Erf
	Add
	Sub
	Mul
	Div
	Maximum
	Minimum
	Less        // 1 or 0
	Equal       // 1 or 0
	Select      // condition, a, b: a where the condition is not 0
	Hash        // two int32s mixed into one
	Uniform     // a hash as a float32 in [0, 1)
	RoundRandom // x, hash {Mantissa}: x rounded up or down, as the hash says

	Detach    // x: the same value, with no gradient
	Reshape   // x {Shape}
	Transpose // x {[]int}: dimension i of the result is dimension attr[i] of x
	Broadcast // x {Insertion}
	Slice     // x {Selection}
	Overlay   // x, part {Selection}: x, with part in place of what is selected
	Concat    // parts... {int}: joined along that dimension
	Sum       // x {Reduction}
	Max       // x {Reduction}
	MatMul    // a, b {Product}
	Gather    // table, indices {Lookup}: rows of the table
	Scatter   // rows, indices, addend? {Lookup}: a table holding the sums of the rows
	Opaque    // anything {*Callback}

	Quantize   // x {Quantized}: codes, scales
	Dequantize // codes, scales {Quantized}

	// Only the compiler makes these.
	GEMM  // addend?, and then a, b, scales? for each term {Products}
	Fused // anything {*Fusion}

	// These two say something about placement only, and the place pass removes them.
	SumBatches   // x: the sum of its values over the batches that the data axes work on
	Redistribute // x, like? {mesh.Layout}: x in that layout, or as like lies along its axes

	// The place pass adds these.
	Chunk     // x {Exchange}: this rank's span of dimension Split
	Lead      // x {Exchange}: x on the first rank of the axis, zeros on the others
	AllGather // x {Exchange}, with Join
	AllReduce // x, addend? {Exchange}, without Join

	// The overlap pass cuts a collective in two, so that other work can go between.
	Post     // x {Exchange}: the buffer that is being received into
	Await    // buffer, x {Exchange}: the buffer, complete
	AwaitSum // buffer, x, addend? {Exchange}

	// Composites have kernels of their own, and a decomposition into the ops above. Attention's seeds, one for each token
	// and head, decide which weights its dropout drops. Its sinks, also one for each token and head, join the softmax as
	// scores without a value. Its picks list, for each token, the blocks of its document that it sees besides an unfinished one.
	Sigmoid
	SiLU
	GELU
	GELUTanh
	SiLUGrad          // x, dy
	GELUGrad          // x, dy
	GELUTanhGrad      // x, dy
	SumSquares        // x {Reduction}
	Norm              // x, weight, bias? {Normalization}
	NormGrad          // x, weight, dy, addend? {Normalization}: dx?, dWeight?, dBias?
	Rope              // x, cos, sin {Rotation}
	Attention         // q, k, v, positions, sinks?, picks?, seeds? {Attending}: out, logSumExp
	AttentionGrad     // Attention's arguments, out, logSumExp, dOut {Attending}: dq, dk, dv, dSinks?
	PickBlocks        // q, k, positions {Picking}: the picks for an Attention
	LinearSoftmax     // x, weight, labels {Softmax}: the logits' logSumExp, the labels' logits
	LinearSoftmaxGrad // x, weight, labels, logSumExp?, dLogSumExp, dPicked, addend? {Softmax}:
	//                   dx?, dWeight?, and LinearSoftmax's results if logSumExp is absent
	Distil     // x, weight, labels, ids?, teacherX?, teacherWeight? {Distilling}: see the attribute
	DistilGrad // those, three logSumExps?, five gradients, addend? {Distilling}: as LinearSoftmaxGrad, for the student

	// The ops of routed experts. In all of them, an id that is out of range picks nothing.
	TopK   // scores {int: k}: the ids of each row's k largest
	Pick   // x, ids: the elements of each row that its ids name
	Unpick // picked, ids {Dim}: rows of that length, holding the sums of the elements that name each place

	RoutedProduct // addend?, then x, weights, scales? for each term, and ids {Routing}: x times the matrices of its experts
	RoutedOuter   // addend?, then dy, x, nothing for each term, and ids {Routing}: for each expert, the sum of its dyᵀ·x

	// These carry something from token to token.
	Conv     // x, weight, positions, bias? {Convolving}
	ConvGrad // x, weight, positions, bias?, dOut {Convolving}: dx?, dWeight?, dBias?
	Scan     // q, k, v, logDecay, positions, beta?
	ScanGrad // those, dOut: dq, dk, dv, dLogDecay, dBeta?

	// These are for decoding. Pages and slots have one row for all tokens, whose positions then count up by one, or a row for
	// each token, whose sequences then all differ. Package graph defines them.
	PagedAttention  // q, k?, v?, positions, sinks?, picks?, keys, values, pages {Attending}: out, and the caches if k and v go in
	PagedPickBlocks // q, k, positions, keys, pages {Picking}: the picks, and the keys with k put in
	SlottedConv     // x, weight, positions, bias?, states, slots {Convolving}: out, states
	SlottedScan     // q, k, v, logDecay, positions, beta?, states, slots: out, states
	CopyRows        // table, from, to: the table, with its rows at to replaced by those at from
	Sample          // see LogitsArg {int: the longest list}: ids, logProbs, topIDs, topLogProbs

	// Between these ops, each rank along some axes works with values of its own. The place pass removes all but Resize.
	Own      // x {Division}: this rank's share of the rows of x
	Disown   // share {Division}: the ranks' shares one under another, summed over other batches
	Dispatch // x {Division}: the rows of x in every batch along the axes, each padded with zeros
	Combine  // y {Division}: the sum over the ranks of the rows that came from this batch
	Resize   // x {Dim}: the first rows of x, and zeros past its end

	OpCount // is the number of ops
)

// Trait is a set of properties that passes ask about, so that they need not list ops.
type Trait uint16

// The traits.
const (
	Leaf          Trait = 1 << iota // has no arguments and does no work
	Effect                          // must run even if no result is used
	Elementwise                     // can join a fused loop
	View                            // shares the storage of its argument
	Cheap                           // costs about one pass over its result, so it is redone and not saved
	Reducing                        // costs one pass over its operand, and gives much less
	Saved                           // is never redone, even within a block that is recomputed
	Grows                           // gives much more than it takes, so ranks exchange its arguments and not its result
	Sends                           // starts a collective
	moves                           // only rounds or rearranges, so its gradient is as wide as that of its source
	linear                          // is linear in all its arguments together
	linearInEach                    // is linear in each argument alone
	linearInFirst                   // is linear in its first argument
)

// An Addend is an argument that an op adds to one of its results, which may then take the addend's storage.
type Addend struct {
	Arg, Result int
	// AfterRounding says that the op rounds its own term first, as a separate Add would find it.
	AfterRounding bool
	// InPieces says that the op adds its own term a piece at a time, and not as one sum.
	InPieces bool
	// Everywhere says that a back end with a compiler of its own takes it too, since that would not find the sum itself.
	Everywhere bool
}

func (op Op) String() string { return ops[op].name }

// Is reports whether the op has any of the traits.
func (op Op) Is(traits Trait) bool { return ops[op].traits&traits != 0 }

// IsComposite reports whether op has a decomposition.
func (op Op) IsComposite() bool { return ops[op].decompose != nil }

// IsHeavy reports whether a back end runs op with matrix products.
func (op Op) IsHeavy() bool { return ops[op].flops != nil }

// Addend returns op's addend, or nil if it takes none.
func (op Op) Addend() *Addend { return ops[op].addend }

// Overwrites reports whether op may write a result over an argument of the same size. That leaves out elementwise ops,
// for which it depends on the loop that they are in.
func (op Op) Overwrites(result, arg int) bool {
	if addend := op.Addend(); addend != nil && arg == addend.Arg {
		return result == addend.Result
	}
	over, ok := ops[op].inPlace[arg]
	return ok && over == result
}
