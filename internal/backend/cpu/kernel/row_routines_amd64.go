package kernel

func rowRoutinesOf(level Level) rowRoutines {
	if level == AVX2 {
		return rowRoutines{fetch: fetchAVX2, single: rowTable{
			dotShape:     {dotF32AVX2, dotBF16AVX2, dotF16AVX2},
			combineShape: {combineF32AVX2, combineBF16AVX2, combineF16AVX2},
			spreadShape:  {spreadF32AVX2},
		}}
	}
	return rowRoutines{
		fetch: fetchAVX512,
		single: rowTable{
			dotShape:     {dotF32AVX512, dotBF16AVX512, dotF16AVX512},
			combineShape: {combineF32AVX512, combineBF16AVX512, combineF16AVX512},
			spreadShape:  {spreadF32AVX512},
		},
		paired: rowTable{
			dotShape:     {formatBF16: dotPairedBF16AVX512},
			combineShape: {combinePairedF32AVX512, combinePairedBF16AVX512},
			spreadShape:  {formatBF16: spreadPairedBF16AVX512},
		},
	}
}
