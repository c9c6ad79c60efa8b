package kernel

// rowTile is the work of one call of a row routine, which adds the product of x and some weights to the sums.
// Its strides are in bytes. It is an alias so that the generated declarations can spell the same type.
type rowTile = struct {
	// A routine rounds the rows up to a power of two. The columns and the depth are whole units of its own.
	rows, cols, depth int
	sums              *float32
	sumStride         int
	x                 *float32
	xStride           int
	weights           *byte
	stride            int
	swap              int // 1 if the first weight of a pair is in the low half, as it is until it is packed
	// At each beat, a routine prefetches a hint and moves on by pace, which has paceBits of fraction.
	hints *uintptr
	pace  int
}

const (
	paceBits = 16
	// dotCols is as many stored rows as memory streams well at once.
	dotCols = 16
)

// A rowShape is one of three ways to keep each element's chain of multiply-adds in one lane.
type rowShape uint8

const (
	// dotShape is for stored rows that run along k. It transposes squares of them in registers.
	dotShape rowShape = iota
	// combineShape is for stored rows that run across k.
	combineShape
	// spreadShape is for dot's weights and enough rows of x to fill vectors. X and the sums are transposed, and each weight
	// is broadcast.
	spreadShape
	rowShapes
)

// A rowTable has a routine for each shape and each type of storage that it can read in place.
type rowTable [rowShapes][formats]func(rowTile)

// rowRoutines are absent at level Plain.
type rowRoutines struct {
	single, paired rowTable
	fetch          func(hints []uintptr)
}

// rowKernel is a routine, with the sizes that it works in.
type rowKernel struct {
	run         func(rowTile) // nil if the weights must be converted first
	cols, depth int           // its units
	beat        int           // the weights that it takes for each beat
}

// spreadCols returns how many columns spread takes: as many as leave their sums in registers.
func (g *geometry) spreadCols() int {
	if g.lanes == AVX2.geometry().lanes {
		return 6
	}
	return 12
}

func (s *Set) rowKernel(shape rowShape, f format, paired bool) rowKernel {
	lanes, run, perWord := s.gemm.lanes, s.row.single[shape][f], 1
	if paired {
		run = s.row.paired[shape][f]
	}
	if f == formatBF16 {
		perWord = 2
	}
	switch shape {
	case dotShape:
		perLine := cacheLine / 4
		if f == formatBF16 || f == formatF16 {
			perLine *= 2
		}
		return rowKernel{run, dotCols, perLine, 4 * perWord * lanes}
	case combineShape:
		return rowKernel{run, 2 * lanes, 1, 4 * lanes}
	default:
		return rowKernel{run, s.gemm.spreadCols(), perWord, 4 * perWord * s.gemm.spreadCols()}
	}
}
