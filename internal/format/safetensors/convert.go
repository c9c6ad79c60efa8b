package safetensors

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/half"
	"github.com/shoal/shoal/tensor"
)

// bufferBytes bounds the memory of a read or write, and fits in a core's own cache.
const bufferBytes = 256 << 10

func convertible(from, to tensor.DType) bool {
	return from.IsFloat() && to.IsFloat() || from == to && from.Size() > 0
}

// convert copies as many elements as src has into dst, between convertible types.
func convert(dst []byte, to tensor.DType, src []byte, from tensor.DType) {
	switch {
	case from == to:
		copy(dst, src)
	case to == tensor.Float32:
		widen(view[float32](dst), view[uint16](src), from)
	case from == tensor.Float32:
		narrow(view[uint16](dst), view[float32](src), to)
	default:
		var wide [512]float32
		for in, out := view[uint16](src), view[uint16](dst); len(in) > 0; {
			n := min(len(in), len(wide))
			widen(wide[:n], in[:n], from)
			narrow(out[:n], wide[:n], to)
			in, out = in[n:], out[n:]
		}
	}
}

// Narrow stores values at the start of dst as a file does, in a float type.
func Narrow(dst []byte, to tensor.DType, values []float32) {
	if to == tensor.Float32 {
		copy(view[float32](dst), values)
	} else {
		narrow(view[uint16](dst), values, to)
	}
}

// widen and narrow have a loop for each type so that the conversions are inlined.
func widen(dst []float32, src []uint16, from tensor.DType) {
	dst = dst[:len(src)]
	if from == tensor.BFloat16 {
		for i, bits := range src {
			dst[i] = half.FromBFloat16(bits)
		}
		return
	}
	for i, bits := range src {
		dst[i] = half.FromFloat16(bits)
	}
}

func narrow(dst []uint16, src []float32, to tensor.DType) {
	dst = dst[:len(src)]
	if to == tensor.BFloat16 {
		for i, x := range src {
			dst[i] = half.ToBFloat16(x)
		}
		return
	}
	for i, x := range src {
		dst[i] = half.ToFloat16(x)
	}
}

// view reinterprets bytes. Every supported CPU is little-endian, like the format, and
// allows unaligned access.
func view[T uint16 | float32](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(element)))
}
