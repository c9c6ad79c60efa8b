package kernel

import "github.com/shoal/shoal/tensor"

func decodeRoutinesNEON() decodeRoutines {
	r := decodeRoutines{strips: 1, advanceState: advanceStateNEON, sumWeights: sumWeightsNEON, boundDraws: boundDrawsNEON}
	r.multiplyStrips[tensor.Float32], r.addWeightedRows[tensor.Float32] = multiplyStripsF32NEON, addWeightedRowsF32NEON
	r.multiplyStrips[tensor.BFloat16], r.addWeightedRows[tensor.BFloat16] = multiplyStripsBF16NEON, addWeightedRowsBF16NEON
	r.multiplyStrips[tensor.Float16], r.addWeightedRows[tensor.Float16] = multiplyStripsF16NEON, addWeightedRowsF16NEON
	return r
}
