package kernel

func rowRoutinesOf(level Level) rowRoutines {
	if level == AVX2 {
		return rowRoutines{fetch: fetchAVX2, single: rowTable{
			dot:     {dotF32AVX2, dotBF16AVX2, dotF16AVX2},
			combine: {combineF32AVX2, combineBF16AVX2, combineF16AVX2},
			spread:  {spreadF32AVX2},
		}}
	}
	return rowRoutines{
		fetch: fetchAVX512,
		single: rowTable{
			dot:     {dotF32AVX512, dotBF16AVX512, dotF16AVX512},
			combine: {combineF32AVX512, combineBF16AVX512, combineF16AVX512},
			spread:  {spreadF32AVX512},
		},
		paired: rowTable{
			dot:     {formatBF16: dotPairedBF16AVX512},
			combine: {combinePairedF32AVX512, combinePairedBF16AVX512},
			spread:  {formatBF16: spreadPairedBF16AVX512},
		},
	}
}
