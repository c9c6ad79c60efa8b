package kernel

import (
	"slices"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// probeProducts reads B in every format and both orders.
func (p *prober) probeProducts() {
	const side = 19
	var operands []Operand
	for _, dtype := range floatTypes() {
		operands = append(operands, Operand{Buf: p.random(dtype, side*side), Stride: side})
		if dtype != tensor.Float32 {
			operands = append(operands, Operand{Buf: operands[0].Buf, Stride: side, Round: dtype})
		}
	}
	for _, format := range []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.FP8} {
		codes := Buf{tensor.Uint8, p.random(tensor.Float32, side*side).Data[:side*quant.CodeBytes(format, side)]}
		scales := p.floats(side)
		for i := range scales {
			scales[i] /= slices.Max(quant.Levels(format))
		}
		operands = append(operands, Operand{Buf: codes, Stride: side, Format: format, Scales: scales})
	}
	multiply := func(m, n int, a, b Operand) {
		out := p.floats(m * n)
		args := &MatMulArgs{M: m, N: n, K: side, A: a, B: b, Out: out, OutStride: n, Addend: out}
		if m == 1 {
			p.RowProduct(p.thread, p.scratch(p.RowProductScratch(args, 1)), args)
		} else {
			p.MatMul(p.thread, p.scratch(p.MatMulScratch(args, 1)), args)
		}
		p.record(out...)
	}
	for _, b := range operands {
		for _, rows := range []int{1, 2} {
			multiply(rows, side, operands[0], b)
			multiply(rows, side, operands[0], b.transpose())
		}
		if b.readsAsBFloat16() {
			multiply(2, side, b, b)
			multiply(2, side, b.transpose(), b.transpose())
		}
	}
	multiply(side, probeLength, operands[0], Operand{Buf: p.random(tensor.Float32, side*probeLength), Stride: probeLength})
}
