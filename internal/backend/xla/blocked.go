package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
)

// blocked is attention in plain StableHLO. It works on a block of queries and a block of keys at a time, with a running
// softmax, and leaves out the pairs that are further apart than any document or window reaches.
//
// What belongs to queries is laid out as [kvHeads group tokens ...], and what belongs to keys as [kvHeads tokens size].
// A block of scores is [kvHeads group queries keys].
type blocked struct {
	*attention
	blocks, block  int
	q, k, v, seeds hlo.Value
	positions      hlo.Value
	earliest       hlo.Value    // for each query, the first key that it sees of its own trunk or branch
	shared         [2]hlo.Value // with branches, the first key that each query takes from its trunk, and the end of those
	picks          hlo.Value    // if queries pick blocks of their document, the first token of each, or -BlockSize for none
}

// The places of the tokens in those layouts.
const queryDim, keyDim = 2, 1

func (a *attention) newBlocked() *blocked {
	b := &blocked{attention: a}
	b.blocks, b.block = cut(a.tokens, a.tuning.attentionBlock)
	b.q, b.k, b.v = b.byQuery(qArg), b.byKey(kArg), b.byKey(vArg)
	if a.Dropout > 0 {
		b.seeds = b.byQuery(seedsArg)
	}
	b.positions = a.arg(positionsArg).Fit(0, b.blocks*b.block) // so each token of padding sees only itself
	index := a.Iota(b.blocks * b.block)
	b.earliest = index.Sub(a.inChunks(b.positions))
	if a.Window > 0 {
		b.earliest = b.earliest.Max(index.Sub(a.Window - 1))
	}
	if a.Branches {
		trunk, own := a.starts(b.positions)
		back := index.Sub(b.positions).Sub(trunk) // from a token to its position in the trunk
		b.shared = [2]hlo.Value{b.earliest.Sub(back), own.Sub(back)}
		b.earliest = b.earliest.Max(own)
	}
	if a.has(picksArg) {
		b.picks = b.pickedTokens(index.Sub(b.positions))
	}
	return b
}

// pickedTokens returns the picks, given where each token's document starts. It adds the block that a query has not finished.
func (a *blocked) pickedTokens(starts hlo.Value) hlo.Value {
	own := a.positions.Div(a.BlockSize)
	unfinished := own.Where(a.positions.Add(1).Div(a.BlockSize).Equal(own), -1)
	picks := hlo.Concat(1, a.arg(picksArg).Fit(0, a.blocks*a.block), unfinished.Reshape(a.blocks*a.block, 1))
	exists := picks.Within(0, own.Add(1).Spread(picks.Dims, 0))
	return picks.Mul(a.BlockSize).Add(starts.Spread(picks.Dims, 0)).Where(exists, -a.BlockSize)
}

// picked reports, for a pair of blocks, where a query has picked a key, if both are in one document. Each query marks a slot
// for each of its picks that overlaps these keys, and each key looks at the slot of the pick that it belongs to.
func (a *blocked) picked(query, key hlo.Value) hlo.Value {
	slots, picks := a.block/a.BlockSize+2, a.picks.Block(0, query, a.block)
	slotOf := func(first hlo.Value) hlo.Value { return first.Sub(key).Add(a.BlockSize).Div(a.BlockSize) }
	overlaps := picks.Within(key.Sub(a.BlockSize-1), key.Add(a.block))
	at := slotOf(picks).Add(a.Iota(a.block).Mul(slots).Spread(picks.Dims, 0)).Where(overlaps, a.block*slots)
	marks := a.Full(hlo.Type{Element: hlo.I32, Dims: []int{a.block * slots}}, 0).AddRows(at, a.Full(at.Type, 1))
	firsts := a.Iota(a.block).Add(key).Sub(a.positions.Block(0, key, a.block).Apply("remainder", a.BlockSize))
	return marks.Reshape(a.block, slots).Take(1, slotOf(firsts)).AtLeast(1)
}

// byQuery rearranges an argument [tokens heads ...].
func (a *blocked) byQuery(arg int) hlo.Value {
	x, kvHeads := a.arg(arg).Fit(0, a.blocks*a.block), a.arg(kArg).Dims[1]
	x = x.Reshape(x.Resized(1, kvHeads, x.Dims[1]/kvHeads).Dims...)
	return x.Transpose([]int{1, 2, 0, 3}[:len(x.Dims)]...)
}

func (a *blocked) fromQueries(x hlo.Value) hlo.Value {
	x = x.Transpose([]int{2, 0, 1, 3}[:len(x.Dims)]...)
	return x.Reshape(append([]int{x.Dims[0], x.Dims[1] * x.Dims[2]}, x.Dims[3:]...)...).Fit(0, a.tokens)
}

func (a *blocked) byKey(arg int) hlo.Value {
	return a.arg(arg).Fit(0, a.blocks*a.block).Transpose(1, 0, 2)
}

func (a *blocked) fromKeys(x hlo.Value) hlo.Value { return x.Transpose(1, 0, 2).Fit(0, a.tokens) }

// overPairs passes state through body for each pair of blocks, given by their first tokens.
func (a *blocked) overPairs(state []hlo.Value, body func(query, key hlo.Value, state []hlo.Value) []hlo.Value) []hlo.Value {
	reach := max(1, a.longest)
	if a.Window > 0 && !a.Branches { // a branch may lie far from the keys in its window
		reach = a.Window
	}
	var queries, keys []int32
	for query := range a.blocks {
		for key := max(0, query-arith.CeilDiv(reach-1, a.block)); key <= query; key++ {
			queries, keys = append(queries, int32(query*a.block)), append(keys, int32(key*a.block))
		}
	}
	return a.Loop(len(queries), state, func(i hlo.Value, state []hlo.Value) []hlo.Value {
		nth := func(list []int32) hlo.Value { return a.Ints(list).Block(0, i, 1).Reshape() }
		return body(nth(queries), nth(keys), state)
	})
}

// perQuery repeats a number for each query along the last dimension of like.
func perQuery(x, like hlo.Value) hlo.Value { return x.Spread(like.Dims, 0, 1, 2) }

// dots multiplies each query's row by each key's.
func dots(queries, keys hlo.Value) hlo.Value {
	return queries.Dot(keys, hlo.F32, 1, []int{3}, []int{2})
}

// overKeysSum sums the keys' rows for each query, and overQueriesSum the queries' for each key.
func overKeysSum(weights, rows hlo.Value) hlo.Value {
	return weights.To(rows.Element).Dot(rows, hlo.F32, 1, []int{3}, []int{1})
}

func overQueriesSum(weights, rows hlo.Value) hlo.Value {
	return weights.To(rows.Element).Dot(rows, hlo.F32, 1, []int{1, 2}, []int{1, 2})
}

// scores returns those of two blocks, with minus infinity where a query does not see a key, and the slope of their cap.
func (a *blocked) scores(query, key hlo.Value) (scores, slope hlo.Value) {
	scores = dots(a.q.Block(queryDim, query, a.block), a.k.Block(keyDim, key, a.block)).Mul(float64(a.Scale))
	scores, slope = softCap(scores, a.SoftCap)
	pair := scores.Dims[2:]
	ofQuery := func(x hlo.Value) hlo.Value { return x.Block(0, query, a.block).Spread(pair, 0) }
	keys := a.Iota(a.block).Add(key).Spread(pair, 1)
	seen := keys.Within(ofQuery(a.earliest), a.Iota(a.block).Add(query).Add(1).Spread(pair, 0))
	if a.Branches {
		seen = seen.Or(keys.Within(ofQuery(a.shared[0]), ofQuery(a.shared[1])))
	}
	if a.picks.Exists() {
		seen = seen.And(a.picked(query, key))
	}
	return scores.Where(seen.Spread(scores.Dims, 2, 3), math.Inf(-1)), slope
}

func (a *blocked) drop(x, query, key hlo.Value) hlo.Value {
	if a.Dropout == 0 {
		return x
	}
	seeds := perQuery(a.seeds.Block(queryDim, query, a.block), x)
	hashes := hash(seeds, a.positions.Block(0, key, a.block).Spread(x.Dims, 3))
	return x.Mul(1/(1-float64(a.Dropout))).Where(uniform(hashes).AtLeast(float64(a.Dropout)), 0)
}

func (a *blocked) zeros(dims []int) hlo.Value {
	return a.Full(hlo.Type{Element: hlo.F32, Dims: dims}, 0)
}

func (a *blocked) forward() []hlo.Value {
	perHead := a.q.Dims[:3]
	// The maxima start finite, since a query may see nothing of a block.
	state := []hlo.Value{a.zeros(perHead).Sub(math.MaxFloat32), a.zeros(perHead), a.zeros(a.q.Resized(3, a.v.Dims[2]).Dims)}
	if a.has(sinksArg) {
		state[0], state[1] = state[0].Max(a.byQuery(sinksArg)), state[1].Add(1)
	}
	state = a.overPairs(state, func(query, key hlo.Value, state []hlo.Value) []hlo.Value {
		own := func(x hlo.Value) hlo.Value { return x.Block(queryDim, query, a.block) }
		scores, _ := a.scores(query, key)
		maxima := own(state[0]).Max(scores.Largest(3))
		weights, decay := scores.Sub(perQuery(maxima, scores)).Exp(), own(state[0]).Sub(maxima).Exp()
		mixed := overKeysSum(a.drop(weights, query, key), a.v.Block(keyDim, key, a.block))
		return []hlo.Value{
			state[0].WithBlock(queryDim, query, maxima),
			state[1].WithBlock(queryDim, query, own(state[1]).Mul(decay).Add(weights.Sum(3))),
			state[2].WithBlock(queryDim, query, own(state[2]).Mul(perQuery(decay, mixed)).Add(mixed)),
		}
	})
	maxima, sums, mixed := state[0], state[1], state[2]
	return []hlo.Value{a.fromQueries(mixed.Div(perQuery(sums, mixed))), a.fromQueries(maxima.Add(sums.Apply("log")))}
}

func (a *blocked) backward() []hlo.Value {
	logSums, dOut := a.byQuery(logSumsArg), a.byQuery(dOutArg)
	expected := dOut.To(hlo.F32).Mul(a.byQuery(outArg).To(hlo.F32)).Sum(3) // the mean gradient of a query's weights
	grads := []hlo.Value{a.zeros(a.q.Dims), a.zeros(a.k.Dims), a.zeros(a.v.Dims)}
	grads = a.overPairs(grads, func(query, key hlo.Value, grads []hlo.Value) []hlo.Value {
		own := func(x hlo.Value) hlo.Value { return x.Block(queryDim, query, a.block) }
		add := func(all hlo.Value, dim int, first, block hlo.Value) hlo.Value {
			return all.WithBlock(dim, first, all.Block(dim, first, a.block).Add(block))
		}
		scores, slope := a.scores(query, key)
		weights := scores.Sub(perQuery(own(logSums), scores)).Exp()
		dWeights := a.drop(dots(own(dOut), a.v.Block(keyDim, key, a.block)), query, key)
		dScores := chain(weights.Mul(dWeights.Sub(perQuery(own(expected), scores))), slope).Mul(float64(a.Scale))
		return []hlo.Value{
			add(grads[0], queryDim, query, overKeysSum(dScores, a.k.Block(keyDim, key, a.block))),
			add(grads[1], keyDim, key, overQueriesSum(dScores, own(a.q))),
			add(grads[2], keyDim, key, overQueriesSum(a.drop(weights, query, key), own(dOut))),
		}
	})
	grads = []hlo.Value{a.fromQueries(grads[0]), a.fromKeys(grads[1]), a.fromKeys(grads[2])}
	if a.has(sinksArg) {
		grads = append(grads, a.fromQueries(a.byQuery(sinksArg).Sub(logSums).Exp().Mul(expected).Apply("negate")))
	}
	return grads
}
