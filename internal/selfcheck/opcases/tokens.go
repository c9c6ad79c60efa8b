package opcases

import (
	"fmt"
	"math/rand/v2"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

const vocabulary = 11

// NaNPadded returns x, which must hold no zero. On a back end that pads x with zeros, the padding turns into NaNs.
func NaNPadded(x graph.Value) graph.Value { return graph.Mul(x, graph.Div(x, x)) }

// TokenModel has each op that mixes tokens or labels, with NaNs in its padding. split is the layout of its rows.
func TokenModel(tokenBound, width, layers int, split mesh.Layout) *graph.Graph {
	g := graph.New("model")
	tokens, labels := graph.Dynamic("tokens", tokenBound), graph.Dynamic("labels", tokenBound)
	rng := rand.New(rand.NewPCG(1, 2))
	weight := func(shape ...int) graph.Value { return graph.Scale(g.Constant(sample.Random(rng, shape...)), 0.3) }
	x := NaNPadded(g.Input("x", tensor.Float32, tokens, graph.Fixed(width)))
	positions := g.Input("positions", tensor.Int32, tokens)
	table := weight(vocabulary, width)
	weights := values{table}
	for range layers {
		w, gain := weight(width, width), weight(width)
		weights = append(weights, w, gain)
		g.Block(func() {
			h := graph.RMSNorm(graph.Redistribute(x, split), gain, 0)
			h = graph.Tanh(graph.MatMul(graph.Tanh(graph.MatMul(h, w)), w))
			h = graph.Reshape(h, tokens, graph.Fixed(2), graph.Fixed(width/2))
			h = graph.Attention(h, h, h, positions, graph.AttentionOptions{Window: 150})
			x = graph.Add(x, graph.Reshape(h, x.Dims()...))
		})
	}
	picked := graph.Gather(graph.Redistribute(x, split), g.Input("at", tensor.Int32, labels))
	targets := g.Input("labels", tensor.Int32, labels)
	loss := graph.Sum(graph.LinearCrossEntropy(picked, graph.Redistribute(table, split), targets, graph.LogitOptions{}))
	g.Output("loss", loss)
	g.Output("largest", graph.Max(x, 0))
	for i, grad := range graph.Grad(loss, weights...) {
		g.Output(fmt.Sprint("gradient ", i), grad)
	}
	return g
}

// TokenBatch returns the inputs of a TokenModel, for documents of those lengths.
func TokenBatch(width int, documents ...int) map[string]*tensor.Tensor {
	positions := sample.Positions(documents...)
	var at, labels []int32
	for token, position := range positions {
		if position%3 > 0 {
			at = append(at, int32(token))
			labels = append(labels, position%vocabulary)
		}
	}
	return map[string]*tensor.Tensor{
		"x":         sample.Random(rand.New(rand.NewPCG(3, 4)), len(positions), width),
		"positions": Ints(positions...),
		"at":        Ints(at...),
		"labels":    Ints(labels...),
	}
}
