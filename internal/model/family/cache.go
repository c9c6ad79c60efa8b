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

// Rewinds reports whether the next tokens may start at any earlier position, and replace those from there on. If not, they
// must follow the last ones or start again at 0.
func (c *Cache) Rewinds() bool { return !c.model.recurrent }

// Hidden is the model's Hidden for tokens that follow those in the cache.
func (c *Cache) Hidden(ids, positions graph.Value) graph.Value {
	return c.model.decoder.Forward(&pass{ids: ids, positions: positions, cache: c}, c.model.tokens.Forward(ids))
}

// state returns the variable that the pass's cache has under a name for this layer. The first call declares it.
func (p *pass) state(name string, dtype tensor.DType, shape ...int) *graph.Variable {
	name = fmt.Sprintf("cache.%d.%s", p.layer, name)
	if p.cache.variables[name] == nil {
		p.cache.variables[name] = p.cache.model.Params.NewVariable(name, dtype, shape...)
	}
	return p.cache.variables[name]
}

// carry runs a recurrence from the float32 state that the pass's cache has under a name, and keeps the state that it leaves.
func (p *pass) carry(name string, shape []int, run func(state graph.Value) (out, next graph.Value)) graph.Value {
	g, state := p.positions.Graph(), p.state(name, tensor.Float32, shape...)
	out, next := run(g.Read(state))
	g.Write(state, next)
	return out
}
