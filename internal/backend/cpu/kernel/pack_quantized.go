package kernel

import (
	"fmt"
	"math/bits"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// codeBlock is a rectangle of a quantized matrix's storage that has one scale in each row.
// It is an alias so that the generated declarations can spell the same type.
type codeBlock = struct {
	rows, cols  int
	codes       []byte
	codeStride  int
	scales      []float32
	scaleStride int
	levels      *[16]float32 // of 4-bit codes
}

// An expandFunc is a packFunc for codes. The block's columns are whole vectors.
type expandFunc func(dst []float32, dstStride int, src codeBlock)

// expandRoutines are the routines for one kind of code, by Operand.Round.
type expandRoutines struct {
	straight, transposed [dtypeCount]expandFunc
}

// expanders are one level's routines for weights. Level Plain has none. Codes of four bits are looked up in their
// format's table, and those of eight, whose table would not fit in registers, are computed.
type expanders struct {
	nibbles, int8, fp8 expandRoutines
}

func (e *expanders) of(q tensor.Quantization) *expandRoutines {
	switch q.Kind() {
	case tensor.NF4, tensor.FP4:
		return &e.nibbles
	case tensor.Int8:
		return &e.int8
	case tensor.FP8:
		return &e.fp8
	}
	panic(fmt.Sprintf("kernel: a matrix of %v", q))
}

func byRounding(exact, bfloat16, float16 expandFunc) [dtypeCount]expandFunc {
	return [dtypeCount]expandFunc{0: exact, tensor.Float32: exact, tensor.BFloat16: bfloat16, tensor.Float16: float16}
}

// storage returns the codes and the scales of a quantized operand as matrices of their own.
func (o *Operand) storage() (codes, scales Operand) {
	return Operand{Buf: o.Buf, Stride: quant.CodeBytes(o.Format, o.Stride)},
		Operand{Buf: Float32Buf(o.Scales), Stride: o.Format.Blocks(o.Stride)}
}

// expand is read for a quantized operand. The block must begin at a whole vector of the stored rows.
func (r *packRoutines) expand(dst []float32, stride int, o *Operand, row, col, rows, cols int) {
	routines, block := r.expanding.of(o.Format), o.Format.Block()
	routine, colStep := routines.straight[o.Round], 1
	if o.Transposed {
		routine, colStep = routines.transposed[o.Round], stride
	}
	row, col = o.stored(row, col)
	rows, cols = o.stored(rows, cols)
	src := codeBlock{
		rows: rows, codeStride: quant.CodeBytes(o.Format, o.Stride), scaleStride: o.Format.Blocks(o.Stride),
		levels: (*[16]float32)(quant.Levels(o.Format)),
	}
	codes, scales := o.bytesOf(tensor.Uint8)[row*src.codeStride:], o.Scales[row*src.scaleStride:]
	requireLen("an operand's codes", len(codes), extent(rows, quant.CodeBytes(o.Format, col+cols), src.codeStride))
	requireLen("an operand's scales", len(scales), extent(rows, o.Format.Blocks(col+cols), src.scaleStride))
	shift := bits.TrailingZeros(uint(block)) // A division would cost as much as a small block.
	for at := col; at < col+cols; at += src.cols {
		src.cols = min(col+cols-at, block-at&(block-1))
		src.codes, src.scales = codes[quant.CodeBytes(o.Format, at):], scales[at>>shift:]
		if routine != nil && src.cols >= r.lanes {
			src.cols &^= r.lanes - 1
			routine(dst[(at-col)*colStep:], stride, src)
		} else {
			r.expandPlain(dst[(at-col)*colStep:], stride, o, &src)
		}
	}
}

// expandPlain takes any number of columns, so it also does the ragged ends of rows at every level.
func (r *packRoutines) expandPlain(dst []float32, stride int, o *Operand, src *codeBlock) {
	var values [tensor.BlockSize]float32
	rowStep, colStep := o.stored(stride, 1)
	for i := range src.rows {
		quant.Decode(o.Format, values[:src.cols], src.codes[i*src.codeStride:], src.scales[i*src.scaleStride:])
		for j, x := range values[:src.cols] {
			dst[i*rowStep+j*colStep] = roundTo(o.Round, x)
		}
	}
	rows, cols := o.stored(src.rows, src.cols)
	for i := range rows {
		clear(dst[i*stride+cols : i*stride+roundUp(cols, r.lanes)])
	}
}
