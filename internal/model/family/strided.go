package family

import (
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// strided is the elements of a block, with the distance between them along each axis.
type strided struct {
	data    []byte
	strides point
}

func denseStrides(size point) (strides point) {
	for axis := range size {
		strides[axis] = tensor.Shape(size[axis+1:]).Len()
	}
	return strides
}

// copyBlock copies elements of that many bytes, 2 or 4.
func copyBlock(dst, src strided, size point, width int) {
	if width == 2 {
		copyTiles[uint16](dst, src, size)
	} else {
		copyTiles[uint32](dst, src, size)
	}
}

// copyTiles takes a few rows and columns at a time, so that both sides of a transposition stay in the cache.
func copyTiles[T uint16 | uint32](dst, src strided, size point) {
	const tile = 32
	slow, fast := rowAxis, columnAxis
	if dst.strides[rowAxis] < dst.strides[columnAxis] {
		slow, fast = fast, slow
	}
	var at point
	for at[expertAxis] = range size[expertAxis] {
		for at[slow] = 0; at[slow] < size[slow]; at[slow] += tile {
			for at[fast] = 0; at[fast] < size[fast]; at[fast] += tile {
				for at[halfAxis] = range size[halfAxis] {
					to, from := elementsAt[T](dst, at), elementsAt[T](src, at)
					for line := range min(tile, size[slow]-at[slow]) {
						copyLine(to[line*dst.strides[slow]:], dst.strides[fast],
							from[line*src.strides[slow]:], src.strides[fast], min(tile, size[fast]-at[fast]))
					}
				}
			}
		}
	}
}

func copyLine[T any](dst []T, dstStep int, src []T, srcStep, count int) {
	for i := range count {
		dst[i*dstStep] = src[i*srcStep]
	}
}

// elementsAt returns the elements from a point on. Every supported CPU allows unaligned access.
func elementsAt[T uint16 | uint32](s strided, at point) []T {
	index := 0
	for axis, stride := range s.strides {
		index += at[axis] * stride
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(s.data))), len(s.data)/int(unsafe.Sizeof(T(0))))[index:]
}
