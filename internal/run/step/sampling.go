package step

import "github.com/shoal/shoal/graph"

// sampling is the graphs that generate text with the weights as they stand.
type sampling struct {
	// prepare runs before the others, once for each version of the weights.
	prepare *graph.Graph
}

func (s *sampling) all() []*graph.Graph { return []*graph.Graph{s.prepare} }
