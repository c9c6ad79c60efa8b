package kernel

import "github.com/shoal/shoal/tensor"

// atLevel chooses among the versions of a routine.
func atLevel[F any](level Level, plain, avx2, avx512 F) F {
	return [...]F{Plain: plain, AVX2: avx2, AVX512: avx512}[level]
}

func newVectorRoutines(level Level) vectorRoutines {
	r := plainVector()
	use := func(f *vectorFunc, avx2, avx512 vectorFunc) { *f = atLevel(level, *f, avx2, avx512) }
	// Log, Sin and Cos stay plain: they only ever see short vectors.
	use(&r.vectorOps[OpNeg], negAVX2, negAVX512)
	use(&r.vectorOps[OpAbs], absAVX2, absAVX512)
	use(&r.vectorOps[OpSign], signAVX2, signAVX512)
	use(&r.vectorOps[OpSqrt], sqrtAVX2, sqrtAVX512)
	use(&r.vectorOps[OpExp], expAVX2, expAVX512)
	use(&r.vectorOps[OpTanh], tanhAVX2, tanhAVX512)
	use(&r.vectorOps[OpErf], erfAVX2, erfAVX512)
	use(&r.vectorOps[OpSigmoid], sigmoidAVX2, sigmoidAVX512)
	use(&r.vectorOps[OpSilu], siluAVX2, siluAVX512)
	use(&r.vectorOps[OpGelu], geluAVX2, geluAVX512)
	use(&r.vectorOps[OpGeluTanh], geluTanhAVX2, geluTanhAVX512)
	use(&r.vectorOps[OpRoundBFloat16], roundBF16AVX2, roundBF16AVX512)
	use(&r.vectorOps[OpRoundFloat16], roundF16AVX2, roundF16AVX512)
	use(&r.vectorOps[OpIntToFloat], intToFloatAVX2, intToFloatAVX512)
	use(&r.vectorOps[OpUniform], uniformAVX2, uniformAVX512)
	use(&r.vectorOps[OpSiluGrad], siluGradAVX2, siluGradAVX512)
	use(&r.vectorOps[OpGeluGrad], geluGradAVX2, geluGradAVX512)
	use(&r.vectorOps[OpGeluTanhGrad], geluTanhGradAVX2, geluTanhGradAVX512)
	use(&r.vectorOps[OpAdd], addAVX2, addAVX512)
	use(&r.vectorOps[OpSub], subAVX2, subAVX512)
	use(&r.vectorOps[OpMul], mulAVX2, mulAVX512)
	use(&r.vectorOps[OpDiv], divAVX2, divAVX512)
	use(&r.vectorOps[OpMaximum], maximumAVX2, maximumAVX512)
	use(&r.vectorOps[OpMinimum], minimumAVX2, minimumAVX512)
	use(&r.vectorOps[OpLess], lessAVX2, lessAVX512)
	use(&r.vectorOps[OpEqual], equalAVX2, equalAVX512)
	use(&r.vectorOps[OpIntAdd], intAddAVX2, intAddAVX512)
	use(&r.vectorOps[OpIntSub], intSubAVX2, intSubAVX512)
	use(&r.vectorOps[OpHash], hashAVX2, hashAVX512)
	use(&r.vectorOps[OpRoundRandom], roundRandomAVX2, roundRandomAVX512)
	use(&r.vectorOps[OpSelect], selectAVX2, selectAVX512)
	use(&r.vectorOps[opMulAdd], mulAddAVX2, mulAddAVX512)
	use(&r.vectorOps[opMulSub], mulSubAVX2, mulSubAVX512)
	use(&r.vectorOps[opMulSubFrom], mulSubFromAVX2, mulSubFromAVX512)
	use(&r.splat, splatAVX2, splatAVX512)
	use(&r.toLanes[tensor.Float32], moveAVX2, moveAVX512)
	use(&r.toLanes[tensor.Int32], moveAVX2, moveAVX512)
	use(&r.toLanes[tensor.BFloat16], toLanesBF16AVX2, toLanesBF16AVX512)
	use(&r.toLanes[tensor.Float16], toLanesF16AVX2, toLanesF16AVX512)
	use(&r.fromLanes[tensor.Float32], moveAVX2, moveAVX512)
	use(&r.fromLanes[tensor.Int32], moveAVX2, moveAVX512)
	use(&r.fromLanes[tensor.BFloat16], fromLanesBF16AVX2, fromLanesBF16AVX512)
	use(&r.fromLanes[tensor.Float16], fromLanesF16AVX2, fromLanesF16AVX512)
	r.moments[tensor.Float32] = atLevel(level, r.moments[tensor.Float32], momentsF32AVX2, momentsF32AVX512)
	r.moments[tensor.BFloat16] = atLevel(level, r.moments[tensor.BFloat16], momentsBF16AVX2, momentsBF16AVX512)
	r.moments[tensor.Float16] = atLevel(level, r.moments[tensor.Float16], momentsF16AVX2, momentsF16AVX512)
	return r
}

func newNormRoutines(level Level) normRoutines {
	return atLevel(level, plainNorm(),
		normRoutines{normalizeAVX2, normSumsAVX2, normInputGradAVX2},
		normRoutines{normalizeAVX512, normSumsAVX512, normInputGradAVX512},
	)
}

func newRopeRoutines(level Level) ropeRoutines {
	return atLevel(level, plainRope(),
		ropeRoutines{rotateHeadsAVX2},
		ropeRoutines{rotateHeadsAVX512},
	)
}

func newLossRoutines(level Level) lossRoutines {
	return atLevel(level, plainLoss(),
		lossRoutines{largestLogitAVX2, expLogitsAVX2, scaleLogitsAVX2},
		lossRoutines{largestLogitAVX512, expLogitsAVX512, scaleLogitsAVX512},
	)
}
