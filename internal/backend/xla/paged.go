package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// paging relates tokens to the pages of their sequences. There is one sequence with all the tokens, or one for each.
//
// A cache is read in turns of a fixed number of pages, and only as far as the longest sequence reaches. So one compilation
// serves all lengths, and a turn that holds nothing for a token leaves its result exactly as it was.
//
// The labels are r for the sequences and i for the tokens of one.
type paging struct {
	*lowering
	size      int       // of a page
	table     hlo.Value // [sequences width]
	positions labelled  // -1 for padding, and for a token whose position is a fault
	last      labelled  // the greatest of each sequence's positions
}

func (l *lowering) newPaging(positions, table *ir.Value, size int) *paging {
	p := &paging{lowering: l, size: size, table: l.value(table)}
	at, sequences := l.value(positions), p.table.Dims[0]
	at = l.masked(at.Where(at.Within(0, l.length(table.Shape[1]).Mul(size)), -1), positions.Shape, -1, 0)
	p.positions = labelled{at.Reshape(sequences, at.Dims[0]/sequences), "ri"}
	p.last = p.positions.largest("i")
	return p
}

// bySequence labels an array that has a row for each token, whose other dimensions then have those sizes.
func (p *paging) bySequence(x hlo.Value, labels string, sizes ...int) labelled {
	return labelled{x.Reshape(append(p.positions.value.Dims[:2:2], sizes...)...), labels}
}

// pagesAt looks up positions [sequences n].
func (p *paging) pagesAt(positions hlo.Value) hlo.Value {
	return p.table.TakeEach(positions.Div(p.size))
}

// put returns a cache with the tokens' rows put in. The tokens of a page lie along that dimension.
func (p *paging) put(cache, rows hlo.Value, dim int) hlo.Value {
	positions, tokens := p.positions.value, rows.Dims[0]
	corners := make([]hlo.Value, len(cache.Dims))
	for i := range corners {
		corners[i] = p.Full(hlo.Type{Element: hlo.I32, Dims: []int{tokens, 1}}, 0)
	}
	corners[0] = p.pagesAt(positions).Where(positions.AtLeast(0), nowhere).Reshape(tokens, 1)
	corners[dim] = positions.Apply("remainder", p.size).Reshape(tokens, 1)
	return cache.WithBlocks(hlo.Concat(1, corners...), rows.Reshape(cache.Resized(dim, 1).Resized(0, tokens, 1).Dims...))
}

// pagesInTurn goes by the bound of the table's width, so that it is the same in every bucket.
func pagesInTurn(d *Device, n *ir.Node) int {
	return min(arith.CeilDiv(d.tuning.attentionBlock, n.Args[ir.KeysArg].Shape[3].Size), n.Args[ir.PagesArg].Shape[1].Size)
}

// pagedAttention is the blocked form over pages. Its further labels are h for the heads of keys, m for the heads of queries
// that share one, k and v for the elements of a key and a value, p for the pages of a turn, and s for the tokens of a page.
type pagedAttention struct {
	*paging
	ir.Attending
	pages        int // in a turn
	q, picks     labelled
	keys, values hlo.Value
	earliest     labelled // the first position that each token sees
	first        labelled // that of a sequence's first token, before which its pages are not in use
}

func (l *lowering) attendToPages(n *ir.Node, args []hlo.Value) []hlo.Value {
	q, keys, values := args[qArg], args[ir.KeysArg], args[ir.ValuesArg]
	a := &pagedAttention{
		paging:    l.newPaging(n.Args[positionsArg], n.Args[ir.PagesArg], keys.Dims[3]),
		Attending: n.Attr.(ir.Attending), pages: pagesInTurn(l.device, n), keys: keys, values: values,
	}
	a.findEarliest()
	a.verifyPages(n, positionsArg, n.Args[ir.KeysArg].Shape[0], a.first, a.Attending)
	if args[kArg].Exists() {
		a.keys, a.values = a.put(keys, args[kArg], 3), a.put(values, args[vArg], 2)
	}
	kvHeads := keys.Dims[1]
	a.q = a.bySequence(q, "rihmk", kvHeads, q.Dims[1]/kvHeads, q.Dims[2]).ordered("rhmik")
	if picks := args[picksArg]; picks.Exists() {
		a.picks = a.bySequence(picks, "rin", picks.Dims[1])
	}
	out := a.softmax(args[sinksArg]).ordered("rihmv").value
	return []hlo.Value{out.Reshape(q.Dims[0], q.Dims[1], values.Dims[3]), a.keys, a.values}
}

func (a *pagedAttention) findEarliest() {
	positions := a.positions.value
	earliest := a.Full(positions.Type, 0)
	if a.Window > 0 {
		earliest = earliest.Max(positions.Sub(min(a.Window, math.MaxInt32) - 1))
	}
	if a.Chunk > 0 {
		earliest = earliest.Max(positions.Sub(positions.Apply("remainder", min(a.Chunk, math.MaxInt32))))
	}
	a.earliest = labelled{earliest, "ri"}
	a.first = a.earliest.at("i", a.Int(0))
}

// softmax starts each sequence at the turn that holds its first key, so a window bounds the work.
func (a *pagedAttention) softmax(sinks hlo.Value) labelled {
	perHead, length := a.q.value.Dims[:4], a.pages*a.size
	filled := func(labels string, x float64, more ...int) labelled {
		return labelled{a.Full(hlo.Type{Element: hlo.F32, Dims: append(perHead[:4:4], more...)}, x), labels}
	}
	// The maxima start finite, since a token may see nothing in a turn.
	state := []labelled{filled("rhmi", -math.MaxFloat32), filled("rhmi", 0), filled("rhmiv", 0, a.values.Dims[3])}
	if sinks.Exists() {
		state[0], state[1] = state[0].max(a.bySequence(sinks, "rihm", perHead[1:3]...)), filled("rhmi", 1)
	}
	skipped := a.first.value.Div(length)
	turns := a.last.value.Add(length).Div(length).Sub(skipped).Largest(0)
	state = a.loop(turns, state, func(turn hlo.Value, state []labelled) []labelled {
		scores, values := a.read(skipped.Add(turn).Mul(a.pages))
		maxima := state[0].max(scores.largest("ps"))
		weights, decay := scores.minus(maxima).apply("exponential"), state[0].minus(maxima).apply("exponential")
		mixed := weights.to(values.value.Element).dot(values, "ps")
		return []labelled{maxima, state[1].times(decay).plus(weights.sum("ps")), state[2].times(decay).plus(mixed)}
	})
	return state[2].over(state[1])
}

// read returns the scores and the values of a turn, given the column of the table at which it starts for each sequence.
// Scores are minus infinity where a token does not see a key, and values are zeros where none of its sequence does.
func (a *pagedAttention) read(starts hlo.Value) (scores, values labelled) {
	dims := []int{starts.Dims[0], a.pages, a.size}
	columns := starts.Spread(dims[:2], 0).Add(a.Iota(a.pages).Spread(dims[:2], 1))
	pages := a.table.TakeEach(columns)
	at := labelled{columns.Mul(a.size).Spread(dims, 0, 1).Add(a.Iota(a.size).Spread(dims, 2)), "rps"}
	scores = a.q.dot(labelled{a.keys.Take(0, pages), "rphks"}, "k")
	scores.value, _ = softCap(scores.value.Mul(float64(a.Scale)), a.SoftCap)
	inUse := at.within(a.first, a.last)
	return scores.whereElse(a.sees(at), math.Inf(-1)), labelled{a.values.Take(0, pages), "rphsv"}.where(inUse)
}

// sees reports which of the keys at some positions each token sees.
func (a *pagedAttention) sees(at labelled) labelled {
	at = at.repeated("i", a.positions.value.Dims[1])
	seen := at.within(a.earliest, a.positions)
	if !a.picks.value.Exists() {
		return seen
	}
	blocks := labelled{at.value.Div(a.BlockSize), at.labels}
	isUnfinished := blocks.value.Equal(a.positions.like(blocks).Add(1).Div(a.BlockSize))
	pairs := blocks.repeated("n", a.picks.value.Dims[2])
	matches := labelled{pairs.value.Equal(a.picks.like(pairs)), pairs.labels}.to(hlo.I32).largest("n")
	return labelled{seen.value.And(isUnfinished.Or(matches.value.AtLeast(1))), at.labels}
}

// pagedAttentionScratch counts a turn's keys and values, and its scores and weights.
func pagedAttentionScratch(d *Device, n *ir.Node) int {
	const scoreAndWeight = 2 * 4
	keys, values, pages := n.Args[ir.KeysArg], n.Args[ir.ValuesArg], pagesInTurn(d, n)
	page := (keys.Bytes() + values.Bytes()) / keys.Shape[0].Size
	return pages * (n.Args[ir.PagesArg].Shape[0].Size*page + scoreAndWeight*n.Args[qArg].Shape[:2].Len()*keys.Shape[3].Size)
}

// pickPagedBlocks ranks some blocks at a time, together with the best of those before them. The label j is for blocks.
func (l *lowering) pickPagedBlocks(n *ir.Node, args []hlo.Value) []hlo.Value {
	const positionsArg, keysArg, pagesArg = 2, 3, 4
	picking, q, cache := n.Attr.(ir.Picking), args[0], args[keysArg]
	p := l.newPaging(n.Args[positionsArg], n.Args[pagesArg], cache.Dims[1])
	p.verifyPages(n, positionsArg, n.Args[keysArg].Shape[0], labelled{l.Int(0), ""}, ir.Attending{})
	cache = p.put(cache, args[1], 1)
	keys, queries := cache.Reshape(cache.Dims[0]*p.size, cache.Dims[2]), p.bySequence(q, "rihk", q.Dims[1:]...)

	each, finished := blocksInTurn(l.device, n), p.positions.value.Add(1).Div(picking.BlockSize)
	dims := append(finished.Dims[:2:2], picking.Count)
	best := []hlo.Value{l.Scalar(hlo.F32, math.Inf(1)).Spread(dims), l.Int(-1).Spread(dims)} // these sort before unfinished blocks
	best = l.Loop(share(finished.Largest(0, 1), each), best, func(turn hlo.Value, best []hlo.Value) []hlo.Value {
		blocks := l.Iota(each).Add(turn.Mul(each))
		ends := blocks.Add(1).Mul(picking.BlockSize).Sub(1).Spread([]int{dims[0], each}, 1)
		places := p.pagesAt(ends).Mul(p.size).Add(ends.Apply("remainder", p.size))
		scores := queries.dot(labelled{keys.Take(0, places), "rjk"}, "k").value.Max(0).Sum(2)
		blocks = blocks.Spread(scores.Dims, 2)
		costs := scores.Apply("negate").Where(blocks.Less(finished.Spread(scores.Dims, 0, 1)), math.Inf(1))
		costs, blocks = hlo.Concat(2, best[0], costs).SortedWith(hlo.Concat(2, best[1], blocks))
		return []hlo.Value{costs.Fit(2, picking.Count), blocks.Fit(2, picking.Count)}
	})
	return []hlo.Value{best[1].Reshape(q.Dims[0], picking.Count), cache}
}

func blocksInTurn(d *Device, n *ir.Node) int {
	capacity := n.Args[4].Shape[1].Size * n.Args[3].Shape[1].Size
	return min(d.tuning.attentionBlock, arith.CeilDiv(capacity, n.Attr.(ir.Picking).BlockSize))
}

// pagedPicksScratch counts a turn's products, and the copies that sorting their sums takes.
func pagedPicksScratch(d *Device, n *ir.Node) int {
	q, each := n.Args[0].Shape, blocksInTurn(d, n)
	return 4 * q[0].Size * (q[1].Size*each + sortedCopies*(each+n.Attr.(ir.Picking).Count))
}
