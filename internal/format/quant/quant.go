// Package quant defines the bits of each tensor.Quantization, in plain Go.
//
// In every format, codes and scales that are all zero decode to zeros, finite values stay finite,
// a block with an infinity or a NaN decodes to nothing but those, and values that came from Decode
// are encoded exactly.
package quant

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

const (
	signBit  = 1 << 31
	infinity = 0x7f800000 // also the mask of a float32's exponent
)

// CodeBytes returns the bytes that the codes of a row's first n elements take.
func CodeBytes(q tensor.Quantization, n int) int { return (n*q.Bits() + 7) / 8 }

// Blocks returns the number of scales of a row's first n elements, in blocks of the default size.
func Blocks(n int) int { return arith.CeilDiv(n, tensor.BlockSize) }

// Levels returns what each code of a format for weights stands for, before scaling. It must not be changed.
// The formats for an optimizer's moments have none.
func Levels(q tensor.Quantization) []float32 {
	switch q.Kind() {
	case tensor.NF4:
		return nf4Levels[:]
	case tensor.Int8:
		return int8Levels
	case tensor.FP4:
		return fp4.levels
	case tensor.FP8:
		return fp8.levels
	}
	return nil
}

// Encode quantizes a row, or a run of its blocks. It panics if codes or scales is too short.
func Encode(q tensor.Quantization, codes []byte, scales []float32, row []float32) {
	for i := range q.Blocks(len(row)) {
		codes, values := block(q, codes, row, i)
		switch largest := largestMagnitude(values); q.Kind() {
		case tensor.NF4:
			scales[i] = encodeNF4(codes, values, largest)
		case tensor.Int8:
			scales[i] = encodeInt8(codes, values, largest)
		case tensor.E4M3:
			scales[i] = encodeE4M3(codes, values, largest)
		case tensor.UE5M3:
			scales[i] = encodeUE5M3(codes, values, largest)
		case tensor.FP4:
			scales[i] = fp4.encode(codes, values, largest)
		case tensor.FP8:
			scales[i] = fp8.encode(codes, values, largest)
		default:
			panic(fmt.Sprintf("quant: cannot encode as %v", q))
		}
	}
}

// Decode expands a row, or a run of its blocks. It panics if codes or scales is too short.
func Decode(q tensor.Quantization, row []float32, codes []byte, scales []float32) {
	levels := Levels(q)
	for i := range q.Blocks(len(row)) {
		switch codes, values := block(q, codes, row, i); {
		case levels != nil:
			LookUp(values, levels, codes, 0, scales[i])
		case q.Kind() == tensor.E4M3:
			decodeE4M3(values, codes, scales[i])
		case q.Kind() == tensor.UE5M3:
			decodeUE5M3(values, codes, scales[i])
		default:
			panic(fmt.Sprintf("quant: cannot decode %v", q))
		}
	}
}

// LookUp fills values with the scaled levels of the codes from number first on. There are 16 or 256 levels.
func LookUp(values, levels []float32, codes []byte, first int, scale float32) {
	if len(levels) == 16 {
		for i := range values {
			at := uint(first + i)
			values[i] = levels[codes[at/2]>>(^at&1*4)&15] * scale
		}
		return
	}
	table := (*[256]float32)(levels)
	for i, code := range codes[first:][:len(values)] {
		values[i] = table[code] * scale
	}
}

// block returns the codes and the values of one of a row's blocks.
func block(q tensor.Quantization, codes []byte, row []float32, index int) ([]byte, []float32) {
	from, to := index*q.Block(), min((index+1)*q.Block(), len(row))
	return codes[CodeBytes(q, from):CodeBytes(q, to):len(codes)], row[from:to]
}

func isFinite(x float32) bool { return math.Float32bits(x)&infinity != infinity }

// largestMagnitude compares bits, by which a NaN is larger than any number.
func largestMagnitude(values []float32) float32 {
	var largest uint32
	for _, x := range values {
		largest = max(largest, math.Float32bits(x)&^signBit)
	}
	return math.Float32frombits(largest)
}
