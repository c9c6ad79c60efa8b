package kernel

import (
	"fmt"
	"unsafe"

	"github.com/shoal/shoal/internal/base/half"
	"github.com/shoal/shoal/tensor"
)

// Buf is a run of elements, aligned to their size. One with nil Data is absent.
type Buf struct {
	DType tensor.DType
	Data  []byte
}

// Float32Buf wraps values without copying them.
func Float32Buf(values []float32) Buf { return Buf{tensor.Float32, view[byte](values)} }

// Len returns the number of elements.
func (b Buf) Len() int {
	if len(b.Data) == 0 {
		return 0
	}
	return len(b.Data) / b.DType.Size()
}

// Slice returns elements [from, to), which must lie within Len.
func (b Buf) Slice(from, to int) Buf {
	size := b.DType.Size()
	return Buf{b.DType, b.Data[from*size : to*size : len(b.Data)]}
}

// From returns the elements from an index on.
func (b Buf) From(index int) Buf { return Buf{b.DType, b.Data[index*b.DType.Size():]} }

// Float32s returns the storage of a float32 buffer, or nil for an absent one.
func (b Buf) Float32s() []float32 { return view[float32](b.bytesOf(tensor.Float32)) }

// Int32s returns the storage of an int32 buffer, or nil for an absent one.
func (b Buf) Int32s() []int32 { return view[int32](b.bytesOf(tensor.Int32)) }

func (b Buf) bytesOf(dtype tensor.DType) []byte {
	if b.Data != nil && b.DType != dtype {
		panic(fmt.Sprintf("kernel: a %v buffer used as %v", b.DType, dtype))
	}
	return b.Data
}

// At returns one element of a float buffer, widened.
func (b Buf) At(index int) float32 {
	switch b.DType {
	case tensor.BFloat16:
		return half.FromBFloat16(view[uint16](b.Data)[index])
	case tensor.Float16:
		return half.FromFloat16(view[uint16](b.Data)[index])
	}
	return b.Float32s()[index]
}

// SetAt rounds x into one element of a float buffer.
func (b Buf) SetAt(index int, x float32) {
	switch b.DType {
	case tensor.BFloat16:
		view[uint16](b.Data)[index] = half.ToBFloat16(x)
	case tensor.Float16:
		view[uint16](b.Data)[index] = half.ToFloat16(x)
	default:
		b.Float32s()[index] = x
	}
}

// roundTo returns the value nearest to x that a 16-bit float type holds, and x for any other type.
func roundTo(dtype tensor.DType, x float32) float32 {
	switch dtype {
	case tensor.BFloat16:
		return half.FromBFloat16(half.ToBFloat16(x))
	case tensor.Float16:
		return half.FromFloat16(half.ToFloat16(x))
	}
	return x
}

// view reinterprets a slice's memory. Nil stays nil.
func view[To, From any](values []From) []To {
	var from From
	var to To
	length := uintptr(len(values)) * unsafe.Sizeof(from) / unsafe.Sizeof(to)
	if length == 0 && values != nil {
		return []To{}
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(values))), length)
}

func requireLen(what string, have, need int) {
	if have < need {
		panic(fmt.Sprintf("kernel: %s has length %d, but needs %d", what, have, need))
	}
}

// carver deals out aligned pieces of scratch memory. With no memory it only adds up sizes,
// so one function both measures a layout and builds it.
type carver struct {
	memory []byte
	used   int
}

func carve[T any](c *carver, n int) []T {
	var element T
	from, size := c.used, n*int(unsafe.Sizeof(element))
	c.used += roundUp(size, 64)
	if c.memory == nil {
		return nil
	}
	return view[T](c.memory[from : from+size : len(c.memory)])[:n:n]
}
