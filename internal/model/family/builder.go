package family

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/nn"
)

// build completes m.
func (c *decoderConfig) build(m *Model, f *fields) {
	m.settings = c
	m.Vocabulary, m.Width = c.vocabulary, c.width
	m.readSpecialTokens(f, c.bos, c.eos)
	b := layerBuilder{decoderConfig: c, model: m, prefix: m.family.prefix}
	m.tokens = b.embedding("embed_tokens", c.vocabulary, c.width)
	d := &m.decoder
	d.enter = chain{times(cmp.Or(c.inputScale, 1))}
	if c.enter != nil {
		d.enter = append(d.enter, c.enter(b))
	}
	for b.index = range c.layers {
		d.layers = append(d.layers, b.in(fmt.Sprint("layers.", b.index)).layer())
	}
	if c.leave != nil {
		d.leave = c.leave(b)
	} else {
		d.leave = b.streamNorm(cmp.Or(c.lastNorm, "norm"))
	}
	m.addHead(c.tied, c.init)
	m.head.SoftCap, m.logitScale = c.logitCap, cmp.Or(c.logitScale, 1)
	if c.rope != nil {
		m.MaxPositions = c.rope.limit
	}
	m.architecture = Architecture{
		Type: m.family.modelType, Inner: c.inner, Layers: c.layers, Heads: c.heads, KVHeads: c.kvHeads, HeadSize: c.headSize,
		Context: cmp.Or(m.MaxPositions, c.context), Epsilon: c.epsilon, Activation: c.activation.name,
		ScoreScale: cmp.Or(c.scoreScale, 1/math.Sqrt(float64(c.headSize))), ScoreCap: c.scoreCap, LogitCap: c.logitCap,
		Windows: c.windows, Rope: c.rope.describe(), LocalRope: c.localRope.describe(),
	}
}

// layerBuilder adds to a model the layers whose names have one prefix, and says how tensor parallelism splits each.
type layerBuilder struct {
	*decoderConfig
	model  *Model
	prefix string
	index  int // of the decoder layer
}

// name returns the full name of a module, given the one that it has in Llama.
func (b layerBuilder) name(usual string) string { return b.prefix + cmp.Or(b.renames[usual], usual) }

// in returns a builder for the parts of a module.
func (b layerBuilder) in(module string) layerBuilder {
	b.prefix = b.name(module) + "."
	return b
}

// fork returns a builder whose settings can be changed for one module.
func (b layerBuilder) fork() layerBuilder {
	b.decoderConfig = new(*b.decoderConfig)
	return b
}

// kind returns the layer's entry in layer_types.
func (b layerBuilder) kind() string {
	if b.kinds == nil {
		return fullAttention
	}
	return b.kinds[b.index]
}

func (b layerBuilder) window() int {
	if b.windows == nil {
		return 0
	}
	return b.windows[b.index]
}

func (b layerBuilder) layer() layer {
	l := layer{rope: b.rope}
	if b.window() > 0 {
		l.rope = cmp.Or(b.localRope, b.rope)
	}
	if slices.Contains(b.unrotated, b.index) {
		l.rope, l.temperature = nil, b.unrotatedTemperature
	} else if l.rope != nil {
		l.temperature = l.rope.temperature
	}
	if b.steps != nil {
		l.steps = b.steps(b)
	} else {
		l.steps = b.branches(b.tokenMixer(), b.channelMixer())
	}
	return l
}

func (b layerBuilder) tokenMixer() mixer {
	if b.mix != nil {
		return b.mix(b)
	}
	return b.attention()
}

func (b layerBuilder) channelMixer() mixer {
	if b.feed != nil {
		return b.feed(b)
	}
	return b.mlp("mlp", b.inner)
}

// branches puts the family's norms around a layer's two mixers. As in transformers, their parameters come last.
func (b layerBuilder) branches(first, second mixer) chain {
	norms := cmp.Or(b.norms, branchNorms{"input_layernorm", "", "post_attention_layernorm", ""})
	return chain{
		b.branch(norms[0], first, norms[1], "resid_attn_dropout"),
		b.branch(norms[2], second, norms[3], "resid_mlp_dropout"),
	}
}

// branch surrounds a mixer with the norms of those names, either of which may be empty.
func (b layerBuilder) branch(before string, m mixer, after, dropout string) branch {
	drop := b.model.dropout(b.name(dropout), b.residualDropout)
	return branch{b.streamNorm(before), m, b.streamNorm(after), plain(drop.Forward), times(cmp.Or(b.branchScale, 1))}
}

// projections maps the hidden state to outputs of the given sizes, by a layer for each or by one fused layer.
func (b layerBuilder) projections(fusedName string, names []string, sizes []int, bias bool) (p projections) {
	if slices.Contains(b.fused, fusedName) {
		return projections{b.columnwise(fusedName, b.width, bias, sizes...)}
	}
	for i, name := range names {
		p = append(p, b.columnwise(name, b.width, bias, sizes[i]))
	}
	return p
}

// linear builds a layer that every tensor-parallel rank holds whole.
func (b layerBuilder) linear(name string, in int, bias bool, sections ...int) *nn.Linear {
	options := nn.LinearOptions{Init: b.init, Bias: bias}
	if len(sections) > 1 {
		options.Sections = sections
	}
	return b.model.Params.Linear(b.name(name), in, total(sections...), options)
}

func (b layerBuilder) columnwise(name string, in int, bias bool, sections ...int) *nn.Linear {
	b.split(name, nn.Columnwise)
	return b.linear(name, in, bias, sections...)
}

func (b layerBuilder) rowwise(name string, in, out int, bias bool) *nn.Linear {
	b.split(name, nn.Rowwise)
	return b.linear(name, in, bias, out)
}

func (b layerBuilder) embedding(name string, rows, width int) *tokenEmbedding {
	b.split(name, nn.VocabParallel)
	return &tokenEmbedding{b.model.Params.Embedding(b.name(name), rows, width, b.init), b.padding}
}

func (b layerBuilder) split(name string, style nn.Style) {
	b.model.family.parallel[b.name(name)] = style
}

// streamNorm builds a norm of the hidden states, or gives nil for no name.
func (b layerBuilder) streamNorm(name string) mixer {
	if name == "" {
		return nil
	}
	b.split(name, nn.SequenceParallel)
	return b.norm(name, b.width)
}

func (b layerBuilder) norm(name string, width int) mixer { return b.groupNorm(name, width, 1) }

// groupNorm builds a norm that takes each of several equal parts of a row on its own.
func (b layerBuilder) groupNorm(name string, width, groups int) mixer {
	options := nn.NormOptions{Epsilon: b.epsilon, Offset: b.offsetNorms, Center: b.centeredNorms, Groups: groups}
	return plain(b.model.Params.Norm(b.name(name), width, options).Forward)
}

// vector builds a parameter that is no bias and no norm's gain. transformers' Trainer decays such a one.
func (b layerBuilder) vector(name string, init nn.Init, size int) *nn.Param {
	p := b.model.Params.New(b.name(name), init, size)
	p.SetDecays(true)
	return p
}

// mixWhere builds another mixer in place of attention in the layers of one kind.
func (c *decoderConfig) mixWhere(kind string, other func(b layerBuilder) mixer) {
	usual := c.mix
	c.mix = func(b layerBuilder) mixer {
		switch {
		case b.kind() == kind:
			return other(b)
		case usual != nil:
			return usual(b)
		}
		return b.attention()
	}
}
