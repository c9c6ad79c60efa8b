package loss

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// expertLoad counts the tokens that chose each expert, as [layers experts].
func expertLoad(routes []family.Route) graph.Value {
	var layers []graph.Value
	for _, r := range routes {
		experts := r.Chances.Dim(1)
		layers = append(layers, graph.Reshape(graph.Scatter(ones(r.IDs), r.IDs, experts), graph.Fixed(1), experts))
	}
	return graph.Concat(0, layers...)
}

// balance sums the balancing losses of the documents. That of one is E Σ f p over its E experts, where f is how often the expert
// is chosen and p is its probability, both as means over all layers and all of the document's tokens.
func balance(routes []family.Route, positions graph.Value) graph.Value {
	chances, choices := routes[0].Chances, chosen(routes[0])
	for _, r := range routes[1:] {
		chances, choices = graph.Add(chances, r.Chances), graph.Add(choices, chosen(r))
	}
	// Only whole numbers are scattered, so their sums are exact in whatever order a device adds them.
	count, experts := positions.Dim(0), chances.Dim(1)
	starts := graph.Sub(positions.Graph().Iota(count), positions)
	overDocument := func(x graph.Value) graph.Value { return graph.Gather(graph.Scatter(x, starts, count), starts) }
	pooled := graph.Scale(overDocument(ones(positions)), float64(len(routes)))
	shares := graph.Div(graph.Sum(graph.Mul(chances, overDocument(choices)), 1), graph.Mul(pooled, pooled))
	return graph.Scale(graph.Sum(shares), float64(experts.Size()))
}

// chosen returns [tokens experts], with a 1 where the token chose the expert.
func chosen(r family.Route) graph.Value {
	ids := graph.Reshape(graph.Cast(r.IDs, tensor.Float32), r.IDs.Dim(0), r.IDs.Dim(1), graph.Fixed(1))
	return graph.Sum(graph.Equal(ids, graph.Cast(ids.Graph().Iota(r.Chances.Dim(1)), tensor.Float32)), 1)
}

func ones(like graph.Value) graph.Value {
	return graph.Broadcast(like.Graph().Scalar(1), like.Dims()...)
}
