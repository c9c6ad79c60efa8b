// Package tensor holds element types, shapes and dense row-major data in host memory.
package tensor

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/shoal/shoal/internal/base/half"
)

// Shape lists a tensor's length along each dimension. A scalar has none.
type Shape []int

// Len returns the number of elements.
func (s Shape) Len() int {
	n := 1
	for _, size := range s {
		n *= size
	}
	return n
}

// Tensor is dense row-major data in host memory. Like a slice expression, its
// constructors and accessors panic when a length or type does not match.
type Tensor struct {
	dtype DType
	shape Shape
	data  []byte
}

// New returns a tensor of zeros.
func New(dtype DType, shape ...int) *Tensor {
	size := max(Shape(shape).Len()*dtype.Size(), 0)
	aligned := make([]uint32, (size+3)/4)
	return FromBytes(dtype, view[byte](aligned)[:size], shape...)
}

// FromBytes wraps little-endian elements, aligned to their size, without copying them.
func FromBytes(dtype DType, data []byte, shape ...int) *Tensor {
	negative := slices.ContainsFunc(shape, func(size int) bool { return size < 0 })
	if dtype.Size() == 0 || negative || len(data) != Shape(shape).Len()*dtype.Size() {
		panic(fmt.Sprintf("tensor: %d bytes cannot be %v%v", len(data), dtype, shape))
	}
	return &Tensor{dtype, slices.Clone(shape), data}
}

// FromFloat32s wraps values without copying them.
func FromFloat32s(values []float32, shape ...int) *Tensor {
	return FromBytes(Float32, view[byte](values), shape...)
}

// FromInt32s wraps values without copying them.
func FromInt32s(values []int32, shape ...int) *Tensor {
	return FromBytes(Int32, view[byte](values), shape...)
}

// Scalar returns a float32 tensor with no dimensions.
func Scalar(value float32) *Tensor { return FromFloat32s([]float32{value}) }

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.dtype }

// Shape returns a copy of the shape.
func (t *Tensor) Shape() Shape { return slices.Clone(t.shape) }

// Bytes returns the tensor's own storage.
func (t *Tensor) Bytes() []byte { return t.data }

// Int32s returns the storage of an int32 tensor.
func (t *Tensor) Int32s() []int32 {
	if t.dtype != Int32 {
		panic(fmt.Sprintf("tensor: Int32s of a %v tensor", t.dtype))
	}
	return view[int32](t.data)
}

// Float32s returns the storage of a float32 tensor, and a converted copy of any other.
func (t *Tensor) Float32s() []float32 {
	switch t.dtype {
	case BFloat16:
		return convert(view[uint16](t.data), half.FromBFloat16)
	case Float16:
		return convert(view[uint16](t.data), half.FromFloat16)
	case Int32:
		return convert(t.Int32s(), func(i int32) float32 { return float32(i) })
	case Uint8:
		return convert(t.data, func(i uint8) float32 { return float32(i) })
	}
	return view[float32](t.data)
}

// To returns t if it has that type, and otherwise a converted copy. Floats round to
// the nearest float, and toward zero to an integer.
func (t *Tensor) To(dtype DType) *Tensor {
	if dtype == t.dtype {
		return t
	}
	values := t.Float32s()
	data := view[byte](values)
	switch dtype {
	case BFloat16:
		data = view[byte](convert(values, half.ToBFloat16))
	case Float16:
		data = view[byte](convert(values, half.ToFloat16))
	case Int32:
		data = view[byte](convert(values, func(x float32) int32 { return int32(x) }))
	case Uint8:
		data = convert(values, func(x float32) uint8 { return uint8(x) })
	}
	return FromBytes(dtype, data, t.shape...)
}

// String returns the type and shape, such as "float32[2 3]".
func (t *Tensor) String() string { return fmt.Sprintf("%v%v", t.dtype, []int(t.shape)) }

func convert[From, To any](values []From, each func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = each(value)
	}
	return converted
}

func view[To, From any](values []From) []To {
	if len(values) == 0 {
		return nil
	}
	first := (*To)(unsafe.Pointer(&values[0]))
	return unsafe.Slice(first, uintptr(len(values))*unsafe.Sizeof(values[0])/unsafe.Sizeof(*first))
}
