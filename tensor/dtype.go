package tensor

import "fmt"

// DType is the type of a tensor's elements. The zero value is not a valid type.
type DType uint8

// The element types.
const (
	Float32 DType = iota + 1
	BFloat16
	Float16
	Int32
	// Uint8 holds the codes of a Quantization. No arithmetic applies to it.
	Uint8
)

var dtypes = [...]struct {
	name string
	size int
}{
	Float32:  {"float32", 4},
	BFloat16: {"bfloat16", 2},
	Float16:  {"float16", 2},
	Int32:    {"int32", 4},
	Uint8:    {"uint8", 1},
}

// Size returns the bytes that one element takes, or 0 for an invalid type.
func (d DType) Size() int {
	if int(d) >= len(dtypes) {
		return 0
	}
	return dtypes[d].size
}

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d == Float32 || d == BFloat16 || d == Float16 }

// String returns the type's name as PyTorch spells it.
func (d DType) String() string {
	if d.Size() == 0 {
		return fmt.Sprintf("DType(%d)", uint8(d))
	}
	return dtypes[d].name
}

// Wider returns the narrowest type that holds every value of the float types a and b.
func Wider(a, b DType) DType {
	if a == b {
		return a
	}
	return Float32
}
