package family

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// attention is how each layer in turn mixes its tokens: graph.Attention, or that of a Cache.
type attention func(q, k, v, positions graph.Value, options graph.AttentionOptions) graph.Value

// A Cache lets a model read one document a few tokens at a time. Its variables, which the graphs that it builds
// share, keep each layer's keys and values.
type Cache struct {
	model        *Model
	capacity     int
	keys, values []*graph.Variable
}

// NewCache returns a cache for that many tokens.
func (m *Model) NewCache(capacity int) *Cache { return &Cache{model: m, capacity: capacity} }

// Hidden is the model's Hidden for tokens that follow those in the cache. They replace any at the same positions.
func (c *Cache) Hidden(ids, positions graph.Value) graph.Value {
	g, layer := ids.Graph(), 0
	attend := func(q, k, v, positions graph.Value, options graph.AttentionOptions) (out graph.Value) {
		if layer == len(c.keys) {
			declare := func(name string) *graph.Variable {
				name = fmt.Sprintf("cache.%d.%s", layer, name)
				return graph.NewVariable(name, k.DType(), k.Dim(1).Size(), c.capacity, k.Dim(2).Size())
			}
			c.keys, c.values = append(c.keys, declare("keys")), append(c.values, declare("values"))
		}
		out, k, v = graph.CachedAttention(q, k, v, positions, g.Read(c.keys[layer]), g.Read(c.values[layer]), options)
		g.Write(c.keys[layer], k)
		g.Write(c.values[layer], v)
		layer++
		return out
	}
	return c.model.body.Forward(c.model.tokens.Forward(ids), positions, attend)
}

// Logits maps states [rows width] to the float32 scores [rows vocabulary] that Losses takes the cross-entropy of.
func (m *Model) Logits(states graph.Value) graph.Value {
	table := m.head.Weight.Value(states.Graph())
	logits := graph.MatMulT(graph.Cast(states, tensor.Float32), graph.Cast(table, tensor.Float32))
	if limit := m.head.SoftCap; limit != 0 {
		return graph.Scale(graph.Tanh(graph.Scale(logits, 1/limit)), limit)
	}
	return logits
}
