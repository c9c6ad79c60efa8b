package family

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// CacheSize is how much a Cache holds.
type CacheSize struct {
	// Context is the most tokens in a sequence.
	Context int
	// What a mixer keeps of each token lies in pages, which sequences can share.
	Pages, PageSize int
	// What it keeps of a whole sequence lies in a slot.
	Slots int
}

// A Cache lets a model read many sequences, each a few tokens at a time. Its variables, which the graphs that it builds
// share, hold what the mixers must keep of earlier tokens.
type Cache struct {
	CacheSize
	model     *Model
	variables []CacheVariable
	named     map[string]*graph.Variable
}

// A CacheVariable has a row for each page, or for each slot.
type CacheVariable struct {
	*graph.Variable
	Slotted bool
	// HeadDim is the dimension that tensor parallelism splits, or -1.
	HeadDim int
}

// NewCache returns a cache of that size.
func (m *Model) NewCache(size CacheSize) *Cache {
	return &Cache{CacheSize: size, model: m, named: map[string]*graph.Variable{}}
}

// Variables returns those that Hidden has declared.
func (c *Cache) Variables() []CacheVariable { return c.variables }

// IsRecurrent reports whether Hidden has used the slots. A sequence cannot then be taken back to an earlier token.
func (c *Cache) IsRecurrent() bool {
	return slices.ContainsFunc(c.variables, func(v CacheVariable) bool { return v.Slotted })
}

// Hidden is the model's Hidden for tokens that follow those in the cache. pages and slots have one row if the tokens are a run
// of one sequence, or else a row for each token; see graph.PagedAttention.
func (c *Cache) Hidden(ids, positions, pages, slots graph.Value) graph.Value {
	p := &pass{ids: ids, positions: positions, cache: c, pages: pages, slots: slots}
	return c.model.decoder.Forward(p, c.model.tokens.Forward(ids))
}

// A store describes a variable of the cache, but for its first dimension.
type store struct {
	name    string
	shape   []int
	headDim int // as in CacheVariable
}

// wholeStore is the headDim of a store that every rank has all of.
const wholeStore = -1

// paged returns the layer's variable that has that store in each page. The first call declares it.
func (p *pass) paged(s store, dtype tensor.DType) *graph.Variable {
	return p.variable(s, dtype, p.cache.Pages, false)
}

// carry runs a recurrence from the layer's float32 store in each slot, and keeps the states that it leaves.
func (p *pass) carry(s store, run func(states graph.Value) (out, next graph.Value)) graph.Value {
	g, states := p.positions.Graph(), p.variable(s, tensor.Float32, p.cache.Slots, true)
	out, next := run(g.Read(states))
	g.Write(states, next)
	return out
}

func (p *pass) variable(s store, dtype tensor.DType, rows int, slotted bool) *graph.Variable {
	c, name := p.cache, fmt.Sprintf("cache.%d.%s", p.layer, s.name)
	if c.named[name] == nil {
		c.named[name] = graph.NewBatchVariable(name, dtype, append([]int{rows}, s.shape...)...)
		c.variables = append(c.variables, CacheVariable{c.named[name], slotted, s.headDim})
	}
	return c.named[name]
}
