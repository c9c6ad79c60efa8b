package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// pickBlocks puts the keys of all finished blocks in one table, and ranks that table for some of the tokens at a time.
func (l *lowering) pickBlocks(n *ir.Node, _ []hlo.Value) hlo.Value {
	picking, q, k, positions := n.Attr.(ir.Picking), l.clean(n.Args[0]), l.clean(n.Args[1]), l.clean(n.Args[2])
	tokens, size := q.Dims[0], picking.BlockSize
	finished := positions.Add(1).Div(size)
	isLast := positions.Add(1).Apply("remainder", size).Equal(0)
	ends := isLast.To(hlo.I32).RunningSum()
	keys := l.Full(k.Resized(0, max(picking.Count, tokens/size)), 0).AddRows(ends.Sub(1).Where(isLast, nowhere), k)
	firsts := ends.Sub(finished) // where each token's document begins in keys

	turns, each := cut(tokens, l.tuning.attentionBlock)
	q, firsts, finished = q.Fit(0, turns*each), firsts.Fit(0, turns*each), finished.Fit(0, turns*each)
	picks := l.Full(hlo.Type{Element: hlo.I32, Dims: []int{turns * each, picking.Count}}, 0)
	picks = l.Loop(turns, []hlo.Value{picks}, func(turn hlo.Value, state []hlo.Value) []hlo.Value {
		own := func(x hlo.Value) hlo.Value { return x.Block(0, turn.Mul(each), each) }
		scores := own(q).Dot(keys, hlo.F32, 0, []int{2}, []int{1}).Max(0).Sum(1)
		blocks := l.Iota(keys.Dims[0]).Spread(scores.Dims, 1).Sub(own(firsts).Spread(scores.Dims, 0))
		_, order := scores.Apply("negate").Where(blocks.Within(0, own(finished).Spread(scores.Dims, 0)), math.Inf(1)).Sorted()
		best := order.Fit(1, picking.Count)
		best = best.Sub(own(firsts).Spread(best.Dims, 0))
		best = best.Where(best.Within(0, own(finished).Spread(best.Dims, 0)), -1)
		return []hlo.Value{state[0].WithBlock(0, turn.Mul(each), best)}
	})[0]
	return picks.Fit(0, tokens)
}

// sortedCopies counts the scores and their indices, before and after a sort.
const sortedCopies = 4

// pickBlocksScratch is that of one turn's products and of sorting their sums.
func pickBlocksScratch(d *Device, n *ir.Node) int {
	q, keys := n.Args[0].Shape, n.Args[0].Shape[0].Size
	return 4 * min(q[0].Size, d.tuning.attentionBlock) * (q[1].Size + sortedCopies) * (keys / n.Attr.(ir.Picking).BlockSize)
}
