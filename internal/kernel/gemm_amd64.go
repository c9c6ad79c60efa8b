package kernel

func newGemmRoutines(level Level) gemmRoutines {
	switch level {
	case AVX2:
		return gemmRoutines{
			multiply: multiplyAVX2, lanes: 8, panel: 16, hintBytes: 128, depth: 192, width: 320,
			spin: peakAVX2, spinChains: 12,
		}
	case AVX512:
		return gemmRoutines{
			multiply: multiplyAVX512, lanes: 16, panel: 64, hintBytes: 256, depth: 384, width: 320,
			spin: peakAVX512, spinChains: 12,
		}
	}
	return plainGemmRoutines()
}
