package kernel

func rowRoutinesNEON() rowRoutines {
	return rowRoutines{fetch: fetchNEON, single: rowTable{
		dotShape:     {dotF32NEON, dotBF16NEON, dotF16NEON},
		combineShape: {combineF32NEON, combineBF16NEON, combineF16NEON},
		spreadShape:  {spreadF32NEON},
	}}
}
