package kernel

import "golang.org/x/sys/cpu"

// hasFastPairs leaves out Intel's CPUs. By their published timings, the instruction there does no more a cycle
// than two float32 multiply-adds would.
func hasFastPairs() bool {
	const authenticAMD = 'A' | 'u'<<8 | 't'<<16 | 'h'<<24
	return cpu.X86.HasAVX512BF16 && vendorPrefix() == authenticAMD
}

func newPairRoutines() pairRoutines {
	return pairRoutines{
		multiply: multiplyPairsAVX512,
		exact: pairPackers{
			pairRowsBF16AVX512, pairRowsTransposedBF16AVX512, pairColsBF16AVX512, pairColsTransposedBF16AVX512,
		},
		rounding: pairPackers{
			pairRowsF32AVX512, pairRowsTransposedF32AVX512, pairColsF32AVX512, pairColsTransposedF32AVX512,
		},
	}
}
