package family

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// A Cache lets a model read one document a few tokens at a time. Its variables, which the graphs that it builds
// share, hold what the mixers must keep of earlier tokens.
type Cache struct {
	model     *Model
	capacity  int
	variables map[string]*graph.Variable
}

// NewCache returns a cache for that many tokens.
func (m *Model) NewCache(capacity int) *Cache {
	return &Cache{model: m, capacity: capacity, variables: map[string]*graph.Variable{}}
}

// Hidden is the model's Hidden for tokens that follow those in the cache. They replace any at the same positions.
func (c *Cache) Hidden(ids, positions graph.Value) graph.Value {
	return c.model.decoder.Forward(c.model.tokens.Forward(ids), positions, c)
}

// state returns the variable that the pass's cache has under a name for this layer. The first call declares it.
func (p *pass) state(name string, dtype tensor.DType, shape ...int) *graph.Variable {
	name = fmt.Sprintf("cache.%d.%s", p.layer, name)
	if p.cache.variables[name] == nil {
		p.cache.variables[name] = p.cache.model.Params.NewVariable(name, dtype, shape...)
	}
	return p.cache.variables[name]
}
