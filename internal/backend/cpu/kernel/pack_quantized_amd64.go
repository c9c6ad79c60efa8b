package kernel

func expandersAVX2() expanders {
	return expanders{
		nibbles: expandRoutines{
			straight: byRounding(expandNibblesToF32AVX2, expandNibblesToBF16AVX2, expandNibblesToF16AVX2),
			transposed: byRounding(
				expandTransposedNibblesToF32AVX2, expandTransposedNibblesToBF16AVX2, expandTransposedNibblesToF16AVX2,
			),
		},
		int8: expandRoutines{
			straight: byRounding(expandInt8ToF32AVX2, expandInt8ToBF16AVX2, expandInt8ToF16AVX2),
			transposed: byRounding(
				expandTransposedInt8ToF32AVX2, expandTransposedInt8ToBF16AVX2, expandTransposedInt8ToF16AVX2,
			),
		},
		fp8: expandRoutines{
			straight: byRounding(expandFP8ToF32AVX2, expandFP8ToBF16AVX2, expandFP8ToF16AVX2),
			transposed: byRounding(
				expandTransposedFP8ToF32AVX2, expandTransposedFP8ToBF16AVX2, expandTransposedFP8ToF16AVX2,
			),
		},
	}
}

func expandersAVX512() expanders {
	return expanders{
		nibbles: expandRoutines{
			straight: byRounding(expandNibblesToF32AVX512, expandNibblesToBF16AVX512, expandNibblesToF16AVX512),
			transposed: byRounding(
				expandTransposedNibblesToF32AVX512, expandTransposedNibblesToBF16AVX512, expandTransposedNibblesToF16AVX512,
			),
		},
		int8: expandRoutines{
			straight: byRounding(expandInt8ToF32AVX512, expandInt8ToBF16AVX512, expandInt8ToF16AVX512),
			transposed: byRounding(
				expandTransposedInt8ToF32AVX512, expandTransposedInt8ToBF16AVX512, expandTransposedInt8ToF16AVX512,
			),
		},
		fp8: expandRoutines{
			straight: byRounding(expandFP8ToF32AVX512, expandFP8ToBF16AVX512, expandFP8ToF16AVX512),
			transposed: byRounding(
				expandTransposedFP8ToF32AVX512, expandTransposedFP8ToBF16AVX512, expandTransposedFP8ToF16AVX512,
			),
		},
	}
}
