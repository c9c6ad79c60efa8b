package family

import (
	"iter"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// An Order says how a stored tensor arranges the elements of a parameter. It has a word for each of the tensor's
// dimensions, whose letters are the axes that the dimension runs through, slowest first:
//
//	e  the experts
//	h  the halves of an expert's rows, gate and up, if it has both
//	r  the rows in a half
//	c  the columns
//	1  a dimension of size 1
//
// A parameter itself is "ehr c". The empty Order keeps the parameter's own shape.
type Order string

// The axes of a parameter, and their letters in an Order.
const (
	expertAxis = iota
	halfAxis
	rowAxis
	columnAxis
	axisLetters = "ehrc"
)

// A point has an index or a size along each axis.
type point [len(axisLetters)]int

// A Slab is a stored tensor that holds a range of a parameter's rows.
type Slab struct {
	Name  string
	Shape tensor.Shape
	Param *nn.Param
	Rows  graph.Range

	order Order
	sizes point
	// An axis lies in the dimension dims[axis], where one step along it is steps[axis] indices.
	dims, steps point
}

// NewSlab returns the tensor that holds all of p in the given order. With halves, each expert has gate and up rows.
func NewSlab(name string, p *nn.Param, order Order, halves bool) Slab {
	shape := p.Shape()
	s := Slab{Name: name, Shape: shape, Param: p, Rows: graph.Range{End: shape[0]}, order: order}
	if order == "" {
		return s
	}
	s.sizes = point{max(1, p.Experts()), 1, 1, shape[1:].Len()}
	if halves {
		s.sizes[halfAxis] = 2
	}
	s.sizes[rowAxis] = shape[0] / s.sizes[expertAxis] / s.sizes[halfAxis]
	s.Shape = nil
	for dim, word := range strings.Fields(string(order)) {
		size := 1
		for _, letter := range slices.Backward([]rune(word)) {
			if axis := strings.IndexRune(axisLetters, letter); axis >= 0 {
				s.dims[axis], s.steps[axis] = dim, size
				size *= s.sizes[axis]
			}
		}
		s.Shape = append(s.Shape, size)
	}
	return s
}

// rowsSlab returns a tensor that holds some rows of p as they are.
func rowsSlab(name string, p *nn.Param, first, count int) Slab {
	shape := p.Shape()
	shape[0] = count
	return Slab{Name: name, Shape: shape, Param: p, Rows: graph.Range{Start: first, End: first + count}}
}

// axes returns the axes in the order in which they are stored.
func (s Slab) axes() (axes []int) {
	for _, letter := range s.order {
		if axis := strings.IndexRune(axisLetters, letter); axis >= 0 {
			axes = append(axes, axis)
		}
	}
	return axes
}

// inOrder reports whether the tensor's elements follow one another as the parameter's do.
func (s Slab) inOrder() bool { return slices.IsSorted(s.axes()) }

// Transposed reports whether the tensor has each expert's matrix as [in out].
func (s Slab) Transposed() bool {
	return s.steps[columnAxis] > 0 && s.dims[columnAxis] < s.dims[rowAxis]
}

// StoredRow returns the place of one of the parameter's rows among the outputs that the tensor holds, counted through
// one expert after another.
func (s Slab) StoredRow(row int) int {
	if !strings.Contains(string(s.order), "rh") {
		return row - s.Rows.Start
	}
	at := s.locate(row)
	return (at[expertAxis]*s.sizes[rowAxis]+at[rowAxis])*s.sizes[halfAxis] + at[halfAxis]
}

func (s Slab) locate(row int) point {
	rows, halves := s.sizes[rowAxis], s.sizes[halfAxis]
	return point{row / rows / halves, row / rows % halves, row % rows}
}

// Batch returns how many of the parameter's rows must be at hand together for the tensor to be written from start to
// end: 1, those of an expert, or all.
func (s Slab) Batch() int {
	switch {
	case s.inOrder():
		return 1
	case strings.HasPrefix(string(s.order), "e"):
		return s.sizes[halfAxis] * s.sizes[rowAxis]
	}
	return s.Rows.End
}

// Arrange puts whole batches of the parameter's rows, as float32, into the tensor's order. It may return rows itself,
// and otherwise uses the buffer, which it grows as needed.
func (s Slab) Arrange(rows []byte, buffer *[]byte) []byte {
	if s.inOrder() {
		return rows
	}
	width, size := tensor.Float32.Size(), s.sizes
	size[expertAxis] = len(rows) / width / tensor.Shape(size[halfAxis:]).Len()
	*buffer = slices.Grow((*buffer)[:0], len(rows))[:len(rows)]
	copyBlock(strided{*buffer, s.strides(s.Shape)}, strided{rows, denseStrides(size)}, size, width)
	return *buffer
}

// Fill fills what the tensor holds of part, a box of the parameter that starts at offset. read reads the tensor.
func (s Slab) Fill(read nn.Reader, offset []int, part *tensor.Tensor) error {
	size := part.Shape()
	first, end := max(offset[0], s.Rows.Start), min(offset[0]+size[0], s.Rows.End)
	if first >= end || size.Len() == 0 {
		return nil
	}
	columns := size[1:].Len()
	from := func(row int) []byte { return part.Bytes()[(row-offset[0])*columns*part.DType().Size():] }
	if s.order == "" {
		at := slices.Clone(offset)
		at[0], size[0] = first-s.Rows.Start, end-first
		return read(at, tensorIn(from(first), part.DType(), size))
	}
	reader := blockReader{Slab: s, read: read, dtype: part.DType()}
	for row, b := range s.blocks(first, end) {
		b.size[columnAxis] = columns
		if len(offset) > 1 {
			b.at[columnAxis] = offset[1]
		}
		if err := reader.fill(strided{from(row), denseStrides(b.size)}, b); err != nil {
			return err
		}
	}
	return nil
}

func tensorIn(data []byte, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	return tensor.FromBytes(dtype, data[:shape.Len()*dtype.Size()], shape...)
}

// A block is a box along the axes.
type block struct{ at, size point }

// blocks splits a range of rows into the fewest blocks, and gives each with its first row.
func (s Slab) blocks(first, end int) iter.Seq2[int, block] {
	return func(yield func(int, block) bool) {
		for row := first; row < end; {
			b, rows := block{s.locate(row), point{1, 1, 1}}, 1
			for axis := rowAxis; axis >= expertAxis; axis-- {
				b.size[axis] = min(s.sizes[axis]-b.at[axis], (end-row)/rows)
				rows *= b.size[axis]
				if b.size[axis] < s.sizes[axis] {
					break
				}
			}
			if !yield(row, b) {
				return
			}
			row += rows
		}
	}
}

// bounds returns the smallest box of the tensor that holds a block.
func (s Slab) bounds(b block) (offset []int, size tensor.Shape) {
	offset, size = make([]int, len(s.Shape)), slices.Repeat(tensor.Shape{1}, len(s.Shape))
	for axis, dim := range s.dims {
		offset[dim] += b.at[axis] * s.steps[axis]
		size[dim] += (b.size[axis] - 1) * s.steps[axis]
	}
	return offset, size
}

// strides returns how many elements apart the steps along each axis are, in a box of the tensor.
func (s Slab) strides(size tensor.Shape) (strides point) {
	for axis, dim := range s.dims {
		strides[axis] = s.steps[axis] * size[dim+1:].Len()
	}
	return strides
}

// rearrangeElements is about how many elements are held at a time while they are read and put in order.
const rearrangeElements = 256 << 10

type blockReader struct {
	Slab
	read   nn.Reader
	dtype  tensor.DType
	buffer []byte
}

// fill halves a large block along the tensor's slowest axis, so that each read is one long run of the file.
func (r *blockReader) fill(dst strided, b block) error {
	offset, size := r.bounds(b)
	if r.inOrder() {
		return r.read(offset, tensorIn(dst.data, r.dtype, size))
	}
	width := r.dtype.Size()
	if size.Len() > rearrangeElements {
		axes := r.axes()
		axis := axes[slices.IndexFunc(axes, func(axis int) bool { return b.size[axis] > 1 })]
		near, far := b, b
		near.size[axis] /= 2
		far.at[axis], far.size[axis] = b.at[axis]+near.size[axis], b.size[axis]-near.size[axis]
		if err := r.fill(dst, near); err != nil {
			return err
		}
		return r.fill(strided{dst.data[near.size[axis]*dst.strides[axis]*width:], dst.strides}, far)
	}
	r.buffer = slices.Grow(r.buffer[:0], size.Len()*width)
	stored := tensorIn(r.buffer, r.dtype, size)
	if err := r.read(offset, stored); err != nil {
		return err
	}
	copyBlock(dst, strided{stored.Bytes(), r.strides(size)}, b.size, width)
	return nil
}
