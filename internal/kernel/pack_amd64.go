package kernel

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
			unpack: [...]unpackFunc{unpackF32AVX2, unpackBF16AVX2, unpackF16AVX2},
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
			unpack: [...]unpackFunc{unpackF32AVX512, unpackBF16AVX512, unpackF16AVX512},
		}
	}
	return plainPackRoutines()
}
