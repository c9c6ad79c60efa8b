package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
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

func lossArgs(c *call) *kernel.LossArgs {
	x, weight, stats := &c.args[0], &c.args[1], c.results
	args := &kernel.LossArgs{
		Rows: x.shape[0], Width: x.shape[1], Vocab: weight.shape[0], Stats: true, SoftCap: c.Attr.(ir.Softmax).SoftCap,
		X: x.Buf, Weight: operand(weight, 0, false, c.Attr.(ir.Softmax).As), Labels: c.args[2].Int32s(),
	}
	if c.Op == ir.LinearSoftmaxGrad {
		stats, args.Stats = c.results[2:], c.Args[3] == nil
		args.LogSumExp, args.DLogSumExp, args.DPicked = c.args[3].Float32s(), c.args[4].Float32s(), c.args[5].Float32s()
		args.DX, args.DWeight, args.DWeightAddend = c.results[0].Buf, c.results[1].Float32s(), c.args[6].Float32s()
		args.WantDX, args.WantDWeight = c.Results[0] != nil, c.Results[1] != nil
	}
	if args.Stats {
		args.LogSumExp, args.Picked = stats[0].Float32s(), stats[1].Float32s()
	}
	return args
}

// labelBytes is the part of the scratch that holds the labels as rows of this rank's weight.
func labelBytes(c *call) int { return passes.Align(4 * c.args[2].shape.Len()) }

func lossScratch(c *call) int { return labelBytes(c) + c.kernels.LossScratch(lossArgs(c), c.threads) }

func runLoss(c *call) error {
	args, attr := lossArgs(c), c.Attr.(ir.Softmax)
	first, classes := c.window(attr.Window, args.Vocab)
	if err := checkIndices("label", args.Labels, classes); err != nil && !attr.SomeClasses {
		return err
	}
	rows := kernel.Buf{DType: tensor.Int32, Data: c.scratch}.Int32s()[:args.Rows]
	for i, label := range args.Labels {
		rows[i] = label - int32(first)
	}
	args.Labels = rows
	c.kernels.Loss(c.pool, c.scratch[labelBytes(c):], args)
	return nil
}
