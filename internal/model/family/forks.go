package family

import "github.com/shoal/shoal/graph"

// Forks describes tokens in which documents share their starts. A position that is neither 0 nor one more than the last
// starts a branch, which continues that many tokens of the run from the last 0. So a prompt of three tokens with two answers of
// two has the positions 0 1 2 3 4 3 4, and stands for two whole documents of five tokens.
type Forks struct {
	// Spread, int32 [whole], gives each token of the whole documents, laid end to end, its index in the tokens. whole is a
	// graph.Packed dimension of its own.
	Spread graph.Value
	// Fold, int32 [tokens], gives each token the index of its first copy in the whole documents.
	Fold graph.Value
	// InAttention says that the back end's attention takes branches as they lie, as the CPU's does.
	InAttention bool
}

// ForwardForks is Forward for documents that share their starts. A shared token is computed once, except by the ops that
// cross tokens and know nothing of branches.
func (m *Model) ForwardForks(ids, positions graph.Value, forks Forks) (states graph.Value, routes []Route) {
	p := &pass{ids: ids, positions: positions, forks: forks}
	states = m.decoder.Forward(p, m.tokens.Forward(ids))
	return states, p.routes
}

// An unfolder gives a value with a row for each token a row for each token of the whole documents.
type unfolder func(x graph.Value) graph.Value

// across runs an op that crosses tokens on whole documents, and returns its result for the tokens of the pass. Without
// forks, those are the same.
func (p *pass) across(op func(whole unfolder) graph.Value) graph.Value {
	result := op(func(x graph.Value) graph.Value { return rowsAt(x, p.forks.Spread) })
	return rowsAt(result, p.forks.Fold)
}

// rowsAt is Gather, but returns x if either is unset.
func rowsAt(x, indices graph.Value) graph.Value {
	if x == (graph.Value{}) || indices == (graph.Value{}) {
		return x
	}
	return graph.Gather(x, indices)
}
