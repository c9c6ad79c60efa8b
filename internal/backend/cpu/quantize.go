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

func quantizeScratch(c *call) int { return c.kernels.QuantizeScratch(quantizeArgs(c), c.threads) }

func runQuantize(c *call) error {
	if c.Op == ir.Quantize {
		c.kernels.Quantize(c.pool, c.scratch, quantizeArgs(c))
	} else {
		c.kernels.Dequantize(c.pool, c.scratch, quantizeArgs(c))
	}
	return nil
}
