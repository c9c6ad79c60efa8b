package kernel

func expandersNEON() expanders {
	return expanders{
		nibbles: expandRoutines{
			straight: byRounding(expandNibblesToF32NEON, expandNibblesToBF16NEON, expandNibblesToF16NEON),
			transposed: byRounding(
				expandTransposedNibblesToF32NEON, expandTransposedNibblesToBF16NEON, expandTransposedNibblesToF16NEON,
			),
		},
		int8: expandRoutines{
			straight: byRounding(expandInt8ToF32NEON, expandInt8ToBF16NEON, expandInt8ToF16NEON),
			transposed: byRounding(
				expandTransposedInt8ToF32NEON, expandTransposedInt8ToBF16NEON, expandTransposedInt8ToF16NEON,
			),
		},
		fp8: expandRoutines{
			straight: byRounding(expandFP8ToF32NEON, expandFP8ToBF16NEON, expandFP8ToF16NEON),
			transposed: byRounding(
				expandTransposedFP8ToF32NEON, expandTransposedFP8ToBF16NEON, expandTransposedFP8ToF16NEON,
			),
		},
	}
}
