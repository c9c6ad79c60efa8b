package tensor

import (
	"fmt"

	"github.com/shoal/shoal/internal/base/arith"
)

// Quantization is a way to store a float matrix in few bits. Each row is cut into blocks, the
// last of which may be short. An element is what its code stands for, times its block's Float32
// scale. A code is a Uint8 or half of one, and the first of a pair is in the high half of their
// byte. The zero value means no quantization.
type Quantization uint8

// The kinds of code, each in blocks of BlockSize.
const (
	// NF4 is QLoRA's 4-bit NormalFloat, scaled by about the block's largest magnitude, of
	// either sign.
	NF4 Quantization = iota + 1
	// Int8 is a signed integer, scaled so that the block's largest magnitude is 127.
	Int8
	// E4M3 is a float with a sign, 4 bits of exponent and 3 of mantissa, scaled by a power of 2.
	E4M3
	// UE5M3 is E4M3 with a fifth bit of exponent in place of the sign, for squares.
	UE5M3
	// FP4 is the E2M1 float of published models: in blocks of 32 it holds MXFP4, and of 16 NVFP4.
	FP4
	// FP8 is the E4M3 float of published models, which has subnormals and ends at 448.
	FP8
)

// BlockSize is the most elements that share a scale, and the number that do by default.
const BlockSize = 64

const (
	leastBlock = 16
	// The bits of a Quantization above those of its kind count how often BlockSize is halved.
	kindBits = 4
)

// InBlocks returns q with the largest blocks, of 64, 32 or 16 elements, that divide size. It
// returns 0 if there are none.
func (q Quantization) InBlocks(size int) Quantization {
	for halvings := range Quantization(3) {
		if size%(BlockSize>>halvings) == 0 {
			return q.Kind() | halvings<<kindBits
		}
	}
	return 0
}

// Kind returns the constant that names q's codes.
func (q Quantization) Kind() Quantization { return q & (1<<kindBits - 1) }

// Valid reports whether q is one of the constants, or came from InBlocks.
func (q Quantization) Valid() bool {
	return NF4 <= q.Kind() && q.Kind() <= FP8 && q.Block() >= leastBlock
}

// Block returns the number of elements that share a scale.
func (q Quantization) Block() int { return BlockSize >> (q >> kindBits) }

// Blocks returns the number of scales of a row's first n elements.
func (q Quantization) Blocks(n int) int { return arith.CeilDiv(n, q.Block()) }

// Bits returns the size of a code: 4 or 8.
func (q Quantization) Bits() int {
	if kind := q.Kind(); kind == NF4 || kind == FP4 {
		return 4
	}
	return 8
}

// Shapes returns the shapes of the codes and the scales of a matrix.
func (q Quantization) Shapes(rows, columns int) (codes, scales Shape) {
	return Shape{rows, arith.CeilDiv(columns*q.Bits(), 8)}, Shape{rows, q.Blocks(columns)}
}

// String returns the name in lower case, and the size of a block unless that is BlockSize.
func (q Quantization) String() string {
	names := [...]string{"none", "nf4", "int8", "e4m3", "ue5m3", "fp4", "fp8"}
	switch {
	case int(q) < len(names):
		return names[q]
	case q.Valid():
		return fmt.Sprintf("%v/%d", q.Kind(), q.Block())
	}
	return fmt.Sprintf("Quantization(%d)", uint8(q))
}
