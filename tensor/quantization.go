package tensor

import (
	"fmt"

	"github.com/shoal/shoal/internal/base/arith"
)

// Quantization is a way to store a float matrix in few bits. Each row is cut into blocks of
// BlockSize elements, the last of which may be short. An element is a Uint8 code, or half of
// one, times its block's Float32 scale. The zero value means no quantization.
type Quantization uint8

// The quantizations.
const (
	// NF4 is QLoRA's 4-bit NormalFloat, scaled by about the block's largest magnitude, of
	// either sign. The first of a pair of elements is in the high half of their byte.
	NF4 Quantization = iota + 1
	// Int8 is a signed integer, scaled so that the block's largest magnitude is 127.
	Int8
	// E4M3 is a float with a sign, 4 bits of exponent and 3 of mantissa, scaled by a power of 2.
	E4M3
	// UE5M3 is E4M3 with a fifth bit of exponent in place of the sign, for squares.
	UE5M3
)

// BlockSize is the number of elements that share a scale.
const BlockSize = 64

// Shapes returns the shapes of the codes and the scales of a matrix.
func (q Quantization) Shapes(rows, columns int) (codes, scales Shape) {
	blocks := arith.CeilDiv(columns, BlockSize)
	if q == NF4 {
		columns = (columns + 1) / 2
	}
	return Shape{rows, columns}, Shape{rows, blocks}
}

// String returns the name in lower case.
func (q Quantization) String() string {
	if names := [...]string{"none", "nf4", "int8", "e4m3", "ue5m3"}; int(q) < len(names) {
		return names[q]
	}
	return fmt.Sprintf("Quantization(%d)", uint8(q))
}
