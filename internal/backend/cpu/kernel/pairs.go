package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// Some CPUs do two multiply-adds of bfloat16 numbers in the time of one of float32. Packing then puts two neighbours
// along k into each 32-bit word, and all the rest of a product treats the word as one step of k. The instruction adds
// the high halves' product first and rounds after each, so the chain keeps its bits, except that subnormals are zero.

// pairRoutines are absent at a level with no such instruction.
type pairRoutines struct {
	// multiply is gemmRoutines.multiply, but its first steps of k are pairs.
	multiply func(p product, pairs int)
	// The packing routines for bfloat16, and for float32 that they round.
	exact, rounding pairPackers
}

// pairPackers pair the stored rows or the stored columns. A last one without a partner gets zeros.
type pairPackers struct{ rows, rowsTransposed, cols, colsTransposed packFunc }

// decodedRows is how many rows of a quantized B are decoded at a time, on their way to being paired.
const decodedRows = tensor.BlockSize

func (o *Operand) readsAsBFloat16() bool {
	return o.DType == tensor.BFloat16 || o.Round == tensor.BFloat16 && (o.DType == tensor.Float32 || o.Format != 0)
}

// pairable returns how many of a product's terms, from the first on, can be multiplied in pairs.
func (r *pairRoutines) pairable(args *MatMulArgs) int {
	if r.multiply == nil || !args.A.readsAsBFloat16() || !args.B.readsAsBFloat16() {
		return 0
	}
	for i := range args.More {
		if term := &args.More[i]; !term.A.readsAsBFloat16() || !term.B.readsAsBFloat16() {
			return 1 + i
		}
	}
	return 1 + len(args.More)
}

func (r *pairRoutines) packersOf(o *Operand) *pairPackers {
	if o.DType == tensor.BFloat16 {
		return &r.exact
	}
	return &r.rounding
}

// readPairedCols is packRoutines.read for an A, whose columns are paired.
func (s *Set) readPairedCols(dst []float32, stride int, o *Operand, row, col, rows, cols int) {
	_ = dst[extent(rows, roundUp(arith.CeilDiv(cols, 2), s.pack.lanes), stride)-1]
	src, packers := o.span(row, col, rows, cols).Data, s.pairs.packersOf(o)
	if o.Transposed {
		packers.rowsTransposed(dst, stride, src, o.Stride, cols, rows)
	} else {
		packers.cols(dst, stride, src, o.Stride, rows, cols)
	}
}

// readPairedRows is packRoutines.read for a panel of B, whose rows are paired. Decoded is for a quantized one.
func (s *Set) readPairedRows(dst, decoded []float32, o *Operand, row, col, rows, cols int) {
	panel := s.gemm.panel
	_ = dst[extent(arith.CeilDiv(rows, 2), roundUp(cols, s.pack.lanes), panel)-1]
	switch packers := s.pairs.packersOf(o); {
	case o.Format != 0:
		for first := 0; first < rows; first += decodedRows {
			count := min(decodedRows, rows-first)
			s.pack.read(decoded, panel, o, row+first, col, count, cols)
			packers.rows(dst[first/2*panel:], panel, Float32Buf(decoded).Data, panel, count, cols)
		}
	case o.Transposed:
		packers.colsTransposed(dst, panel, o.span(row, col, rows, cols).Data, o.Stride, cols, rows)
	default:
		packers.rows(dst, panel, o.span(row, col, rows, cols).Data, o.Stride, rows, cols)
	}
}
