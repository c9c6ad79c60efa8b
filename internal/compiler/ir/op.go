package ir

// Op names an operation. Each comment gives the arguments (optional ones marked ?),
// the attribute in braces, and the results. Every op computes in float32 and rounds
// once, to its result's type.
//
// An "addend" is added to the op's first gradient or product. Only the compiler sets
// one, so that accumulation happens in place.
type Op uint8

// The closed table of ops.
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

	// Composites have kernels of their own, and a decomposition into the ops above.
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
	Rope              // x, cos, sin {bool: inverse}
	Attention         // q, k, v, positions, keys? {Attending}: out, logSumExp
	AttentionGrad     // q, k, v, positions, keys?, out, logSumExp, dOut {Attending}: dq, dk, dv
	CachedAttention   // q, k, v, positions, keys, values {Attending}: out, and the caches with k and v put in
	LinearSoftmax     // x, weight, labels {Softmax}: the logits' logSumExp, the labels' logits
	LinearSoftmaxGrad // x, weight, labels, logSumExp?, dLogSumExp, dPicked, addend? {Softmax}:
	//                   dx?, dWeight?, and LinearSoftmax's results if logSumExp is absent

	// OpCount is the number of ops.
	OpCount
)

// Trait is a set of properties that passes ask about, so that they need not list ops.
type Trait uint8

// The traits.
const (
	Leaf        Trait = 1 << iota // has no arguments and does no work
	Effect                        // must run even if no result is used
	Elementwise                   // can join a fused loop
	View                          // shares the storage of its argument
	Cheap                         // costs about one pass over its result, so it is redone and not saved
	Reducing                      // costs one pass over its operand, and gives much less
)

const pointwise = Elementwise | Cheap

type opInfo struct {
	name   string
	traits Trait
	// Each letter of args is an argument: f float, i int32, a any; a capital is optional.
	// "*" stands for any number of any type.
	args  string
	infer func(n *Node) []Type
}

var ops = [OpCount]opInfo{
	Input:    {"Input", Leaf, "", inferInput},
	Read:     {"Read", Leaf, "", inferRead},
	Constant: {"Constant", Leaf, "", inferConstant},
	Output:   {"Output", Effect, "a", func(*Node) []Type { return nil }},
	Write:    {"Write", Effect, "a", inferWrite},
	Iota:     {"Iota", Cheap, "", inferIota},

	Cast:        {"Cast", pointwise, "a", inferCast},
	Neg:         {"Neg", pointwise, "f", inferElementwise},
	Abs:         {"Abs", pointwise, "f", inferElementwise},
	Sign:        {"Sign", pointwise, "f", inferElementwise},
	Sqrt:        {"Sqrt", pointwise, "f", inferElementwise},
	Exp:         {"Exp", pointwise, "f", inferElementwise},
	Log:         {"Log", pointwise, "f", inferElementwise},
	Sin:         {"Sin", Elementwise, "f", inferElementwise},
	Cos:         {"Cos", Elementwise, "f", inferElementwise},
	Tanh:        {"Tanh", pointwise, "f", inferElementwise},
	Erf:         {"Erf", pointwise, "f", inferElementwise},
	Add:         {"Add", pointwise, "aa", inferElementwise},
	Sub:         {"Sub", pointwise, "aa", inferElementwise},
	Mul:         {"Mul", pointwise, "ff", inferElementwise},
	Div:         {"Div", pointwise, "ff", inferElementwise},
	Maximum:     {"Maximum", pointwise, "ff", inferElementwise},
	Minimum:     {"Minimum", pointwise, "ff", inferElementwise},
	Less:        {"Less", pointwise, "ff", inferElementwise},
	Equal:       {"Equal", pointwise, "ff", inferElementwise},
	Select:      {"Select", pointwise, "faa", inferSelect},
	Hash:        {"Hash", pointwise, "ii", inferElementwise},
	Uniform:     {"Uniform", pointwise, "i", inferUniform},
	RoundRandom: {"RoundRandom", pointwise, "fi", inferRoundRandom},

	Detach:    {"Detach", View | Cheap, "a", inferElementwise},
	Reshape:   {"Reshape", View | Cheap, "a", inferReshape},
	Transpose: {"Transpose", Cheap, "a", inferTranspose},
	Broadcast: {"Broadcast", Cheap, "a", inferBroadcast},
	Slice:     {"Slice", Cheap, "a", inferSlice},
	Overlay:   {"Overlay", 0, "aa", inferOverlay},
	Concat:    {"Concat", Cheap, "*", inferConcat},
	Sum:       {"Sum", Reducing, "f", inferReduction},
	Max:       {"Max", Reducing, "f", inferReduction},
	MatMul:    {"MatMul", 0, "ff", inferMatMul},
	Gather:    {"Gather", 0, "ai", inferGather},
	Scatter:   {"Scatter", 0, "fiF", inferScatter},
	Opaque:    {"Opaque", Effect, "*", inferOpaque},

	Quantize:   {"Quantize", Reducing, "f", inferQuantize},
	Dequantize: {"Dequantize", Cheap, "af", inferDequantize},
	GEMM:       {"GEMM", 0, "*", inferGEMM},
	Fused:      {"Fused", 0, "*", inferFused},

	SumBatches:   {"SumBatches", 0, "f", inferSumBatches},
	Redistribute: {"Redistribute", 0, "aA", inferRedistribute},
	Chunk:        {"Chunk", Cheap, "a", inferExchange},
	Lead:         {"Lead", Cheap, "f", inferExchange},
	AllGather:    {"AllGather", Cheap, "a", inferExchange},
	AllReduce:    {"AllReduce", Cheap, "fF", inferExchange},
	Post:         {"Post", 0, "a", inferPost},
	Await:        {"Await", View, "aa", inferExchange},
	AwaitSum:     {"AwaitSum", 0, "ffF", inferExchange},

	Sigmoid:           {"Sigmoid", pointwise, "f", inferElementwise},
	SiLU:              {"SiLU", pointwise, "f", inferElementwise},
	GELU:              {"GELU", pointwise, "f", inferElementwise},
	GELUTanh:          {"GELUTanh", pointwise, "f", inferElementwise},
	SiLUGrad:          {"SiLUGrad", pointwise, "ff", inferElementwise},
	GELUGrad:          {"GELUGrad", pointwise, "ff", inferElementwise},
	GELUTanhGrad:      {"GELUTanhGrad", pointwise, "ff", inferElementwise},
	SumSquares:        {"SumSquares", Reducing, "f", inferReduction},
	Norm:              {"Norm", Cheap, "ffF", inferNorm},
	NormGrad:          {"NormGrad", 0, "fffF", inferNormGrad},
	Rope:              {"Rope", Cheap, "fff", inferRope},
	Attention:         {"Attention", 0, "fffiI", inferAttention},
	AttentionGrad:     {"AttentionGrad", 0, "fffiIfff", inferAttentionGrad},
	CachedAttention:   {"CachedAttention", 0, "fffiff", inferCachedAttention},
	LinearSoftmax:     {"LinearSoftmax", 0, "ffi", inferLinearSoftmax},
	LinearSoftmaxGrad: {"LinearSoftmaxGrad", 0, "ffiFffF", inferLinearSoftmaxGrad},
}

func (op Op) String() string { return ops[op].name }

// Is reports whether the op has any of the traits.
func (op Op) Is(traits Trait) bool { return ops[op].traits&traits != 0 }

// Addend returns which argument of op is an addend, and the result that it is added to.
func (op Op) Addend() (arg, result int, ok bool) {
	switch op {
	case AllReduce:
		return 1, 0, true
	case GEMM:
		return 0, 0, true
	case Scatter, AwaitSum:
		return 2, 0, true
	case NormGrad:
		return 3, 0, true
	case LinearSoftmaxGrad:
		return 6, 1, true
	}
	return 0, 0, false
}
