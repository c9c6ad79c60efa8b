package kernel

func rowRoutinesNEON() rowRoutines {
	return rowRoutines{
		dot:     [...]rowFunc{dotRowsF32NEON, dotRowsBF16NEON, dotRowsF16NEON},
		combine: [...]rowFunc{combineRowsF32NEON, combineRowsBF16NEON, combineRowsF16NEON},
	}
}
