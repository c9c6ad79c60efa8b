package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Quantize stores the matrix x in few bits, as NF4, Int8, E4M3 or UE5M3. It has no gradient.
func Quantize(x Value, format tensor.Quantization) (codes, scales Value) {
	columns := x.Dim(1).Size()
	both := x.g.several("Quantize", 2, []Value{x}, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.EmitAll(ir.Quantize, ir.Quantized{Format: format, Columns: columns}, args[0])
	})
	return both[0], both[1]
}

// Dequantize returns, as float32, the matrix of that many columns that codes and scales stand
// for. As the second operand of a matrix product, rounded or not, it is never held whole.
func Dequantize(codes, scales Value, format tensor.Quantization, columns int) Value {
	return apply("Dequantize", ir.Dequantize, ir.Quantized{Format: format, Columns: columns}, codes, scales)
}

// RoundStochastically keeps that many bits of each float32's mantissa, 7 for bfloat16. It rounds
// up or down at random, so that the mean is x and small changes add up instead of being lost.
// The choice depends on the int32 scalar key and the element's logical position.
func RoundStochastically(x, key Value, mantissaBits int) Value {
	for _, dim := range x.Dims() {
		key = Hash(Reshape(key, append(key.Dims(), Fixed(1))...), x.g.Iota(dim))
	}
	return apply("RoundStochastically", ir.RoundRandom, ir.Mantissa(mantissaBits), x, key)
}
