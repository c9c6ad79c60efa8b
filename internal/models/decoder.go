package models

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// decoderConfig describes the decoder that Llama and its descendants share: RMSNorm before rotary attention with
// grouped heads, and before a gated MLP.
type decoderConfig struct {
	vocabulary, width, inner, layers int
	heads, kvHeads, headSize         int
	context                          int // the length it was trained at; not a limit
	padding, bos, eos                int
	epsilon, attentionDropout        float64
	tied                             bool
	qkvBias, outBias, mlpBias        bool
	activation                       activation
	rope                             rope
	init                             nn.Init
}

// decoderFamily returns a family that names its parameters as Llama does.
func decoderFamily(modelType, class string, build func(*Model, *fields)) family {
	return family{
		modelType: modelType, class: class, build: build,
		prefix: "model.", stack: "layers.", depthField: "num_hidden_layers",
		buffers: []string{".rotary_emb.inv_freq"},
		parallel: nn.Plan{
			"embed_tokens":             nn.VocabParallel,
			"input_layernorm":          nn.SequenceParallel,
			"q_proj":                   nn.Columnwise,
			"k_proj":                   nn.Columnwise,
			"v_proj":                   nn.Columnwise,
			"o_proj":                   nn.Rowwise,
			"post_attention_layernorm": nn.SequenceParallel,
			"gate_proj":                nn.Columnwise,
			"up_proj":                  nn.Columnwise,
			"down_proj":                nn.Rowwise,
			"model.norm":               nn.SequenceParallel,
		},
	}
}

// read replaces a family's defaults with the fields that all these families have.
func (c *decoderConfig) read(f *fields) {
	c.vocabulary = f.size("vocab_size", c.vocabulary, maxVocabulary)
	c.width = f.size("hidden_size", c.width, maxWidth)
	c.inner = f.size("intermediate_size", c.inner, maxInner)
	c.layers = f.size("num_hidden_layers", c.layers, maxLayers)
	c.context = f.size("max_position_embeddings", c.context, maxPositions)

	c.heads = f.size("num_attention_heads", c.heads, maxHeads)
	c.kvHeads = f.size("num_key_value_heads", c.heads, maxHeads)
	f.checkMultiple("num_attention_heads", c.heads, "num_key_value_heads", c.kvHeads)
	c.headSize = f.size("head_dim", c.width/c.heads, maxHeadSize)
	if c.headSize == 0 || c.headSize%2 != 0 || c.headSize > maxHeadSize {
		f.failf("head_dim", "(by default hidden_size / num_attention_heads) must be an even number from 2 to %d, not %d",
			maxHeadSize, c.headSize)
	}
	c.rope = readRope(f, c.headSize, c.context)

	c.epsilon = f.positive("rms_norm_eps", c.epsilon)
	c.attentionDropout = f.rate("attention_dropout", 0)
	c.tied = f.flag("tie_word_embeddings", c.tied)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.init = readInit(f)
	c.padding = noPadding
	if f.get("pad_token_id") != nil { // as in PyTorch, a negative id counts from the end
		c.padding = (f.integer("pad_token_id", 0, -c.vocabulary, c.vocabulary-1) + c.vocabulary) % c.vocabulary
	}
}

// build completes m.
func (c *decoderConfig) build(m *Model, f *fields) {
	m.Vocabulary, m.Width, m.layers, m.kvHeads = c.vocabulary, c.width, c.layers, c.kvHeads
	m.readSpecialTokens(f, c.bos, c.eos)
	m.tokens = &tokenEmbedding{m.Params.Embedding("model.embed_tokens", c.vocabulary, c.width, c.init), c.padding}
	d := &decoder{rope: c.rope}
	for i := range c.layers {
		d.layers = append(d.layers, c.newLayer(m, fmt.Sprintf("model.layers.%d.", i)))
	}
	d.norm = m.Params.RMSNorm("model.norm", c.width, c.epsilon)
	m.body = d
	m.addHead(c.tied, c.init)
}

func (c *decoderConfig) newLayer(m *Model, prefix string) decoderLayer {
	linear := func(name string, in, out int, bias bool) *nn.Linear {
		return m.Params.Linear(prefix+name, in, out, nn.LinearOptions{Init: c.init, Bias: bias})
	}
	return decoderLayer{
		attention: rotaryAttention{
			q:        linear("self_attn.q_proj", c.width, c.heads*c.headSize, c.qkvBias),
			k:        linear("self_attn.k_proj", c.width, c.kvHeads*c.headSize, c.qkvBias),
			v:        linear("self_attn.v_proj", c.width, c.kvHeads*c.headSize, c.qkvBias),
			out:      linear("self_attn.o_proj", c.heads*c.headSize, c.width, c.outBias),
			dropout:  m.dropout(prefix+"self_attn", c.attentionDropout),
			headSize: c.headSize,
		},
		mlp: gatedMLP{
			gate:       linear("mlp.gate_proj", c.width, c.inner, c.mlpBias),
			up:         linear("mlp.up_proj", c.width, c.inner, c.mlpBias),
			down:       linear("mlp.down_proj", c.inner, c.width, c.mlpBias),
			activation: c.activation,
		},
		attentionNorm: m.Params.RMSNorm(prefix+"input_layernorm", c.width, c.epsilon),
		mlpNorm:       m.Params.RMSNorm(prefix+"post_attention_layernorm", c.width, c.epsilon),
	}
}

type decoder struct {
	rope   rope
	layers []decoderLayer
	norm   *nn.Norm
}

// Forward runs the layers, which share one table of angles.
func (d *decoder) Forward(x, positions graph.Value) graph.Value {
	r := d.rope.at(positions)
	for _, layer := range d.layers {
		x.Graph().Block(func() { x = layer.Forward(x, r) })
	}
	return d.norm.Forward(x)
}

type decoderLayer struct {
	attention              rotaryAttention
	mlp                    gatedMLP
	attentionNorm, mlpNorm *nn.Norm
}

// Forward adds attention and then the MLP to x [tokens width].
func (l *decoderLayer) Forward(x graph.Value, r rotation) graph.Value {
	x = graph.Add(x, l.attention.Forward(l.attentionNorm.Forward(x), r))
	return graph.Add(x, l.mlp.Forward(l.mlpNorm.Forward(x)))
}

type rotaryAttention struct {
	q, k, v, out *nn.Linear
	dropout      *nn.Dropout
	headSize     int
}

// Forward mixes each row of x [tokens width] with the earlier rows of its document.
func (a *rotaryAttention) Forward(x graph.Value, r rotation) graph.Value {
	q := r.apply(splitHeads(a.q.Forward(x), a.headSize))
	k := r.apply(splitHeads(a.k.Forward(x), a.headSize))
	v := splitHeads(a.v.Forward(x), a.headSize)
	return a.out.Forward(joinHeads(graph.Attention(q, k, v, r.positions, a.dropout.InAttention(x.Graph()))))
}

type gatedMLP struct {
	gate, up, down *nn.Linear
	activation     activation
}

// Forward maps each row of x [tokens width] on its own.
func (m *gatedMLP) Forward(x graph.Value) graph.Value {
	return m.down.Forward(graph.Mul(m.activation(m.gate.Forward(x)), m.up.Forward(x)))
}
