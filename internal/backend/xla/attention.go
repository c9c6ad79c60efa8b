package xla

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/internal/hlo"
	"github.com/shoal/shoal/internal/ir"
)

// attention works on a block of queries and a block of keys at a time, with a running softmax, and skips the pairs in
// which no query sees a key.
//
// What belongs to queries is laid out as [kvHeads group tokens ...], and what belongs to keys as [kvHeads tokens size].
// A block of scores is [kvHeads group queries keys].
type attention struct {
	*lowering
	ir.Attending
	node *ir.Node
	args []hlo.Value

	tokens, blocks, block int
	q, k, v, dropKeys     hlo.Value
	positions             hlo.Value
	earliest              hlo.Value // for each query, the first key that it sees
}

// The places of the tokens in those layouts.
const queryDim, keyDim = 2, 1

func (l *lowering) newAttention(n *ir.Node, args []hlo.Value) *attention {
	a := &attention{lowering: l, Attending: n.Attr.(ir.Attending), node: n, args: args, tokens: args[0].Dims[0]}
	a.blocks, a.block = cut(a.tokens, l.tuning.attentionBlock)
	a.q, a.k, a.v = a.byQuery(0), a.byKey(1), a.byKey(2)
	if a.Dropout > 0 {
		a.dropKeys = a.byQuery(4)
	}
	a.positions = l.clean(n, args, 3).Fit(0, a.blocks*a.block) // so each token of padding sees only itself
	index := l.Iota(a.blocks * a.block)
	if a.earliest = index.Sub(a.positions); a.Window > 0 {
		a.earliest = a.earliest.Max(index.Sub(a.Window - 1))
	}
	a.earliest = a.earliest.Max(0).Min(index) // wrong positions, which are reported, must not make a loop endless
	return a
}

func (a *attention) verifyPositions() {
	describe := func(token, position, _ int32) error {
		return fmt.Errorf("token %d has position %d; positions count up from 0 in each document", token, position)
	}
	positions := a.args[3]
	a.verify(check{a.node, a.node.Args[3], ir.Fixed(-1), describe}, positions, func() hlo.Value {
		previous := hlo.Concat(0, a.Int(-1).Reshape(1), positions).Fit(0, a.tokens)
		return positions.Equal(0).Or(positions.Equal(previous.Add(1)))
	})
}

// byQuery rearranges an argument [tokens heads ...].
func (a *attention) byQuery(arg int) hlo.Value {
	x, kvHeads := a.clean(a.node, a.args, arg).Fit(0, a.blocks*a.block), a.args[1].Dims[1]
	x = x.Reshape(x.Resized(1, kvHeads, x.Dims[1]/kvHeads).Dims...)
	return x.Transpose([]int{1, 2, 0, 3}[:len(x.Dims)]...)
}

func (a *attention) fromQueries(x hlo.Value) hlo.Value {
	x = x.Transpose([]int{2, 0, 1, 3}[:len(x.Dims)]...)
	return x.Reshape(append([]int{x.Dims[0], x.Dims[1] * x.Dims[2]}, x.Dims[3:]...)...).Fit(0, a.tokens)
}

func (a *attention) byKey(arg int) hlo.Value {
	return a.clean(a.node, a.args, arg).Fit(0, a.blocks*a.block).Transpose(1, 0, 2)
}

func (a *attention) fromKeys(x hlo.Value) hlo.Value { return x.Transpose(1, 0, 2).Fit(0, a.tokens) }

// overKeys passes state through body for each block of keys that the block of queries at first sees.
func (a *attention) overKeys(first hlo.Value, state []hlo.Value, body blockFunc) []hlo.Value {
	if a.blocks == 1 {
		return body(first, state)
	}
	from := a.earliest.Block(0, first, a.block).Least(0).Div(a.block)
	return a.Loop(from, first.Div(a.block).Add(1), state, func(i hlo.Value, state []hlo.Value) []hlo.Value {
		return body(i.Mul(a.block), state)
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
func (a *attention) scores(query, key hlo.Value) (scores, slope hlo.Value) {
	scores = dots(a.q.Block(queryDim, query, a.block), a.k.Block(keyDim, key, a.block)).Mul(float64(a.Scale))
	scores, slope = softCap(scores, a.SoftCap)
	pair := scores.Dims[2:]
	earliest, end := a.earliest.Block(0, query, a.block).Spread(pair, 0), a.Iota(a.block).Add(query).Add(1).Spread(pair, 0)
	seen := a.Iota(a.block).Add(key).Spread(pair, 1).Within(earliest, end)
	return scores.Where(seen.Spread(scores.Dims, 2, 3), math.Inf(-1)), slope
}

func (a *attention) drop(x, query, key hlo.Value) hlo.Value {
	if a.Dropout == 0 {
		return x
	}
	keys := perQuery(a.dropKeys.Block(queryDim, query, a.block), x)
	hashes := hash(keys, a.positions.Block(0, key, a.block).Spread(x.Dims, 3))
	return x.Mul(1/(1-float64(a.Dropout))).Where(uniform(hashes).AtLeast(float64(a.Dropout)), 0)
}

func (a *attention) zeros(dims []int) hlo.Value {
	return a.Full(hlo.Type{Element: hlo.F32, Dims: dims}, 0)
}

func (a *attention) forward() []hlo.Value {
	a.verifyPositions()
	results := []hlo.Value{a.Full(a.q.Type, 0), a.zeros(a.q.Dims[:3])}
	results = a.repeat(a.blocks, a.block, results, func(query hlo.Value, results []hlo.Value) []hlo.Value {
		dims := a.q.Resized(queryDim, a.block).Dims
		// The maxima start finite, since a query may see nothing of a block.
		state := []hlo.Value{a.zeros(dims[:3]).Sub(math.MaxFloat32), a.zeros(dims[:3]), a.zeros(dims)}
		state = a.overKeys(query, state, func(key hlo.Value, state []hlo.Value) []hlo.Value {
			scores, _ := a.scores(query, key)
			maxima := state[0].Max(scores.Largest(3))
			weights, decay := scores.Sub(perQuery(maxima, scores)).Exp(), state[0].Sub(maxima).Exp()
			mixed := overKeysSum(a.drop(weights, query, key), a.v.Block(keyDim, key, a.block))
			sums := state[1].Mul(decay).Add(weights.Sum(3))
			return []hlo.Value{maxima, sums, state[2].Mul(perQuery(decay, mixed)).Add(mixed)}
		})
		maxima, sums, mixed := state[0], state[1], state[2]
		return []hlo.Value{
			results[0].WithBlock(queryDim, query, mixed.Div(perQuery(sums, mixed)).To(a.q.Element)),
			results[1].WithBlock(queryDim, query, maxima.Add(sums.Apply("log"))),
		}
	})
	return []hlo.Value{a.fromQueries(results[0]), a.fromQueries(results[1])}
}

func (a *attention) backward() []hlo.Value {
	logSums, dOut := a.byQuery(6), a.byQuery(7)
	expected := dOut.To(hlo.F32).Mul(a.byQuery(5).To(hlo.F32)).Sum(3) // the mean gradient of a query's weights
	grads := []hlo.Value{a.Full(a.q.Type, 0), a.zeros(a.k.Dims), a.zeros(a.v.Dims)}
	grads = a.repeat(a.blocks, a.block, grads, func(query hlo.Value, grads []hlo.Value) []hlo.Value {
		own := func(x hlo.Value) hlo.Value { return x.Block(queryDim, query, a.block) }
		q, dOut := own(a.q), own(dOut)
		sums := []hlo.Value{a.zeros(q.Dims), grads[1], grads[2]}
		sums = a.overKeys(query, sums, func(key hlo.Value, sums []hlo.Value) []hlo.Value {
			add := func(all, block hlo.Value) hlo.Value {
				return all.WithBlock(keyDim, key, all.Block(keyDim, key, a.block).Add(block))
			}
			scores, slope := a.scores(query, key)
			weights := scores.Sub(perQuery(own(logSums), scores)).Exp()
			dWeights := a.drop(dots(dOut, a.v.Block(keyDim, key, a.block)), query, key)
			dScores := chain(weights.Mul(dWeights.Sub(perQuery(own(expected), scores))), slope).Mul(float64(a.Scale))
			return []hlo.Value{
				sums[0].Add(overKeysSum(dScores, a.k.Block(keyDim, key, a.block))),
				add(sums[1], overQueriesSum(dScores, q)), add(sums[2], overQueriesSum(a.drop(weights, query, key), dOut)),
			}
		})
		return []hlo.Value{grads[0].WithBlock(queryDim, query, sums[0].To(q.Element)), sums[1], sums[2]}
	})
	return []hlo.Value{a.fromQueries(grads[0]), a.fromKeys(grads[1]), a.fromKeys(grads[2])}
}
