package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func quantizeArgs(c *call) *kernel.QuantizeArgs {
	values, stored := &c.args[0], c.results
	if c.Op == ir.Dequantize {
		values, stored = &c.results[0], c.args
	}
	return &kernel.QuantizeArgs{
		Format: c.Attr.(ir.Quantized).Format, Rows: values.shape[0], Columns: values.shape[1],
		Values: values.Buf, Codes: stored[0].Data, Scales: stored[1].Float32s(),
	}
}

func normArgs(c *call) *kernel.NormArgs {
	attr, x := c.Attr.(ir.Normalization), &c.args[0]
	last := len(x.shape) - 1
	args := &kernel.NormArgs{
		Rows: x.shape[:last].Len(), Width: x.shape[last], Epsilon: attr.Epsilon, Center: attr.Center,
		X: x.Buf, Weight: c.args[1].Buf,
	}
	if c.Op == ir.Norm {
		args.Bias, args.Out = c.args[2].Buf, c.results[0].Buf
	} else {
		args.DOut, args.Addend = c.args[2].Buf, c.args[3].Buf
		args.DX, args.DWeight, args.DBias = c.results[0].Buf, c.results[1].Buf, c.results[2].Buf
	}
	return args
}
