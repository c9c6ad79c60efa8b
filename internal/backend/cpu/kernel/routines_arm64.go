package kernel

import (
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// Each table starts from the plain routines, so one that is not named here runs as plain Go.

func newGemmRoutines(level Level) gemmRoutines {
	r := plainGemmRoutines()
	if level != NEON {
		return r
	}
	r.geometry, r.multiply = level.geometry(), multiplyNEON
	r.spin, r.spinChains = peakNEON, 24
	return r
}

func newPackRoutines(level Level) packRoutines {
	r := plainPackRoutines()
	if level != NEON {
		return r
	}
	r.lanes, r.nf4Levels = 4, quant.NF4Levels()
	r.straight = [...]packFunc{packF32NEON, packBF16NEON, packF16NEON, packRoundedBF16NEON, packRoundedF16NEON}
	r.transposed = [...]packFunc{
		packTransposedF32NEON, packTransposedBF16NEON, packTransposedF16NEON,
		packTransposedRoundedBF16NEON, packTransposedRoundedF16NEON,
	}
	r.unpack = [...]unpackFunc{unpackF32NEON, unpackBF16NEON, unpackF16NEON}
	r.expanding[tensor.NF4] = expandRoutines{
		straight:   byRounding(expandNF4ToF32NEON, expandNF4ToBF16NEON, expandNF4ToF16NEON),
		transposed: byRounding(expandTransposedNF4ToF32NEON, expandTransposedNF4ToBF16NEON, expandTransposedNF4ToF16NEON),
	}
	r.expanding[tensor.Int8] = expandRoutines{
		straight:   byRounding(expandInt8ToF32NEON, expandInt8ToBF16NEON, expandInt8ToF16NEON),
		transposed: byRounding(expandTransposedInt8ToF32NEON, expandTransposedInt8ToBF16NEON, expandTransposedInt8ToF16NEON),
	}
	return r
}

func newAttentionRoutines(level Level) attentionRoutines {
	r := plainAttentionRoutines()
	if level != NEON {
		return r
	}
	r.scaleColumns = scaleColumnsNEON
	r.dotColumns = dotColumnsNEON
	r.softmaxStep = softmaxStepNEON
	r.softmaxGrad = softmaxGradNEON
	r.dropScores = dropScoresNEON
	return r
}

func newVectorRoutines(level Level) vectorRoutines {
	r := plainVector()
	if level != NEON {
		return r
	}
	r.vectorOps[OpNeg] = negNEON
	r.vectorOps[OpAbs] = absNEON
	r.vectorOps[OpSign] = signNEON
	r.vectorOps[OpSqrt] = sqrtNEON
	r.vectorOps[OpExp] = expNEON
	r.vectorOps[OpTanh] = tanhNEON
	r.vectorOps[OpErf] = erfNEON
	r.vectorOps[OpSigmoid] = sigmoidNEON
	r.vectorOps[OpSilu] = siluNEON
	r.vectorOps[OpGelu] = geluNEON
	r.vectorOps[OpGeluTanh] = geluTanhNEON
	r.vectorOps[OpRoundBFloat16] = roundBF16NEON
	r.vectorOps[OpRoundFloat16] = roundF16NEON
	r.vectorOps[OpIntToFloat] = intToFloatNEON
	r.vectorOps[OpUniform] = uniformNEON
	r.vectorOps[OpSiluGrad] = siluGradNEON
	r.vectorOps[OpGeluGrad] = geluGradNEON
	r.vectorOps[OpGeluTanhGrad] = geluTanhGradNEON
	r.vectorOps[OpAdd] = addNEON
	r.vectorOps[OpSub] = subNEON
	r.vectorOps[OpMul] = mulNEON
	r.vectorOps[OpDiv] = divNEON
	r.vectorOps[OpMaximum] = maximumNEON
	r.vectorOps[OpMinimum] = minimumNEON
	r.vectorOps[OpLess] = lessNEON
	r.vectorOps[OpEqual] = equalNEON
	r.vectorOps[OpIntAdd] = intAddNEON
	r.vectorOps[OpIntSub] = intSubNEON
	r.vectorOps[OpHash] = hashNEON
	r.vectorOps[OpRoundRandom] = roundRandomNEON
	r.vectorOps[OpSelect] = selectNEON
	r.vectorOps[opMulAdd] = mulAddNEON
	r.vectorOps[opMulSub] = mulSubNEON
	r.vectorOps[opMulSubFrom] = mulSubFromNEON
	r.splat = splatNEON
	r.toLanes[tensor.Float32] = moveNEON
	r.toLanes[tensor.Int32] = moveNEON
	r.toLanes[tensor.BFloat16] = toLanesBF16NEON
	r.toLanes[tensor.Float16] = toLanesF16NEON
	r.fromLanes[tensor.Float32] = moveNEON
	r.fromLanes[tensor.Int32] = moveNEON
	r.fromLanes[tensor.BFloat16] = fromLanesBF16NEON
	r.fromLanes[tensor.Float16] = fromLanesF16NEON
	r.moments[tensor.Float32] = momentsF32NEON
	r.moments[tensor.BFloat16] = momentsBF16NEON
	r.moments[tensor.Float16] = momentsF16NEON
	return r
}

func newNormRoutines(level Level) normRoutines {
	r := plainNorm()
	if level != NEON {
		return r
	}
	r.normalize = normalizeNEON
	r.normSums = normSumsNEON
	r.normInputGrad = normInputGradNEON
	return r
}

func newRopeRoutines(level Level) ropeRoutines {
	r := plainRope()
	if level != NEON {
		return r
	}
	r.rotateHeads = rotateHeadsNEON
	return r
}

func newLossRoutines(level Level) lossRoutines {
	r := plainLoss()
	if level != NEON {
		return r
	}
	r.largestLogit = largestLogitNEON
	r.expLogits = expLogitsNEON
	r.scaleLogits = scaleLogitsNEON
	return r
}

func newQuantizeRoutines(level Level) quantizeRoutines {
	r := quantizeRoutines{}
	if level != NEON {
		return r
	}
	r.encodeBlocks[tensor.E4M3], r.decodeBlocks[tensor.E4M3] = encodeE4M3NEON, decodeE4M3NEON
	r.encodeBlocks[tensor.UE5M3], r.decodeBlocks[tensor.UE5M3] = encodeUE5M3NEON, decodeUE5M3NEON
	return r
}

func newRowRoutines(level Level) (r rowRoutines) {
	if level != NEON {
		return r
	}
	r.dot = [...]rowFunc{dotRowsF32NEON, dotRowsBF16NEON, dotRowsF16NEON}
	r.combine = [...]rowFunc{combineRowsF32NEON, combineRowsBF16NEON, combineRowsF16NEON}
	return r
}
