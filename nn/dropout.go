package nn

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/tensor"
)

// Train turns dropout on in the graph of keys, which holds a random int32 for each token.
// In any other graph the model evaluates, and drops nothing.
func (ps *Params) Train(keys graph.Value) { ps.keys[keys.Graph()] = keys }

// Dropout drops elements at a rate while the model trains.
type Dropout struct {
	owner  *Params
	stream int32
	rate   float64
}

// Dropout returns a layer whose name picks its stream of random numbers.
func (ps *Params) Dropout(name string, rate float64) *Dropout {
	return &Dropout{owner: ps, stream: int32(splitmix.Scramble(hashName(name))), rate: rate}
}

// Forward drops elements of x [tokens width].
func (d *Dropout) Forward(x graph.Value) graph.Value {
	if options := d.InAttention(x.Graph()); options.Dropout != 0 {
		return graph.Dropout(x, options.Keys, options.Dropout)
	}
	return x
}

// InAttention returns the options that make graph.Attention drop its weights instead.
func (d *Dropout) InAttention(g *graph.Graph) graph.AttentionOptions {
	keys, training := d.owner.keys[g]
	if !training || d.rate == 0 {
		return graph.AttentionOptions{}
	}
	stream := g.Constant(tensor.FromInt32s([]int32{d.stream}))
	return graph.AttentionOptions{Dropout: d.rate, Keys: graph.Hash(keys, stream)}
}
