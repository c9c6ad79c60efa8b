package kernel

func rowRoutinesNEON() rowRoutines {
	return rowRoutines{fetch: fetchNEON, single: rowTable{
		dot:     {dotF32NEON, dotBF16NEON, dotF16NEON},
		combine: {combineF32NEON, combineBF16NEON, combineF16NEON},
		spread:  {spreadF32NEON},
	}}
}
