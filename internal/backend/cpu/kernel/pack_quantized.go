package kernel

import (
	"fmt"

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
	levels      *[16]float32 // of NF4
}

// An expandFunc is a packFunc for codes. The block's columns are whole vectors.
type expandFunc func(dst []float32, dstStride int, src codeBlock)

// expandRoutines are the routines for one quantization, by Operand.Round. Level Plain has none.
type expandRoutines struct {
	straight, transposed [dtypeCount]expandFunc
}

func byRounding(exact, bfloat16, float16 expandFunc) [dtypeCount]expandFunc {
	return [dtypeCount]expandFunc{0: exact, tensor.Float32: exact, tensor.BFloat16: bfloat16, tensor.Float16: float16}
}

// storage returns the codes and the scales of a quantized operand as matrices of their own.
func (o *Operand) storage() (codes, scales Operand) {
	return Operand{Buf: o.Buf, Stride: quant.CodeBytes(o.Format, o.Stride)},
		Operand{Buf: Float32Buf(o.Scales), Stride: quant.Blocks(o.Stride)}
}

// expand is read for a quantized operand. The block must begin at a whole vector of the stored rows.
func (r *packRoutines) expand(dst []float32, stride int, o *Operand, row, col, rows, cols int) {
	if o.Format != tensor.NF4 && o.Format != tensor.Int8 {
		panic(fmt.Sprintf("kernel: a matrix of %v", o.Format))
	}
	routine, colStep := r.expanding[o.Format].straight[o.Round], 1
	if o.Transposed {
		routine, colStep = r.expanding[o.Format].transposed[o.Round], stride
	}
	row, col = o.stored(row, col)
	rows, cols = o.stored(rows, cols)
	src := codeBlock{
		rows: rows, codeStride: quant.CodeBytes(o.Format, o.Stride), scaleStride: quant.Blocks(o.Stride),
		levels: &r.nf4Levels,
	}
	codes, scales := o.bytesOf(tensor.Uint8)[row*src.codeStride:], o.Scales[row*src.scaleStride:]
	requireLen("an operand's codes", len(codes), extent(rows, quant.CodeBytes(o.Format, col+cols), src.codeStride))
	requireLen("an operand's scales", len(scales), extent(rows, quant.Blocks(col+cols), src.scaleStride))
	for at := col; at < col+cols; at += src.cols {
		src.cols = min(col+cols-at, tensor.BlockSize-at%tensor.BlockSize)
		src.codes, src.scales = codes[quant.CodeBytes(o.Format, at):], scales[at/tensor.BlockSize:]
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
