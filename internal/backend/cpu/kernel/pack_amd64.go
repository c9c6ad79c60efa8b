package kernel

import (
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

func newPackRoutines(level Level) packRoutines {
	switch level {
	case AVX2:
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
			nf4Levels: quant.NF4Levels(),
			expanding: [...]expandRoutines{
				tensor.NF4: {
					straight: byRounding(expandNF4ToF32AVX2, expandNF4ToBF16AVX2, expandNF4ToF16AVX2),
					transposed: byRounding(
						expandTransposedNF4ToF32AVX2, expandTransposedNF4ToBF16AVX2, expandTransposedNF4ToF16AVX2,
					),
				},
				tensor.Int8: {
					straight: byRounding(expandInt8ToF32AVX2, expandInt8ToBF16AVX2, expandInt8ToF16AVX2),
					transposed: byRounding(
						expandTransposedInt8ToF32AVX2, expandTransposedInt8ToBF16AVX2, expandTransposedInt8ToF16AVX2,
					),
				},
			},
		}
	case AVX512:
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
			nf4Levels: quant.NF4Levels(),
			expanding: [...]expandRoutines{
				tensor.NF4: {
					straight: byRounding(expandNF4ToF32AVX512, expandNF4ToBF16AVX512, expandNF4ToF16AVX512),
					transposed: byRounding(
						expandTransposedNF4ToF32AVX512, expandTransposedNF4ToBF16AVX512, expandTransposedNF4ToF16AVX512,
					),
				},
				tensor.Int8: {
					straight: byRounding(expandInt8ToF32AVX512, expandInt8ToBF16AVX512, expandInt8ToF16AVX512),
					transposed: byRounding(
						expandTransposedInt8ToF32AVX512, expandTransposedInt8ToBF16AVX512, expandTransposedInt8ToF16AVX512,
					),
				},
			},
		}
	}
	return plainPackRoutines()
}
