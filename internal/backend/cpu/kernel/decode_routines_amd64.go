package kernel

import "github.com/shoal/shoal/tensor"

func decodeRoutinesOf(level Level) decodeRoutines {
	r := decodeRoutines{
		strips:       pick(level, 1, maxStrips),
		advanceState: pick(level, advanceStateAVX2, advanceStateAVX512),
		sumWeights:   pick(level, sumWeightsAVX2, sumWeightsAVX512),
		boundDraws:   pick(level, boundDrawsAVX2, boundDrawsAVX512),
	}
	r.multiplyStrips[tensor.Float32] = pick(level, multiplyStripsF32AVX2, multiplyStripsF32AVX512)
	r.multiplyStrips[tensor.BFloat16] = pick(level, multiplyStripsBF16AVX2, multiplyStripsBF16AVX512)
	r.multiplyStrips[tensor.Float16] = pick(level, multiplyStripsF16AVX2, multiplyStripsF16AVX512)
	r.addWeightedRows[tensor.Float32] = pick(level, addWeightedRowsF32AVX2, addWeightedRowsF32AVX512)
	r.addWeightedRows[tensor.BFloat16] = pick(level, addWeightedRowsBF16AVX2, addWeightedRowsBF16AVX512)
	r.addWeightedRows[tensor.Float16] = pick(level, addWeightedRowsF16AVX2, addWeightedRowsF16AVX512)
	return r
}
