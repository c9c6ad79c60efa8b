package nn

import "github.com/shoal/shoal/graph"

// Logits returns the scores of each row of x [rows width] against every row of the table, for graph.LinearDivergence
// and graph.LinearLogProbs.
func (e *Embedding) Logits(x graph.Value) graph.Logits {
	options := graph.LogitOptions{SoftCap: e.SoftCap}
	return graph.Logits{X: e.boundary.in(x), Weight: e.Weight.Value(x.Graph()), LogitOptions: options}
}
