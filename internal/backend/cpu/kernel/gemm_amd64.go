package kernel

func newGemmRoutines(level Level) gemmRoutines {
	switch level {
	case AVX2:
		return gemmRoutines{geometry: level.geometry(), multiply: multiplyAVX2, spin: peakAVX2, spinChains: 12}
	case AVX512:
		return gemmRoutines{geometry: level.geometry(), multiply: multiplyAVX512, spin: peakAVX512, spinChains: 12}
	}
	return plainGemmRoutines()
}
