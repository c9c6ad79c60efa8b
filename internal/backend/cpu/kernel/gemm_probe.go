package kernel

import (
	"slices"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// probeProducts reads B in every format and both orders.
func (p *prober) probeProducts() {
	const side = 35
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
		p.MatMul(p.thread, p.scratch(p.MatMulScratch(args, 1)), args)
		p.record(out...)
	}
	for _, stored := range operands {
		for _, b := range []Operand{stored, stored.transpose()} {
			as := []Operand{operands[0]}
			if b.readsAsBFloat16() {
				as = append(as, stored)
			}
			for _, a := range as {
				multiply(1, side, a, b)
				multiply(1, side, a.transpose(), b) // which packs B
				if b.Transposed && b.Format == 0 && b.Round == 0 {
					multiply(9, side, a, b) // which spreads it
				}
			}
		}
	}
	multiply(side, probeLength, operands[0], Operand{Buf: p.random(tensor.Float32, side*probeLength), Stride: probeLength})
}
