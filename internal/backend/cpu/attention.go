package cpu

import (
	"fmt"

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

func cachedAttentionArgs(c *call) *kernel.CachedAttentionArgs {
	attr, q, keys, values := c.Attr.(ir.Attending), &c.args[ir.QArg], &c.args[ir.KeysArg], &c.args[ir.ValuesArg]
	if c.Args[ir.KArg] != nil {
		keys, values = &c.results[1], &c.results[2]
	}
	return &kernel.CachedAttentionArgs{
		Tokens: q.shape[0], Heads: q.shape[1], HeadDim: q.shape[2],
		KVHeads: values.shape[0], Capacity: values.shape[1], ValueDim: values.shape[2],
		Scale: attr.Scale, Window: attr.Window, Chunk: attr.Chunk, SoftCap: attr.SoftCap,
		Q: q.Buf, K: c.args[ir.KArg].Buf, V: c.args[ir.VArg].Buf, Sinks: c.args[ir.SinksArg].Float32s(), Picks: attentionPicks(c),
		Out: c.results[0].Buf, Keys: keys.Buf, Values: values.Buf,
	}
}

func cachedAttentionScratch(c *call) int {
	return c.kernels.CachedAttentionScratch(cachedAttentionArgs(c), c.threads)
}

func runCachedAttention(c *call) (err error) {
	args := cachedAttentionArgs(c)
	args.Past, err = tokensBefore(c.args[ir.PositionsArg].Int32s(), args.Capacity)
	if err != nil {
		return err
	}
	c.copyUnlessSame(args.Keys.Data, c.args[ir.KeysArg].Data)
	c.copyUnlessSame(args.Values.Data, c.args[ir.ValuesArg].Data)
	c.kernels.CachedAttention(c.pool, c.scratch, args)
	return nil
}

// tokensBefore checks the positions of tokens that join a cache, and returns the first.
func tokensBefore(positions []int32, capacity int) (past int, err error) {
	if err := checkIndices("position", positions, capacity); err != nil {
		return 0, err
	}
	for t, position := range positions {
		if t == 0 {
			past = int(position)
		} else if int(position) != past+t {
			return 0, fmt.Errorf("token %d has position %d; positions count up by one", t, position)
		}
	}
	return past, nil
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

func runPickBlocks(c *call) (err error) {
	args := pickBlocksArgs(c)
	if c.Args[3] == nil {
		err = kernel.CheckPositions(args.Positions, false)
	} else {
		args.Past, err = tokensBefore(args.Positions, c.args[3].shape[0])
	}
	if err != nil {
		return err
	}
	if c.Args[3] != nil {
		args.Keys = c.results[1].Buf
		c.copyUnlessSame(args.Keys.Data, c.args[3].Data)
		copy(args.Keys.From(args.Past*args.HeadDim).Data, c.args[1].Data)
	}
	c.kernels.PickBlocks(c.pool, c.scratch, args)
	return nil
}
