package ir

import "github.com/shoal/shoal/tensor"

// opInfo is all that the compiler knows of an op.
type opInfo struct {
	name string
	// Each letter of args is an argument: f float, i int32, a any; a capital is optional.
	// "*" stands for any number of any type.
	args   string
	traits Trait
	// infer is the shape rule. It checks a node, and returns the types of its results.
	infer func(n *Node) []Type
	// sign is the placement rule. Only the ops that the place pass makes, replaces or never sees have none.
	sign func(n *Node) Signature
	// A composite without a grad is differentiated through its decomposition.
	grad      gradientRule
	decompose decomposition
	addend    *Addend
	// inPlace maps an argument to the result that a kernel may write over it.
	inPlace map[int]int
	// flops is set for the ops that a back end runs with matrix products.
	flops func(n *Node, count counter) float64
}

var ops [OpCount]opInfo

//nolint:gochecknoinits // the rules build nodes, which reads ops, and Go allows no such cycle in a variable's initialiser
func init() {
	const pointwise, moving = Elementwise | Cheap, Cheap | moves | linear
	ops = [OpCount]opInfo{
		Input:    {name: "Input", traits: Leaf, infer: inferInput, sign: signWhole},
		Read:     {name: "Read", traits: Leaf, infer: inferRead},
		Constant: {name: "Constant", traits: Leaf, infer: inferConstant, sign: signWhole},
		Output:   {name: "Output", args: "a", traits: Effect, infer: func(*Node) []Type { return nil }},
		Write:    {name: "Write", args: "a", traits: Effect, infer: inferWrite},
		Iota:     {name: "Iota", traits: Cheap, infer: inferIota, sign: signWhole},

		Neg:     elementwise("Neg", "f", Cheap|linear, negGrad),
		Abs:     elementwise("Abs", "f", Cheap, absGrad),
		Sign:    elementwise("Sign", "f", Cheap, zeroGrad),
		Sqrt:    elementwise("Sqrt", "f", Cheap, sqrtGrad),
		Exp:     elementwise("Exp", "f", Cheap, expGrad),
		Log:     elementwise("Log", "f", Cheap, logGrad),
		Sin:     elementwise("Sin", "f", 0, sinGrad),
		Cos:     elementwise("Cos", "f", 0, cosGrad),
		Tanh:    elementwise("Tanh", "f", Cheap, tanhGrad),
		Erf:     elementwise("Erf", "f", Cheap, erfGrad),
		Add:     elementwise("Add", "aa", Cheap|linear, sameGrad),
		Sub:     elementwise("Sub", "aa", Cheap|linear, subGrad),
		Mul:     elementwise("Mul", "ff", Cheap|linearInEach, mulGrad),
		Div:     elementwise("Div", "ff", Cheap|linearInFirst, divGrad),
		Maximum: elementwise("Maximum", "ff", Cheap, extremumGrad),
		Minimum: elementwise("Minimum", "ff", Cheap, extremumGrad),
		Less:    elementwise("Less", "ff", Cheap, zeroGrad),
		Equal:   elementwise("Equal", "ff", Cheap, zeroGrad),
		Hash:    elementwise("Hash", "ii", Cheap, zeroGrad),

		Cast:        primitive("Cast", "a", pointwise|moving, inferCast, signAlike, sameGrad),
		Select:      primitive("Select", "faa", pointwise, inferSelect, signAlike, selectGrad),
		Uniform:     primitive("Uniform", "i", pointwise, inferUniform, signAlike, zeroGrad),
		RoundRandom: primitive("RoundRandom", "fi", pointwise, inferRoundRandom, signAlike, sameGrad),

		Detach:    primitive("Detach", "a", View|moving, inferElementwise, signAlike, zeroGrad),
		Reshape:   primitive("Reshape", "a", View|moving, inferReshape, signReshape, reshapeGrad),
		Transpose: primitive("Transpose", "a", moving, inferTranspose, signTranspose, transposeGrad),
		Broadcast: primitive("Broadcast", "a", Cheap|Grows, inferBroadcast, signBroadcast, broadcastGrad),
		Slice:     primitive("Slice", "a", moving, inferSlice, signSelection, sliceGrad),
		Concat:    primitive("Concat", "*", moving, inferConcat, signConcat, concatGrad),
		Sum:       primitive("Sum", "f", Reducing|linear, inferReduction, signSum, sumGrad),
		Max:       primitive("Max", "f", Reducing, inferReduction, signMax, maxGrad),
		MatMul:    primitive("MatMul", "ff", linearInEach, inferMatMul, signMatMul, matMulGrad),
		Gather:    primitive("Gather", "ai", 0, inferGather, signGather, gatherGrad),
		Opaque:    {name: "Opaque", args: "*", traits: Effect, infer: inferOpaque, sign: signWhole, grad: opaqueGrad},
		Overlay: {
			name: "Overlay", args: "aa", traits: Saved | moves | linear, infer: inferOverlay, sign: signSelection,
			grad: each(overlayGrad), inPlace: map[int]int{0: 0},
		},
		Scatter: {
			name: "Scatter", args: "fiF", infer: inferScatter, sign: signScatter, grad: each(scatterGrad),
			addend: &Addend{Arg: 2, Everywhere: true},
		},

		Quantize:   {name: "Quantize", args: "f", traits: Reducing, infer: inferQuantize, sign: signQuantized},
		Dequantize: {name: "Dequantize", args: "af", traits: Cheap | Grows, infer: inferDequantize, sign: signQuantized},
		GEMM:       {name: "GEMM", args: "*", infer: inferGEMM, addend: &Addend{Arg: 0}, flops: gemmFLOPs},
		Fused:      {name: "Fused", args: "*", infer: inferFused},

		SumBatches:   primitive("SumBatches", "f", linear, inferSumBatches, signAlike, sameGrad),
		Redistribute: {name: "Redistribute", args: "aA", traits: moves, infer: inferRedistribute, grad: redistributeGrad},
		Chunk:        {name: "Chunk", args: "a", traits: Cheap, infer: inferExchange},
		Lead:         {name: "Lead", args: "f", traits: Cheap, infer: inferExchange},
		AllGather:    {name: "AllGather", args: "a", traits: Cheap | Sends, infer: inferExchange},
		AllReduce:    {name: "AllReduce", args: "fF", traits: Cheap | Sends, infer: inferExchange, addend: &Addend{Arg: 1}},
		Post:         {name: "Post", args: "a", traits: Sends, infer: inferPost},
		Await:        {name: "Await", args: "aa", traits: View, infer: inferExchange},
		AwaitSum:     {name: "AwaitSum", args: "ffF", infer: inferExchange, addend: &Addend{Arg: 2}},

		Sigmoid:      activation("Sigmoid", sigmoid, sigmoidGrad),
		SiLU:         activation("SiLU", silu, gradIs(SiLUGrad)),
		GELU:         activation("GELU", gelu, gradIs(GELUGrad)),
		GELUTanh:     activation("GELUTanh", geluTanh, gradIs(GELUTanhGrad)),
		SiLUGrad:     activationGrad("SiLUGrad", SiLU),
		GELUGrad:     activationGrad("GELUGrad", GELU),
		GELUTanhGrad: activationGrad("GELUTanhGrad", GELUTanh),
		SumSquares: {
			name: "SumSquares", args: "f", traits: Reducing, infer: inferReduction, sign: signSum, decompose: decomposeSumSquares,
		},
		Norm: {
			name: "Norm", args: "ffF", traits: Cheap, infer: inferNorm, sign: labelled("*_ _ _ -> *_"),
			grad: normGrad, decompose: decomposeNorm, inPlace: map[int]int{0: 0},
		},
		NormGrad: {
			name: "NormGrad", args: "fffF", infer: inferNormGrad, sign: labelled("*_ _ *_ *_ -> *_ _ _"),
			decompose: decomposeNormGrad, addend: &Addend{Arg: 3, AfterRounding: true}, inPlace: map[int]int{2: 0},
		},
		Rope: {
			name: "Rope", args: "fff", traits: Cheap, infer: inferRope, sign: labelled("th_ t_ t_ -> th_"),
			grad: ropeGrad, decompose: decomposeRope, inPlace: map[int]int{0: 0},
		},
		Attention: {
			name: "Attention", args: "fffiFII", infer: inferAttention, sign: signAttention("_h_ _h_ _h_ _ _h __ _h -> _h_ _h"),
			grad: attentionGrad, decompose: decomposeAttention, flops: pairingFLOPs(1, 1),
		},
		AttentionGrad: {
			name: "AttentionGrad", args: "fffiFIIfff", infer: inferAttentionGrad,
			sign:      signAttention("_h_ _h_ _h_ _ _h __ _h _h_ _h _h_ -> _h_ _h_ _h_ _h"),
			decompose: decomposeAttentionGrad, flops: pairingFLOPs(3, 2),
		},
		PickBlocks: {
			name: "PickBlocks", args: "ffi", infer: inferPickBlocks, sign: signWhole, grad: pickBlocksGrad,
			decompose: decomposePickBlocks, flops: pickBlocksFLOPs,
		},
		LinearSoftmax: {
			name: "LinearSoftmax", args: "ffi", infer: inferLinearSoftmax, sign: labelled("r_ v_ r -> r r"),
			grad: linearSoftmaxGrad, decompose: decomposeLinearSoftmax, flops: softmaxFLOPs,
		},
		LinearSoftmaxGrad: {
			name: "LinearSoftmaxGrad", args: "ffiFffF", traits: Saved, infer: inferLinearSoftmaxGrad,
			sign: labelled("r_ v_ r r r r v_ -> r_ v_ r r"), decompose: decomposeLinearSoftmaxGrad, flops: softmaxFLOPs,
			addend: &Addend{Arg: 6, Result: 1, InPieces: true, Everywhere: true},
		},
		Distil: {
			name: "Distil", args: "ffiIFF", infer: inferDistil, sign: labelled("r_ v_ r r_ r_ v_ -> r r r r_ r r"),
			grad: distilGrad, decompose: decomposeDistil, flops: distilFLOPs,
		},
		DistilGrad: {
			name: "DistilGrad", args: "ffiIFFFFFfffFFF", traits: Saved, infer: inferDistilGrad,
			sign:      labelled("r_ v_ r r_ r_ v_ r r r r r r r_ r v_ -> r_ v_ r r r r_ r r"),
			decompose: decomposeDistilGrad, flops: distilFLOPs,
			addend: &Addend{Arg: DistilAddend, Result: 1, InPieces: true, Everywhere: true},
		},

		// A choice is saved, since a GPU may round recomputed scores otherwise, and the backward pass would then take other experts.
		TopK:   primitive("TopK", "f", Saved, inferTopK, labelled("r_ -> r_"), zeroGrad),
		Pick:   primitive("Pick", "ai", Cheap, inferPick, labelled("r_ r_ -> r_"), pickGrad),
		Unpick: primitive("Unpick", "fi", 0, inferUnpick, labelled("r_ r_ -> r_"), unpickGrad),
		RoutedProduct: {
			name: "RoutedProduct", args: "*", infer: inferRoutedProduct, sign: signRoutedProduct, grad: each(routedProductGrad),
			decompose: decomposeRoutedProduct, flops: routedFLOPs, addend: &Addend{Arg: 0, InPieces: true},
		},
		RoutedOuter: {
			name: "RoutedOuter", args: "*", infer: inferRoutedOuter, sign: signRoutedOuter, grad: each(routedOuterGrad),
			decompose: decomposeRoutedOuter, flops: routedFLOPs, addend: &Addend{Arg: 0, InPieces: true, Everywhere: true},
		},

		Conv: {
			name: "Conv", args: "ffiF", traits: Cheap, infer: inferConv, sign: labelled("_c c_ _ c -> _c"),
			grad: convGrad, decompose: decomposeConv,
		},
		ConvGrad: {
			name: "ConvGrad", args: "ffiFf", infer: inferConvGrad, sign: labelled("_c c_ _ c _c -> _c c_ c"),
			decompose: decomposeConvGrad,
		},
		Scan: {
			name: "Scan", args: "ffffiF", infer: inferScan, sign: byScanHeads("_k_ _k_ _h_ _h _ _h -> _h_"),
			grad: scanGrad, flops: scanFLOPs(1),
		},
		ScanGrad: {
			name: "ScanGrad", args: "ffffiFf", infer: inferScanGrad, flops: scanFLOPs(2),
			sign: byScanHeads("_k_ _k_ _h_ _h _ _h _h_ -> _k_ _k_ _h_ _h _h"),
		},

		PagedAttention: {
			name: "PagedAttention", args: "fFFiFIffi", infer: inferPagedAttention,
			sign:      signAttention("_h_ _h_ _h_ _ _h __ _h__ _h__ __ -> _h_ _h__ _h__"),
			decompose: decomposePagedAttention, flops: pagedAttentionFLOPs, inPlace: map[int]int{KeysArg: 1, ValuesArg: 2},
		},
		PagedPickBlocks: {
			name: "PagedPickBlocks", args: "ffifi", infer: inferPagedPickBlocks, sign: signWhole, grad: pickBlocksGrad,
			decompose: decomposePagedPickBlocks, flops: pagedPickBlocksFLOPs, inPlace: map[int]int{3: 1},
		},
		SlottedConv: {
			name: "SlottedConv", args: "ffiFfi", infer: inferSlottedConv, sign: labelled("_c c_ _ c __c _ -> _c __c"),
			decompose: decomposeSlottedConv, inPlace: map[int]int{4: 1},
		},
		SlottedScan: {
			name: "SlottedScan", args: "ffffiFfi", infer: inferSlottedScan,
			sign: byScanHeads("_k_ _k_ _h_ _h _ _h _h__ _ -> _h_ _h__"), inPlace: map[int]int{6: 1}, flops: scanFLOPs(1),
		},
		CopyRows: {
			name: "CopyRows", args: "fii", infer: inferCopyRows, sign: signCopyRows, decompose: decomposeCopyRows,
			inPlace: map[int]int{0: 0},
		},
		Sample: {name: "Sample", args: "ffiffiifffi", infer: inferSample, sign: labelled("r_ r r r r r r_ r_ r_ r r -> r r r_ r_")},

		Own:      {name: "Own", args: "a", traits: moves, infer: inferOwn, grad: dualIs(Disown)},
		Disown:   {name: "Disown", args: "f", infer: inferDisown, grad: dualIs(Own)},
		Dispatch: {name: "Dispatch", args: "a", infer: inferDispatch, grad: dualIs(Combine)},
		Combine:  {name: "Combine", args: "f", infer: inferCombine, grad: dualIs(Dispatch)},
		Resize:   {name: "Resize", args: "a", traits: Cheap, infer: inferResize, sign: signResize},
	}
}

// primitive describes an op that has only the three rules which most need.
func primitive(
	name, args string, traits Trait, infer func(*Node) []Type, sign func(*Node) Signature, grad argumentRule,
) opInfo {
	return opInfo{name: name, args: args, traits: traits, infer: infer, sign: sign, grad: each(grad)}
}

// elementwise describes an op whose result has the shape and the type of its operands.
func elementwise(name, args string, traits Trait, grad argumentRule) opInfo {
	return primitive(name, args, Elementwise|traits, inferElementwise, signAlike, grad)
}

// activation describes an elementwise composite of one float, which f writes in primitives.
func activation(name string, f func(b *Builder, x *Value) *Value, grad argumentRule) opInfo {
	info := elementwise(name, "f", Cheap, grad)
	info.decompose = func(b *Builder, _ any, args []*Value) []*Value { return []*Value{f(b, b.float32(args[0]))} }
	return info
}

// activationGrad describes the composite that takes x and dy, and gives an activation's dx.
func activationGrad(name string, forward Op) opInfo {
	info := opInfo{name: name, args: "ff", traits: Elementwise | Cheap, infer: inferElementwise, sign: signAlike}
	info.decompose = func(b *Builder, _ any, args []*Value) []*Value {
		return b.differentiateComposite(forward, nil, args[:1], args[1:], []tensor.DType{tensor.Float32})
	}
	return info
}
