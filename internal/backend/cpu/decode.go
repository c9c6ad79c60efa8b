package cpu

import (
	"fmt"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// isOneRow reports whether a GEMM is a row times stored weights in every run. A dynamic dimension that happens to be 1
// does not count, or a token's bits would depend on how many others share its micro-batch.
func isOneRow(product *ir.Node) bool {
	p := product.Attr.(ir.Products)
	for _, term := range p.Terms {
		if term.TransposeA {
			return false
		}
	}
	return p.Result.Rank() == 2 && p.Result.Shape[0] == ir.Fixed(1)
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
