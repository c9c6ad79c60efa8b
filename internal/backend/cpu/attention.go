package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func ropeArgs(c *call) *kernel.RopeArgs {
	attr, x, cos := c.Attr.(ir.Rotation), &c.args[0], &c.args[1]
	return &kernel.RopeArgs{
		Tokens: x.shape[0], Heads: x.shape[1], HeadDim: x.shape[2],
		Before: attr.Offset, After: x.shape[2] - attr.Offset - 2*cos.shape[1], Adjacent: attr.Adjacent, Inverse: attr.Inverse,
		X: x.Buf, Out: c.results[0].Buf, Cos: cos.Float32s(), Sin: c.args[2].Float32s(),
	}
}

func attentionPicks(c *call) kernel.Picks {
	if c.Args[ir.PicksArg] == nil {
		return kernel.Picks{}
	}
	picks := &c.args[ir.PicksArg]
	return kernel.Picks{BlockSize: c.Attr.(ir.Attending).BlockSize, Count: picks.shape[1], Blocks: picks.Int32s()}
}

func attentionArgs(c *call) *kernel.AttentionArgs {
	attr, q, v, forward := c.Attr.(ir.Attending), &c.args[ir.QArg], &c.args[ir.VArg], c.results
	args := &kernel.AttentionArgs{
		Tokens: q.shape[0], Heads: q.shape[1], KVHeads: v.shape[1], HeadDim: q.shape[2], ValueDim: v.shape[2],
		Scale: attr.Scale, Dropout: attr.Dropout, Window: attr.Window, Chunk: attr.Chunk, SoftCap: attr.SoftCap,
		Branches: attr.Branches,
		Q:        q.Buf, K: c.args[ir.KArg].Buf, V: v.Buf, Sinks: c.args[ir.SinksArg].Float32s(), Picks: attentionPicks(c),
		Positions: c.args[ir.PositionsArg].Int32s(), Keys: c.args[ir.SeedsArg].Int32s(),
	}
	if c.Op == ir.AttentionGrad {
		forward, args.DOut = c.args[ir.OutArg:], c.args[ir.DOutArg].Buf
		args.DQ, args.DK, args.DV, args.DSinks = c.results[0].Buf, c.results[1].Buf, c.results[2].Buf, c.results[3].Float32s()
	}
	args.Out, args.LogSumExp = forward[0].Buf, forward[1].Float32s()
	return args
}

func attentionScratch(c *call) int { return c.kernels.AttentionScratch(attentionArgs(c), c.threads) }

func runAttention(c *call) error {
	args := attentionArgs(c)
	if err := kernel.CheckPositions(args.Positions, args.Branches); err != nil {
		return err
	}
	c.kernels.Attention(c.pool, c.scratch, args)
	return nil
}

func pickBlocksArgs(c *call) *kernel.PickBlocksArgs {
	attr, q := c.Attr.(ir.Picking), &c.args[0]
	args := &kernel.PickBlocksArgs{
		Tokens: q.shape[0], Heads: q.shape[1], HeadDim: q.shape[2], Q: q.Buf, Keys: c.args[1].Buf, Positions: c.args[2].Int32s(),
		Picks: kernel.Picks{BlockSize: attr.BlockSize, Count: attr.Count, Blocks: c.results[0].Int32s()},
	}
	if c.Op == ir.PagedPickBlocks {
		args.Pages, args.Cache = pagesOf(&c.args[4], c.args[3].shape[1]), c.results[1].Buf
	}
	return args
}

func pickBlocksScratch(c *call) int { return c.kernels.PickBlocksScratch(pickBlocksArgs(c), c.threads) }

func runPickBlocks(c *call) error {
	args := pickBlocksArgs(c)
	if err := kernel.CheckPositions(args.Positions, false); err != nil {
		return err
	}
	c.kernels.PickBlocks(c.pool, c.scratch, args)
	return nil
}
