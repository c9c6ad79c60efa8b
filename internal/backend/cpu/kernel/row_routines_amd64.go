package kernel

func rowRoutinesOf(level Level) rowRoutines {
	return pick(level, rowRoutines{
		dot:     [...]rowFunc{dotRowsF32AVX2, dotRowsBF16AVX2, dotRowsF16AVX2},
		combine: [...]rowFunc{combineRowsF32AVX2, combineRowsBF16AVX2, combineRowsF16AVX2},
	}, rowRoutines{
		dot:     [...]rowFunc{dotRowsF32AVX512, dotRowsBF16AVX512, dotRowsF16AVX512},
		combine: [...]rowFunc{combineRowsF32AVX512, combineRowsBF16AVX512, combineRowsF16AVX512},
	})
}
