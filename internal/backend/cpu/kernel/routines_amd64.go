package kernel

import (
	"golang.org/x/sys/cpu"

	"github.com/shoal/shoal/tensor"
)

// hasFastPairs leaves out Intel's CPUs. By their published timings, the instruction there does no more a cycle
// than two float32 multiply-adds would.
func hasFastPairs() bool {
	const authenticAMD = 'A' | 'u'<<8 | 't'<<16 | 'h'<<24
	return cpu.X86.HasAVX512BF16 && vendorPrefix() == authenticAMD
}

// pick chooses between the versions of a routine.
func pick[F any](level Level, avx2, avx512 F) F {
	if level == AVX2 {
		return avx2
	}
	return avx512
}

// useAssembly replaces the plain routines with those of the set's level. One that is not named here stays plain.
func (s *Set) useAssembly() {
	level := s.level
	s.gemm.multiply = pick(level, multiplyAVX2, multiplyAVX512)
	s.gemm.spin, s.gemm.spinChains = pick(level, peakAVX2, peakAVX512), 12
	s.pack = pick(level, packRoutinesAVX2(), packRoutinesAVX512())
	s.attend = pick(level,
		attentionRoutines{scaleColumnsAVX2, dotColumnsAVX2, softmaxStepAVX2, softmaxGradAVX2, dropScoresAVX2},
		attentionRoutines{scaleColumnsAVX512, dotColumnsAVX512, softmaxStepAVX512, softmaxGradAVX512, dropScoresAVX512},
	)
	s.row = rowRoutinesOf(level)
	s.decodeRoutines = decodeRoutinesOf(level)
	s.normalize = pick(level, normalizeAVX2, normalizeAVX512)
	s.normSums = pick(level, normSumsAVX2, normSumsAVX512)
	s.normInputGrad = pick(level, normInputGradAVX2, normInputGradAVX512)
	s.rotateHeads = pick(level, rotateHeadsAVX2, rotateHeadsAVX512)
	s.rotateNeighbours = pick(level, rotateNeighboursAVX2, rotateNeighboursAVX512)
	s.largestLogit = pick(level, largestLogitAVX2, largestLogitAVX512)
	s.expLogits = pick(level, expLogitsAVX2, expLogitsAVX512)
	s.scaleLogits = pick(level, scaleLogitsAVX2, scaleLogitsAVX512)
	// NF4 and Int8 stay plain: weights are converted once, and moments at every step.
	s.encodeBlocks[tensor.E4M3] = pick(level, encodeE4M3AVX2, encodeE4M3AVX512)
	s.decodeBlocks[tensor.E4M3] = pick(level, decodeE4M3AVX2, decodeE4M3AVX512)
	s.encodeBlocks[tensor.UE5M3] = pick(level, encodeUE5M3AVX2, encodeUE5M3AVX512)
	s.decodeBlocks[tensor.UE5M3] = pick(level, decodeUE5M3AVX2, decodeUE5M3AVX512)
	s.moments[tensor.Float32] = pick(level, momentsF32AVX2, momentsF32AVX512)
	s.moments[tensor.BFloat16] = pick(level, momentsBF16AVX2, momentsBF16AVX512)
	s.moments[tensor.Float16] = pick(level, momentsF16AVX2, momentsF16AVX512)
	s.useVectorAssembly()
	if level == AVX512BF16 {
		s.pairs.multiply = multiplyPairsAVX512
		s.pairs.exact = pairPackers{
			pairRowsBF16AVX512, pairRowsTransposedBF16AVX512, pairColsBF16AVX512, pairColsTransposedBF16AVX512,
		}
		s.pairs.rounding = pairPackers{
			pairRowsF32AVX512, pairRowsTransposedF32AVX512, pairColsF32AVX512, pairColsTransposedF32AVX512,
		}
	}
}

func (s *Set) useVectorAssembly() {
	use := func(f *vectorFunc, avx2, avx512 vectorFunc) { *f = pick(s.level, avx2, avx512) }
	// Log, Sin and Cos stay plain: they only ever see short vectors.
	use(&s.vectorOps[OpNeg], negAVX2, negAVX512)
	use(&s.vectorOps[OpAbs], absAVX2, absAVX512)
	use(&s.vectorOps[OpSign], signAVX2, signAVX512)
	use(&s.vectorOps[OpSqrt], sqrtAVX2, sqrtAVX512)
	use(&s.vectorOps[OpExp], expAVX2, expAVX512)
	use(&s.vectorOps[OpTanh], tanhAVX2, tanhAVX512)
	use(&s.vectorOps[OpErf], erfAVX2, erfAVX512)
	use(&s.vectorOps[OpSigmoid], sigmoidAVX2, sigmoidAVX512)
	use(&s.vectorOps[OpSilu], siluAVX2, siluAVX512)
	use(&s.vectorOps[OpGelu], geluAVX2, geluAVX512)
	use(&s.vectorOps[OpGeluTanh], geluTanhAVX2, geluTanhAVX512)
	use(&s.vectorOps[OpRoundBFloat16], roundBF16AVX2, roundBF16AVX512)
	use(&s.vectorOps[OpRoundFloat16], roundF16AVX2, roundF16AVX512)
	use(&s.vectorOps[OpIntToFloat], intToFloatAVX2, intToFloatAVX512)
	use(&s.vectorOps[OpUniform], uniformAVX2, uniformAVX512)
	use(&s.vectorOps[OpSiluGrad], siluGradAVX2, siluGradAVX512)
	use(&s.vectorOps[OpGeluGrad], geluGradAVX2, geluGradAVX512)
	use(&s.vectorOps[OpGeluTanhGrad], geluTanhGradAVX2, geluTanhGradAVX512)
	use(&s.vectorOps[OpAdd], addAVX2, addAVX512)
	use(&s.vectorOps[OpSub], subAVX2, subAVX512)
	use(&s.vectorOps[OpMul], mulAVX2, mulAVX512)
	use(&s.vectorOps[OpDiv], divAVX2, divAVX512)
	use(&s.vectorOps[OpMaximum], maximumAVX2, maximumAVX512)
	use(&s.vectorOps[OpMinimum], minimumAVX2, minimumAVX512)
	use(&s.vectorOps[OpLess], lessAVX2, lessAVX512)
	use(&s.vectorOps[OpEqual], equalAVX2, equalAVX512)
	use(&s.vectorOps[OpIntAdd], intAddAVX2, intAddAVX512)
	use(&s.vectorOps[OpIntSub], intSubAVX2, intSubAVX512)
	use(&s.vectorOps[OpHash], hashAVX2, hashAVX512)
	use(&s.vectorOps[OpRoundRandom], roundRandomAVX2, roundRandomAVX512)
	use(&s.vectorOps[OpSelect], selectAVX2, selectAVX512)
	use(&s.vectorOps[opMulAdd], mulAddAVX2, mulAddAVX512)
	use(&s.vectorOps[opMulSub], mulSubAVX2, mulSubAVX512)
	use(&s.vectorOps[opMulSubFrom], mulSubFromAVX2, mulSubFromAVX512)
	use(&s.splat, splatAVX2, splatAVX512)
	use(&s.toLanes[tensor.Float32], moveAVX2, moveAVX512)
	use(&s.toLanes[tensor.Int32], moveAVX2, moveAVX512)
	use(&s.toLanes[tensor.BFloat16], toLanesBF16AVX2, toLanesBF16AVX512)
	use(&s.toLanes[tensor.Float16], toLanesF16AVX2, toLanesF16AVX512)
	use(&s.fromLanes[tensor.Float32], moveAVX2, moveAVX512)
	use(&s.fromLanes[tensor.Int32], moveAVX2, moveAVX512)
	use(&s.fromLanes[tensor.BFloat16], fromLanesBF16AVX2, fromLanesBF16AVX512)
	use(&s.fromLanes[tensor.Float16], fromLanesF16AVX2, fromLanesF16AVX512)
}

func packRoutinesAVX2() packRoutines {
	return packRoutines{
		lanes: 8,
		straight: [...]packFunc{
			packF32AVX2, packBF16AVX2, packF16AVX2, packRoundedBF16AVX2, packRoundedF16AVX2,
		},
		transposed: [...]packFunc{
			packTransposedF32AVX2, packTransposedBF16AVX2, packTransposedF16AVX2,
			packTransposedRoundedBF16AVX2, packTransposedRoundedF16AVX2,
		},
		unpack:    [...]unpackFunc{unpackF32AVX2, unpackBF16AVX2, unpackF16AVX2},
		expanding: expandersAVX2(),
	}
}

func packRoutinesAVX512() packRoutines {
	return packRoutines{
		lanes: 16,
		straight: [...]packFunc{
			packF32AVX512, packBF16AVX512, packF16AVX512, packRoundedBF16AVX512, packRoundedF16AVX512,
		},
		transposed: [...]packFunc{
			packTransposedF32AVX512, packTransposedBF16AVX512, packTransposedF16AVX512,
			packTransposedRoundedBF16AVX512, packTransposedRoundedF16AVX512,
		},
		unpack:    [...]unpackFunc{unpackF32AVX512, unpackBF16AVX512, unpackF16AVX512},
		expanding: expandersAVX512(),
	}
}
