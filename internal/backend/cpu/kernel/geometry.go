package kernel

// geometry is the sizes in which a level works. The split into tasks and the need for scratch follow from them,
// so any CPU can test those for every level.
type geometry struct {
	lanes     int
	panel     int // the width of a panel of B
	hintBytes int // how much one hint fetches; zero if hints are ignored
	// A block of B, depth by width, stays in the second-level cache while rows of A pass by.
	depth, width int
}

const plainPanel = 16

func (l Level) geometry() geometry {
	avx512 := geometry{lanes: 16, panel: 64, hintBytes: 256, depth: 384, width: 320}
	return [...]geometry{
		Plain:      {lanes: plainLanes, panel: plainPanel, depth: 256, width: 256},
		AVX2:       {lanes: 8, panel: 16, hintBytes: 128, depth: 192, width: 320},
		AVX512:     avx512,
		AVX512BF16: avx512,
		// A block of B takes 320 KiB, and Neoverse cores have at least 1 MiB of second-level cache.
		NEON: {lanes: 4, panel: 16, hintBytes: 64, depth: 256, width: 320},
	}[l]
}
