package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// attention mixes each token with the earlier ones of its document.
type attention struct {
	// qkv gives the query, the key and the value. Without a value the key's projection serves as one, and with a source
	// there is only the query.
	qkv     projections
	q, k, v chain      // what their heads then go through
	source  *attention // an earlier layer's, whose keys and values this one reads
	// The result may pass a sigmoid gate: one that follows each head of the query, or one number for each head.
	gateInQuery bool
	headGate    *nn.Linear
	out         *nn.Linear
	headSize    int
	scoring
}

// scoring is how queries meet keys.
type scoring struct {
	dropout        *nn.Dropout
	window, chunk  int
	scale, softCap float64
	sinks          *nn.Param // may be nil
	selector       selector  // may be nil
}

// A selector narrows the keys that each query sees, from the mixer's input x.
type selector interface {
	Select(p *pass, x graph.Value, options *graph.AttentionOptions)
}

// memory is the keys and values that a layer attends to. With a cache, they are all its pages.
type memory struct{ keys, values graph.Value }

// Forward implements mixer.
func (a *attention) Forward(p *pass, x graph.Value) graph.Value {
	qkv := a.qkv.Forward(x)
	q, gate := a.query(p, x, qkv[0])
	var mixed graph.Value
	if a.source == nil {
		k := a.k.Forward(p, splitHeads(qkv[1], a.headSize))
		v := a.v.Forward(p, splitHeads(qkv[len(qkv)-1], a.headSize))
		mixed, p.attended[a] = attend(p, q, k, v, a.options(p, x))
	} else {
		mixed = attendAgain(p, q, p.attended[a.source], a.options(p, x))
	}
	if gate != (graph.Value{}) {
		mixed = graph.Mul(mixed, graph.Sigmoid(gate))
	}
	return a.out.Forward(joinHeads(mixed))
}

// query returns the heads of the query, and the gate if there is one.
func (a *attention) query(p *pass, x, projected graph.Value) (q, gate graph.Value) {
	if a.gateInQuery {
		halves := partition(splitHeads(projected, 2*a.headSize), 2, a.headSize, a.headSize)
		return a.q.Forward(p, halves[0]), halves[1]
	}
	if a.headGate != nil {
		gate = spread(a.headGate.Forward(x))
	}
	return a.q.Forward(p, splitHeads(projected, a.headSize)), gate
}

func (s *scoring) options(p *pass, x graph.Value) graph.AttentionOptions {
	options := s.dropout.InAttention(x.Graph())
	options.Scale, options.SoftCap = s.scale, s.softCap
	options.Window, options.Chunk = s.window, s.chunk
	if s.sinks != nil {
		options.Sinks = s.sinks.ValueAs(x.Graph(), tensor.Float32)
	}
	if s.selector != nil {
		s.selector.Select(p, x, &options)
	}
	return options
}

// attend is attention to the tokens of the pass and, if it has a cache, to those before them.
func attend(p *pass, q, k, v graph.Value, options graph.AttentionOptions) (graph.Value, memory) {
	if p.cache == nil {
		return attendWithin(p, q, k, v, options), memory{k, v}
	}
	g, heads := q.Graph(), k.Dim(1).Size()
	keys := p.paged(store{"keys", []int{heads, k.Dim(2).Size(), p.cache.PageSize}, 1}, k.DType())
	values := p.paged(store{"values", []int{heads, p.cache.PageSize, v.Dim(2).Size()}, 1}, v.DType())
	out, allKeys, allValues := graph.PagedAttention(q, k, v, p.positions, p.pages, g.Read(keys), g.Read(values), options)
	g.Write(keys, allKeys)
	g.Write(values, allValues)
	return out, memory{allKeys, allValues}
}

// attendWithin is attention to the tokens of the pass alone.
func attendWithin(p *pass, q, k, v graph.Value, options graph.AttentionOptions) graph.Value {
	if p.forks.InAttention && options.BlockSize == 0 { // picked blocks are those of whole documents
		options.Branches = true
		return graph.Attention(q, k, v, p.positions, options)
	}
	return p.across(func(whole unfolder) graph.Value {
		options.Keys, options.Blocks = whole(options.Keys), whole(options.Blocks)
		return graph.Attention(whole(q), whole(k), whole(v), whole(p.positions), options)
	})
}

// attendAgain is attention to what an earlier layer attended to.
func attendAgain(p *pass, q graph.Value, m memory, options graph.AttentionOptions) graph.Value {
	if p.cache == nil {
		return attendWithin(p, q, m.keys, m.values, options)
	}
	return graph.AttendToPages(q, p.positions, p.pages, m.keys, m.values, options)
}

// rotate turns heads by the layer's rope.
func rotate(p *pass, heads graph.Value) graph.Value { return p.rotation.apply(heads) }

// warm scales the heads of a query by the layer's temperature.
func warm(p *pass, heads graph.Value) graph.Value {
	if p.warmth == (graph.Value{}) {
		return heads
	}
	return weigh(heads, spread(p.warmth))
}

// acrossHeads applies a mixer to all heads of a token as one row.
func acrossHeads(m mixer) mixer {
	return step(func(p *pass, heads graph.Value) graph.Value {
		return graph.Reshape(m.Forward(p, joinHeads(heads)), heads.Dims()...)
	})
}

// attention builds the layer's self_attn.
func (b layerBuilder) attention() *attention {
	b.model.kvHeads = append(b.model.kvHeads, b.kvHeads)
	a := &attention{headSize: b.headSize, gateInQuery: b.gateInQuery, source: b.sharedFrom, scoring: b.scoring()}
	b = b.in("self_attn")
	q, kv := b.heads*b.headSize, b.kvHeads*b.headSize
	names, sizes := []string{"q_proj", "k_proj", "v_proj"}, []int{q, kv, kv}
	switch {
	case b.gateInQuery:
		sizes[0] *= 2
	case b.sharedFrom != nil:
		names = names[:1]
	case b.keysAsValues:
		names = names[:2]
	}
	a.qkv = b.projections("qkv_proj", names, sizes, b.qkvBias)
	a.out = b.rowwise("o_proj", q, b.width, b.outBias)
	a.q = chain{b.headNorm("q_norm", b.heads), b.clipping(), step(rotate), step(warm)}
	if a.source == nil {
		a.k = chain{b.headNorm("k_norm", b.kvHeads), b.clipping(), step(rotate)}
		a.v = chain{b.clipping()}
	}
	return a
}

func (b layerBuilder) scoring() scoring {
	s := scoring{
		dropout: b.model.dropout(b.name("self_attn"), b.attentionDropout),
		window:  b.window(), scale: b.scoreScale, softCap: b.scoreCap,
	}
	if b.kind() == chunkedAttention {
		s.chunk = b.chunk
	}
	return s
}

// headNorm returns the norm of the query or of the key, or nil.
func (b layerBuilder) headNorm(name string, heads int) mixer {
	switch {
	case b.headNorms:
		return b.norm(name, b.headSize)
	case b.normsAcrossHeads:
		b.split(name, nn.SequenceParallel) // so ranks trade their heads for whole rows, and gather nothing
		return acrossHeads(b.norm(name, heads*b.headSize))
	}
	return nil
}

func (b layerBuilder) clipping() mixer {
	if b.clip == 0 {
		return nil
	}
	return plain(func(x graph.Value) graph.Value { return clamp(x, -b.clip, b.clip) })
}
