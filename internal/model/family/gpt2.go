package family

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

func gpt2Family() description {
	return description{
		modelType: "gpt2", class: "GPT2LMHeadModel", build: buildGPT2,
		prefix: "transformer.", stack: "h.", depthField: "n_layer",
		buffers:     []string{".attn.bias", ".attn.masked_bias"},
		loraTargets: []string{"c_attn"},
		parallel: nn.Plan{
			"wte":    nn.VocabParallel,
			"ln_1":   nn.SequenceParallel,
			"c_attn": nn.Columnwise, // query, key and value are each split by head
			"c_proj": nn.Rowwise,
			"ln_2":   nn.SequenceParallel,
			"c_fc":   nn.Columnwise,
			"ln_f":   nn.SequenceParallel,
		},
	}
}

type gpt2Config struct {
	width, inner, heads, layers       int
	epsilon                           float64
	attentionDropout, residualDropout float64
	scaleByHeadSize, scaleByDepth     bool
	activation                        activation
	init                              nn.Init
}

func readGPT2(f *fields) gpt2Config {
	c := gpt2Config{
		width:            f.size(gpt2Field(f, "n_embd", "hidden_size"), 768, maxWidth),
		heads:            f.size(gpt2Field(f, "n_head", "num_attention_heads"), 12, maxHeads),
		layers:           f.size(gpt2Field(f, "n_layer", "num_hidden_layers"), 12, maxLayers),
		epsilon:          f.positive("layer_norm_epsilon", 1e-5),
		attentionDropout: f.rate("attn_pdrop", 0.1),
		residualDropout:  f.rate("resid_pdrop", 0.1),
		scaleByHeadSize:  f.flag("scale_attn_weights", true),
		scaleByDepth:     f.flag("scale_attn_by_inverse_layer_idx", false),
		activation:       readActivation(f, "activation_function", "gelu_new"),
		init:             readInit(f),
	}
	c.inner = f.size("n_inner", 4*c.width, maxInner)
	f.checkMultiple("n_embd", c.width, "n_head", c.heads)
	// Scores are always float32 here, which is all that reorder_and_upcast_attn asks for.
	f.allow("reorder_and_upcast_attn n_ctx",
		"summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout")
	f.refuse("add_cross_attention", "use a decoder-only model")
	return c
}

// gpt2Field returns which of a field's two names counts: GPT-2's own, or the usual one, which transformers prefers. An
// override of either comes first. Where the config has both, they are saved alike.
func gpt2Field(f *fields, own, usual string) string {
	f.allow(own)
	if f.get(usual) == nil {
		return own
	}
	if f.overrides[own] != nil && f.overrides[usual] == nil {
		f.values[usual] = f.values[own]
		return own
	}
	f.values[own] = f.values[usual]
	return usual
}

func buildGPT2(m *Model, f *fields) {
	c := readGPT2(f)
	m.Vocabulary = f.size("vocab_size", 50257, maxVocabulary)
	m.MaxPositions = f.size(gpt2Field(f, "n_positions", "max_position_embeddings"), 1024, maxPositions)
	m.Width = c.width
	m.readSpecialTokens(f, 50256, 50256)

	m.tokens = &tokenEmbedding{m.Params.Embedding("transformer.wte", m.Vocabulary, c.width, c.init), noPadding}
	d := &m.decoder
	positions := m.Params.Embedding("transformer.wpe", m.MaxPositions, c.width, c.init)
	d.enter = chain{
		step(func(p *pass, x graph.Value) graph.Value { return graph.Add(x, positions.Forward(p.positions)) }),
		plain(m.dropout("transformer.drop", f.rate("embd_pdrop", 0.1)).Forward),
	}
	for i := range c.layers {
		d.layers = append(d.layers, c.newLayer(m, i))
	}
	d.leave = plain(m.Params.LayerNorm("transformer.ln_f", c.width, c.epsilon).Forward)
	m.architecture = Architecture{
		Type: "gpt2", Inner: c.inner, Layers: c.layers, Heads: c.heads, KVHeads: c.heads, HeadSize: c.width / c.heads,
		Context: m.MaxPositions, Epsilon: c.epsilon, Activation: c.activation.name,
	}
	if c.scoreScale(0) == c.scoreScale(c.layers-1) {
		m.architecture.ScoreScale = c.scoreScale(0)
	}
	m.addHead(f.flag("tie_word_embeddings", true), c.init)
}

func (c gpt2Config) newLayer(m *Model, index int) layer {
	prefix := fmt.Sprintf("transformer.h.%d.", index)
	linear := func(name string, in, out int, init nn.Init, sections ...int) *nn.Linear {
		options := nn.LinearOptions{Init: init, Bias: true, Transposed: true, Sections: sections}
		return m.Params.Linear(prefix+name, in, out, options)
	}
	// Each layer adds to the residual stream twice; this keeps the sum's variance the same at any depth.
	residual := nn.Init{Std: c.init.Std / math.Sqrt(float64(2*c.layers))}
	m.kvHeads = append(m.kvHeads, c.heads)
	return layer{steps: chain{branch{
		plain(m.Params.LayerNorm(prefix+"ln_1", c.width, c.epsilon).Forward),
		&attention{
			qkv:      projections{linear("attn.c_attn", c.width, 3*c.width, c.init, c.width, c.width, c.width)},
			out:      linear("attn.c_proj", c.width, c.width, residual),
			headSize: c.width / c.heads,
			scoring:  scoring{dropout: m.dropout(prefix+"attn.attn_dropout", c.attentionDropout), scale: c.scoreScale(index)},
		},
		plain(m.dropout(prefix+"attn.resid_dropout", c.residualDropout).Forward),
	}, branch{
		plain(m.Params.LayerNorm(prefix+"ln_2", c.width, c.epsilon).Forward),
		&mlp{
			up:         projections{linear("mlp.c_fc", c.width, c.inner, c.init)},
			down:       linear("mlp.c_proj", c.inner, c.width, residual),
			activation: c.activation,
		},
		plain(m.dropout(prefix+"mlp.dropout", c.residualDropout).Forward),
	}}}
}

// scoreScale returns what multiplies the attention scores of a layer.
func (c gpt2Config) scoreScale(index int) float64 {
	factor := 1.0
	if c.scaleByHeadSize {
		factor /= math.Sqrt(float64(c.width / c.heads))
	}
	if c.scaleByDepth {
		factor /= float64(index + 1)
	}
	return factor
}
