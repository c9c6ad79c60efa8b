package kernel

import "github.com/shoal/shoal/tensor"

// useAssembly replaces the plain routines with NEON's. One that is not named here stays plain.
func (s *Set) useAssembly() {
	s.gemm.multiply = multiplyNEON
	s.gemm.spin, s.gemm.spinChains = peakNEON, 24
	s.attend = attentionRoutines{scaleColumnsNEON, dotColumnsNEON, softmaxStepNEON, softmaxGradNEON, dropScoresNEON}
	s.row = rowRoutinesNEON()
	s.decodeRoutines = decodeRoutinesNEON()
	s.normalize = normalizeNEON
	s.normSums = normSumsNEON
	s.normInputGrad = normInputGradNEON
	s.rotateHeads = rotateHeadsNEON
	s.rotateNeighbours = rotateNeighboursNEON
	s.largestLogit = largestLogitNEON
	s.expLogits = expLogitsNEON
	s.scaleLogits = scaleLogitsNEON
	s.encodeBlocks[tensor.E4M3], s.decodeBlocks[tensor.E4M3] = encodeE4M3NEON, decodeE4M3NEON
	s.encodeBlocks[tensor.UE5M3], s.decodeBlocks[tensor.UE5M3] = encodeUE5M3NEON, decodeUE5M3NEON
	s.pack.useAssembly()
	s.useVectorAssembly()
}

func (r *packRoutines) useAssembly() {
	r.lanes, r.expanding = 4, expandersNEON()
	r.straight = [...]packFunc{packF32NEON, packBF16NEON, packF16NEON, packRoundedBF16NEON, packRoundedF16NEON}
	r.transposed = [...]packFunc{
		packTransposedF32NEON, packTransposedBF16NEON, packTransposedF16NEON,
		packTransposedRoundedBF16NEON, packTransposedRoundedF16NEON,
	}
	r.unpack = [...]unpackFunc{unpackF32NEON, unpackBF16NEON, unpackF16NEON}
}

func (s *Set) useVectorAssembly() {
	s.vectorOps[OpNeg] = negNEON
	s.vectorOps[OpAbs] = absNEON
	s.vectorOps[OpSign] = signNEON
	s.vectorOps[OpSqrt] = sqrtNEON
	s.vectorOps[OpExp] = expNEON
	s.vectorOps[OpTanh] = tanhNEON
	s.vectorOps[OpErf] = erfNEON
	s.vectorOps[OpSigmoid] = sigmoidNEON
	s.vectorOps[OpSilu] = siluNEON
	s.vectorOps[OpGelu] = geluNEON
	s.vectorOps[OpGeluTanh] = geluTanhNEON
	s.vectorOps[OpRoundBFloat16] = roundBF16NEON
	s.vectorOps[OpRoundFloat16] = roundF16NEON
	s.vectorOps[OpIntToFloat] = intToFloatNEON
	s.vectorOps[OpUniform] = uniformNEON
	s.vectorOps[OpSiluGrad] = siluGradNEON
	s.vectorOps[OpGeluGrad] = geluGradNEON
	s.vectorOps[OpGeluTanhGrad] = geluTanhGradNEON
	s.vectorOps[OpAdd] = addNEON
	s.vectorOps[OpSub] = subNEON
	s.vectorOps[OpMul] = mulNEON
	s.vectorOps[OpDiv] = divNEON
	s.vectorOps[OpMaximum] = maximumNEON
	s.vectorOps[OpMinimum] = minimumNEON
	s.vectorOps[OpLess] = lessNEON
	s.vectorOps[OpEqual] = equalNEON
	s.vectorOps[OpIntAdd] = intAddNEON
	s.vectorOps[OpIntSub] = intSubNEON
	s.vectorOps[OpHash] = hashNEON
	s.vectorOps[OpRoundRandom] = roundRandomNEON
	s.vectorOps[OpSelect] = selectNEON
	s.vectorOps[opMulAdd] = mulAddNEON
	s.vectorOps[opMulSub] = mulSubNEON
	s.vectorOps[opMulSubFrom] = mulSubFromNEON
	s.splat = splatNEON
	s.toLanes[tensor.Float32] = moveNEON
	s.toLanes[tensor.Int32] = moveNEON
	s.toLanes[tensor.BFloat16] = toLanesBF16NEON
	s.toLanes[tensor.Float16] = toLanesF16NEON
	s.fromLanes[tensor.Float32] = moveNEON
	s.fromLanes[tensor.Int32] = moveNEON
	s.fromLanes[tensor.BFloat16] = fromLanesBF16NEON
	s.fromLanes[tensor.Float16] = fromLanesF16NEON
	s.moments[tensor.Float32] = momentsF32NEON
	s.moments[tensor.BFloat16] = momentsBF16NEON
	s.moments[tensor.Float16] = momentsF16NEON
}
