package gguf

import (
	"errors"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/half"
)

// Type is how a tensor's values are stored.
type Type uint32

// The types, with ggml's codes.
const (
	F32  Type = 0
	F16  Type = 1
	Q4   Type = 2 // q4_0
	Q8   Type = 8 // q8_0
	BF16 Type = 30
)

// blockSize is how many neighbours in a row share a quantized type's scale.
const blockSize = 32

// Fits reports whether rows of that length can have the type.
func (t Type) Fits(row int) bool { return t != Q4 && t != Q8 || row%blockSize == 0 }

func (t Type) bytes(elements int) int64 {
	perBlock := map[Type]int64{
		F32: 4 * blockSize, F16: 2 * blockSize, BF16: 2 * blockSize, Q8: 2 + blockSize, Q4: 2 + blockSize/2,
	}
	return int64(elements) * perBlock[t] / blockSize
}

// The errors of values that cannot be stored.
var (
	ErrNotFinite = errors.New("a value is not finite")
	ErrTooLarge  = errors.New("a value is too large for float16")
)

const maxFloat16 = 65504

func (t Type) encode(dst []byte, values []float32) ([]byte, error) {
	limit := map[Type]float32{
		F32: math.MaxFloat32, BF16: math.MaxFloat32, F16: maxFloat16, Q8: 127 * maxFloat16, Q4: 8 * maxFloat16,
	}[t]
	for _, x := range values {
		if abs(x) <= limit {
			continue
		}
		if abs(x) <= math.MaxFloat32 {
			return dst, ErrTooLarge
		}
		return dst, ErrNotFinite
	}
	for block := range slices.Chunk(values, blockSize) {
		switch t {
		case Q8:
			dst = appendQ8(dst, block)
		case Q4:
			dst = appendQ4(dst, block)
		default:
			dst = t.appendFloats(dst, block)
		}
	}
	return dst, nil
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

func (t Type) appendFloats(dst []byte, values []float32) []byte {
	for _, x := range values {
		switch t {
		case F16:
			dst = order.AppendUint16(dst, half.ToFloat16(x))
		case BF16:
			dst = order.AppendUint16(dst, half.ToBFloat16(x))
		default:
			dst = order.AppendUint32(dst, math.Float32bits(x))
		}
	}
	return dst
}

// extreme returns the first of the values that are furthest from 0.
func extreme(block []float32) (furthest float32) {
	for _, x := range block {
		if abs(x) > abs(furthest) {
			furthest = x
		}
	}
	return furthest
}

// appendScale also returns what turns a value into a multiple of the scale.
func appendScale(dst []byte, scale float32) (_ []byte, inverse float32) {
	inverse = 1 / scale
	if abs(inverse) > math.MaxFloat32 {
		inverse = 0
	}
	return order.AppendUint16(dst, half.ToFloat16(scale)), inverse
}

func appendQ8(dst []byte, block []float32) []byte {
	dst, inverse := appendScale(dst, abs(extreme(block))/127)
	for _, x := range block {
		dst = append(dst, byte(int8(math.Round(float64(x*inverse)))))
	}
	return dst
}

// appendQ4 gives the extreme value the level -8, which has no positive twin. A byte holds values 16 places apart.
func appendQ4(dst []byte, block []float32) []byte {
	dst, inverse := appendScale(dst, extreme(block)/-8)
	code := func(x float32) byte { return byte(min(15, int(float32(x*inverse)+8.5))) }
	for i, x := range block[:blockSize/2] {
		dst = append(dst, code(x)|code(block[blockSize/2+i])<<4)
	}
	return dst
}
