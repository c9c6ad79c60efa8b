package cpu

import (
	"fmt"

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

func ropeArgs(c *call) *kernel.RopeArgs {
	x := &c.args[0]
	return &kernel.RopeArgs{
		Tokens: x.shape[0], Heads: x.shape[1], HeadDim: x.shape[2], Inverse: c.Attr.(bool),
		X: x.Buf, Out: c.results[0].Buf, Cos: c.args[1].Float32s(), Sin: c.args[2].Float32s(),
	}
}

func attentionArgs(c *call) *kernel.AttentionArgs {
	attr, q, k, forward := c.Attr.(ir.Attending), &c.args[0], &c.args[1], c.results
	args := &kernel.AttentionArgs{
		Tokens: q.shape[0], Heads: q.shape[1], KVHeads: k.shape[1], HeadDim: q.shape[2],
		Scale: attr.Scale, Dropout: attr.Dropout, Window: attr.Window, SoftCap: attr.SoftCap,
		Q: q.Buf, K: k.Buf, V: c.args[2].Buf, Positions: c.args[3].Int32s(), Keys: c.args[4].Int32s(),
	}
	if c.Op == ir.AttentionGrad {
		forward, args.DOut = c.args[5:], c.args[7].Buf
		args.DQ, args.DK, args.DV = c.results[0].Buf, c.results[1].Buf, c.results[2].Buf
	}
	args.Out, args.LogSumExp = forward[0].Buf, forward[1].Float32s()
	return args
}

func attentionScratch(c *call) int { return c.kernels.AttentionScratch(attentionArgs(c), c.threads) }

func runAttention(c *call) error {
	args := attentionArgs(c)
	for t, position := range args.Positions {
		if position != 0 && (t == 0 || position != args.Positions[t-1]+1) {
			return fmt.Errorf("token %d has position %d; positions count up from 0 in each document", t, position)
		}
	}
	c.kernels.Attention(c.pool, c.scratch, args)
	return nil
}

func cachedAttentionArgs(c *call) *kernel.CachedAttentionArgs {
	attr, q, cache := c.Attr.(ir.Attending), &c.args[0], &c.results[1]
	return &kernel.CachedAttentionArgs{
		Tokens: q.shape[0], Heads: q.shape[1], HeadDim: q.shape[2], KVHeads: cache.shape[0], Capacity: cache.shape[1],
		Scale: attr.Scale, Window: attr.Window, SoftCap: attr.SoftCap,
		Q: q.Buf, K: c.args[1].Buf, V: c.args[2].Buf, Out: c.results[0].Buf, Keys: cache.Buf, Values: c.results[2].Buf,
	}
}

func cachedAttentionScratch(c *call) int {
	return c.kernels.CachedAttentionScratch(cachedAttentionArgs(c), c.threads)
}

func runCachedAttention(c *call) error {
	args, positions := cachedAttentionArgs(c), c.args[3].Int32s()
	if err := checkIndices("position", positions, args.Capacity); err != nil {
		return err
	}
	for t, position := range positions {
		if t == 0 {
			args.Past = int(position)
		} else if int(position) != args.Past+t {
			return fmt.Errorf("token %d has position %d; positions count up by one", t, position)
		}
	}
	c.copyUnlessSame(args.Keys.Data, c.args[4].Data)
	c.copyUnlessSame(args.Values.Data, c.args[5].Data)
	c.kernels.CachedAttention(c.pool, c.scratch, args)
	return nil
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
