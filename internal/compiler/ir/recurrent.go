package ir

// The ops that carry something from token to token. With a state they continue one document, and return its next state.
const (
	Conv     = routedOpsEnd + iota // x, weight, positions, bias?, state? {Convolving}: out, state?
	ConvGrad                       // x, weight, positions, bias?, dOut {Convolving}: dx?, dWeight?, dBias?
	Scan                           // q, k, v, logDecay, positions, beta?, state?: out, state?
	ScanGrad                       // those, dOut, dState?: dq, dk, dv, dLogDecay, dBeta?, dState?

	recurrentOpsEnd
)

func describeRecurrent() {
	ops[Conv] = opInfo{
		name: "Conv", args: "ffiFF", traits: Cheap, infer: inferConv, sign: labelled("_c c_ _ c _c -> _c _c"),
		grad: convGrad, decompose: decomposeConv, inPlace: map[int]int{4: 1},
	}
	ops[ConvGrad] = opInfo{
		name: "ConvGrad", args: "ffiFf", infer: inferConvGrad, sign: labelled("_c c_ _ c _c -> _c c_ c"),
		decompose: decomposeConvGrad,
	}
	ops[Scan] = opInfo{
		name: "Scan", args: "ffffiFF", infer: inferScan, sign: byScanHeads("_k_ _k_ _h_ _h _ _h h__ -> _h_ h__"),
		grad: scanGrad, inPlace: map[int]int{6: 1}, flops: scanFLOPs(1),
	}
	ops[ScanGrad] = opInfo{
		name: "ScanGrad", args: "ffffiFFfF", infer: inferScanGrad, flops: scanFLOPs(2),
		sign: byScanHeads("_k_ _k_ _h_ _h _ _h h__ _h_ h__ -> _k_ _k_ _h_ _h _h h__"),
	}
}
