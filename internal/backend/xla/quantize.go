package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// This file follows package quant, which defines the formats. Matrices are handled as [rows blocks size].

const (
	signBit, exponentBits = 1 << 31, 0x7f800000
	droppedBits           = 20       // of a float32, in an 8-bit float
	twoBits               = 128 << 3 // what is left of the number 2
)

// topCode returns the largest magnitude code of an 8-bit float.
func topCode(format tensor.Quantization) int {
	if format == tensor.E4M3 {
		return 0x7f
	}
	return 0xff
}

func inBlocks(x hlo.Value, format tensor.Quantization) hlo.Value {
	blocks := format.Blocks(x.Dims[1])
	return x.Fit(1, blocks*format.Block()).Reshape(x.Dims[0], blocks, format.Block())
}

func inRows(x hlo.Value, columns int) hlo.Value {
	return x.Reshape(x.Dims[0], tensor.Shape(x.Dims[1:]).Len()).Fit(1, columns)
}

func perBlock(x, like hlo.Value) hlo.Value { return x.Spread(like.Dims, 0, 1) }

func (l *lowering) levels(format tensor.Quantization, codes hlo.Value) hlo.Value {
	levels := quant.Levels(format)
	return l.Constant(tensor.FromFloat32s(levels, len(levels))).Take(0, codes.To(hlo.I32))
}

func (l *lowering) dequantize(n *ir.Node, args []hlo.Value) hlo.Value {
	codes, scales, q := args[0].To(hlo.U32), args[1], n.Attr.(ir.Quantized)
	if q.Format.Bits() == 4 {
		codes = codes.Reshape(codes.Dims[0], codes.Dims[1], 1)
		codes = inRows(hlo.Concat(2, codes.Right(4), codes.And(15)), q.Columns)
	}
	codes = inBlocks(codes, q.Format)
	var values hlo.Value
	switch top := topCode(q.Format.Kind()); q.Format.Kind() {
	case tensor.NF4, tensor.FP4, tensor.FP8:
		values = l.levels(q.Format, codes)
	case tensor.Int8:
		values = codes.Apply("xor", 0x80).To(hlo.F32).Sub(0x80)
	default:
		magnitude := codes.And(top)
		bits := magnitude.Add(twoBits-1-top).Left(droppedBits).Where(magnitude.AtLeast(1), 0)
		values = bits.Or(codes.And(0xff &^ top).Left(24)).As(hlo.F32)
	}
	return inRows(values.Mul(perBlock(scales, values)), q.Columns)
}

func (l *lowering) quantize(n *ir.Node, args []hlo.Value) []hlo.Value {
	q := n.Attr.(ir.Quantized)
	x := inBlocks(args[0].To(hlo.F32), q.Format)
	largest := x.As(hlo.U32).And(signBit - 1).Largest(2) // by their bits, a NaN is larger than any number
	finite := largest.Less(exponentBits)
	var codes, scales hlo.Value
	switch q.Format {
	case tensor.NF4:
		usable := finite.And(largest.AtLeast(1))
		scales = l.bestNF4Scale(x, largest.As(hlo.F32)).Where(usable, largest.As(hlo.F32))
		const zero = 7
		pairs := nearestNF4(x, scales).Where(perBlock(usable, x), zero).Reshape(x.Dims[0], x.Dims[1]*tensor.BlockSize/2, 2)
		codes = pairs.Slice(2, 0, 1).Left(4).Or(pairs.Slice(2, 1, 2))
	case tensor.Int8:
		// In float32, XLA would multiply by the rounded reciprocal.
		scales = largest.As(hlo.F32).To(hlo.F64).Div(math.MaxInt8).To(hlo.F32)
		scales = scales.Min(quant.MaxInt8Scale).Max(quant.MinInt8Scale).Where(finite, largest.As(hlo.F32))
		codes = scaled(x, scales).Apply("round_nearest_even").To(hlo.I32).And(0xff).Where(perBlock(finite, x), 0)
	default:
		codes, scales = l.encodeFloats(x, largest, q.Format)
	}
	return []hlo.Value{inRows(codes, quant.CodeBytes(q.Format, q.Columns)), scales}
}

func (l *lowering) encodeFloats(x, largest hlo.Value, format tensor.Quantization) (codes, scales hlo.Value) {
	const leastNormal, doubled = 1 << 23, 8
	top, power := topCode(format), largest.And(exponentBits).Max(leastNormal)
	factor := l.Scalar(hlo.U32, exponentBits).Sub(power).As(hlo.F32) // twice the scale's reciprocal
	rounded := x.Mul(perBlock(factor, x)).As(hlo.U32).And(signBit - 1).Add(1 << (droppedBits - 1)).Right(droppedBits)
	codes = rounded.As(hlo.I32).Sub(doubled + twoBits - 1 - top).Min(top).Max(0)
	if format == tensor.E4M3 {
		return codes.Or(x.As(hlo.I32).Right(24).And(0x80)), power.As(hlo.F32)
	}
	return codes.Max(1).Where(l.Scalar(hlo.F32, 0).Less(x), 0), power.As(hlo.F32)
}

func scaled(x, scales hlo.Value) hlo.Value {
	return x.To(hlo.F64).Div(perBlock(scales.To(hlo.F64), x))
}

func nearestNF4(x, scales hlo.Value) (codes hlo.Value) {
	levels, x := quant.Levels(tensor.NF4), scaled(x, scales)
	for i := range len(levels) - 1 {
		above := x.AtLeast(math.Nextafter((float64(levels[i])+float64(levels[i+1]))/2, 2)).To(hlo.I32)
		if i > 0 {
			above = above.Add(codes)
		}
		codes = above
	}
	return codes
}

func (l *lowering) bestNF4Scale(x, largest hlo.Value) hlo.Value {
	best, least := largest, l.Full(hlo.Type{Element: hlo.F64, Dims: largest.Dims}, math.Inf(1))
	for _, share := range quant.NF4Shares() {
		scales := largest.Mul(float64(share))
		miss := l.levels(tensor.NF4, nearestNF4(x, scales)).Mul(perBlock(scales, x)).To(hlo.F64).Sub(x.To(hlo.F64))
		squares := miss.Mul(miss).Sum(2)
		better := squares.Less(least)
		best, least = scales.Where(better, best), squares.Where(better, least)
	}
	return best
}
