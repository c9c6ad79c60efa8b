package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// attention mixes each token with the earlier ones of its document.
type attention struct {
	qkv              projections
	out              *nn.Linear
	qNorm, kNorm     *nn.Norm // may be nil
	dropout          *nn.Dropout
	headSize, window int
	scale, softCap   float64
}

// Forward implements mixer.
func (a *attention) Forward(p *pass, x graph.Value) graph.Value {
	qkv := a.qkv.Forward(x)
	q := p.rotation.apply(normalize(a.qNorm, splitHeads(qkv[0], a.headSize)))
	k := p.rotation.apply(normalize(a.kNorm, splitHeads(qkv[1], a.headSize)))
	v := splitHeads(qkv[2], a.headSize)
	options := a.dropout.InAttention(x.Graph())
	options.Scale, options.Window, options.SoftCap = a.scale, a.window, a.softCap
	return a.out.Forward(joinHeads(attend(p, q, k, v, options)))
}

// attend is attention to the tokens of the pass and, if it has a cache, to those before them.
func attend(p *pass, q, k, v graph.Value, options graph.AttentionOptions) graph.Value {
	if p.cache == nil {
		return graph.Attention(q, k, v, p.positions, options)
	}
	g, shape := q.Graph(), []int{k.Dim(1).Size(), p.cache.capacity, k.Dim(2).Size()}
	keys, values := p.state("keys", k.DType(), shape...), p.state("values", k.DType(), shape...)
	out, allKeys, allValues := graph.CachedAttention(q, k, v, p.positions, g.Read(keys), g.Read(values), options)
	g.Write(keys, allKeys)
	g.Write(values, allValues)
	return out
}

// splitHeads turns [tokens heads×size] into [tokens heads size].
func splitHeads(x graph.Value, size int) graph.Value {
	return graph.Reshape(x, x.Dim(0), graph.Fixed(x.Dim(1).Size()/size), graph.Fixed(size))
}

// joinHeads undoes splitHeads.
func joinHeads(x graph.Value) graph.Value {
	return graph.Reshape(x, x.Dim(0), graph.Fixed(x.Dim(1).Size()*x.Dim(2).Size()))
}

// mlp maps each token on its own.
type mlp struct {
	up         projections // one output, or a gate and then what it multiplies
	down       *nn.Linear
	activation activation
}

// Forward implements mixer.
func (m *mlp) Forward(_ *pass, x graph.Value) graph.Value {
	up := m.up.Forward(x)
	inner := m.activation.apply(up[0])
	if len(up) > 1 {
		inner = graph.Mul(inner, up[1])
	}
	return m.down.Forward(inner)
}

// projections are linear layers that read the same input.
type projections []*nn.Linear

// Forward returns the sections of every layer's output, in order.
func (p projections) Forward(x graph.Value) (outputs []graph.Value) {
	for _, linear := range p {
		outputs = append(outputs, linear.ForwardSections(x)...)
	}
	return outputs
}
