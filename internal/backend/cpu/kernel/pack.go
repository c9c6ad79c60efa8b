package kernel

import (
	"fmt"

	"github.com/shoal/shoal/tensor"
)

// Operand is a row-major matrix of float32, bfloat16 or float16, or a quantized one.
type Operand struct {
	Buf
	// Stride is the number of elements from one stored row to the next.
	Stride int
	// Transposed says that the stored rows are the operand's columns.
	Transposed bool
	// Round, if set, is a 16-bit type that float32 or decoded elements are rounded to as they are read.
	Round tensor.DType
	// Format, if set, is one for weights, and only a product's B may have one. Buf then holds the Uint8 codes
	// of whole stored rows of Stride elements, and Scales the scales of their blocks.
	Format tensor.Quantization
	Scales []float32
}

// transpose returns the same storage, read as the transposed matrix.
func (o Operand) transpose() Operand {
	o.Transposed = !o.Transposed
	return o
}

// stored converts a row and column, or counts of them, to the storage's order.
func (o *Operand) stored(row, col int) (int, int) {
	if o.Transposed {
		return col, row
	}
	return row, col
}

// span returns the storage from the first to the last element of a block.
func (o *Operand) span(row, col, rows, cols int) Buf {
	row, col = o.stored(row, col)
	rows, cols = o.stored(rows, cols)
	first := row*o.Stride + col
	return o.Slice(first, first+extent(rows, cols, o.Stride))
}

// extent returns the number of elements from the first to the last of a row-major matrix.
func extent(rows, cols, stride int) int {
	if rows == 0 || cols == 0 {
		return 0
	}
	return (rows-1)*stride + cols
}

// format is a way to read elements: a storage type, or float32 with a rounding.
type format uint8

const (
	formatF32 format = iota
	formatBF16
	formatF16
	formatRoundedBF16
	formatRoundedF16
	formats
)

func (o *Operand) format() format {
	switch {
	case o.DType == tensor.BFloat16:
		return formatBF16
	case o.DType == tensor.Float16:
		return formatF16
	case o.DType != tensor.Float32:
		panic(fmt.Sprintf("kernel: a matrix of %v", o.DType))
	case o.Round == tensor.BFloat16:
		return formatRoundedBF16
	case o.Round == tensor.Float16:
		return formatRoundedF16
	}
	return formatF32
}

// isFloat32Rows reports whether o is already what packing would make of it.
func (o *Operand) isFloat32Rows() bool { return o.isFloat32() && !o.Transposed }

func (o *Operand) isFloat32() bool { return o.Format == 0 && o.format() == formatF32 }

type (
	packFunc   func(dst []float32, dstStride int, src []byte, srcStride, rows, cols int)
	unpackFunc func(dst []byte, dstStride int, src []float32, srcStride, rows, cols int)
)

// packRoutines move blocks between an operand's storage and float32 rows of whole vectors,
// which are padded with zeros. Rows and cols describe the source, and are positive.
type packRoutines struct {
	lanes      int
	straight   [formats]packFunc
	transposed [formats]packFunc
	unpack     [formatF16 + 1]unpackFunc
	expanding  expanders
}

// read copies a block of o into the rows of dst.
func (r *packRoutines) read(dst []float32, stride int, o *Operand, row, col, rows, cols int) {
	_ = dst[extent(rows, roundUp(cols, r.lanes), stride)-1]
	if o.Format != 0 {
		r.expand(dst, stride, o, row, col, rows, cols)
		return
	}
	src := o.span(row, col, rows, cols).Data
	if o.Transposed {
		r.transposed[o.format()](dst, stride, src, o.Stride, cols, rows)
	} else {
		r.straight[o.format()](dst, stride, src, o.Stride, rows, cols)
	}
}

// rows returns a block of o as float32 rows, and their stride: in place if that is how they
// are stored, and otherwise read into spare. So are rows that would all fall into one or two sets of the cache.
func (r *packRoutines) rows(spare []float32, stride int, o *Operand, row, col, rows, cols int) ([]float32, int) {
	const halfCacheWay = 2048 / 4
	if o.isFloat32Rows() && o.Stride%halfCacheWay != 0 {
		return o.span(row, col, rows, cols).Float32s(), o.Stride
	}
	r.read(spare, stride, o, row, col, rows, cols)
	return spare, stride
}

// write rounds the rows of src into rows of o, which is neither transposed nor rounded.
func (r *packRoutines) write(o *Operand, row, rows, cols int, src []float32, stride int) {
	_ = src[extent(rows, roundUp(cols, r.lanes), stride)-1]
	r.unpack[o.format()](o.span(row, 0, rows, cols).Data, o.Stride, src, stride, rows, cols)
}

const plainLanes = 4

func plainPackRoutines() packRoutines {
	r := packRoutines{lanes: plainLanes}
	for _, o := range []Operand{
		{Buf: Buf{DType: tensor.Float32}},
		{Buf: Buf{DType: tensor.BFloat16}},
		{Buf: Buf{DType: tensor.Float16}},
		{Buf: Buf{DType: tensor.Float32}, Round: tensor.BFloat16},
		{Buf: Buf{DType: tensor.Float32}, Round: tensor.Float16},
	} {
		r.straight[o.format()] = func(dst []float32, dstStride int, src []byte, srcStride, rows, cols int) {
			packPlain(dst, dstStride, Buf{o.DType, src}, o.Round, srcStride, 1, rows, cols)
		}
		r.transposed[o.format()] = func(dst []float32, dstStride int, src []byte, srcStride, rows, cols int) {
			packPlain(dst, dstStride, Buf{o.DType, src}, o.Round, 1, srcStride, cols, rows)
		}
		if o.Round == 0 {
			r.unpack[o.format()] = func(dst []byte, dstStride int, src []float32, srcStride, rows, cols int) {
				unpackPlain(Buf{o.DType, dst}, dstStride, src, srcStride, rows, cols)
			}
		}
	}
	return r
}

func packPlain(dst []float32, stride int, src Buf, round tensor.DType, rowStep, colStep, rows, cols int) {
	exact, values := src.DType == tensor.Float32 && round == 0, view[float32](src.Data)
	for i := range rows {
		row := dst[i*stride:][:roundUp(cols, plainLanes)]
		for j := range cols {
			if at := i*rowStep + j*colStep; exact {
				row[j] = values[at]
			} else {
				row[j] = roundTo(round, src.At(at))
			}
		}
		clear(row[cols:])
	}
}

func unpackPlain(dst Buf, dstStride int, src []float32, srcStride, rows, cols int) {
	for i := range rows {
		for j, x := range src[i*srcStride:][:cols] {
			dst.SetAt(i*dstStride+j, x)
		}
	}
}
