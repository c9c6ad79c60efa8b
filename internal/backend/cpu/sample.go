package cpu

import (
	"fmt"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func sampleArgs(c *call) *kernel.SampleArgs {
	logits, adjusted := &c.args[ir.LogitsArg], &c.args[ir.AdjustedArg]
	floats := func(arg int) []float32 { return c.args[arg].Float32s() }
	ints := func(arg int) []int32 { return c.args[arg].Int32s() }
	return &kernel.SampleArgs{
		Rows: logits.shape[0], Vocabulary: logits.shape[1], Adjustments: adjusted.shape[1], MaxTop: c.Attr.(int),
		Logits: logits.Float32s(), Keys: ints(ir.DrawKeysArg), LogScale: floats(ir.LogScaleArg), Top: ints(ir.TopArg),
		Temperature: floats(ir.TemperatureArg), TopK: ints(ir.TopKArg), TopP: floats(ir.TopPArg), MinP: floats(ir.MinPArg),
		Adjusted: adjusted.Int32s(), Penalty: floats(ir.PenaltyArg), Bias: floats(ir.BiasArg),
		IDs: c.results[0].Int32s(), LogProbs: c.results[1].Float32s(),
		TopIDs: c.results[2].Int32s(), TopLogProbs: c.results[3].Float32s(),
	}
}

func sampleScratch(c *call) int { return c.kernels.SampleScratch(sampleArgs(c), c.threads) }

func runSample(c *call) error {
	args := sampleArgs(c)
	for at, id := range args.Adjusted {
		if id < -1 || int(id) >= args.Vocabulary {
			return fmt.Errorf("adjusted id %d, in row %d, is outside [0, %d)", id, at/args.Adjustments, args.Vocabulary)
		}
	}
	c.kernels.Sample(c.pool, c.scratch, args)
	return nil
}
