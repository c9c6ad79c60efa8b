package family

import (
	"fmt"
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

func gpt2Family() family {
	return family{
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
		width:            f.size("n_embd", 768, maxWidth),
		heads:            f.size("n_head", 12, maxHeads),
		layers:           f.size("n_layer", 12, maxLayers),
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
	f.ignore("reorder_and_upcast_attn n_ctx n_special predict_special_tokens",
		"summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout")
	return c
}

func buildGPT2(m *Model, f *fields) {
	c := readGPT2(f)
	m.Vocabulary = f.size("vocab_size", 50257, maxVocabulary)
	m.MaxPositions = f.size("n_positions", 1024, maxPositions)
	m.Width, m.layers, m.kvHeads = c.width, c.layers, c.heads
	m.readSpecialTokens(f, 50256, 50256)

	m.tokens = &tokenEmbedding{m.Params.Embedding("transformer.wte", m.Vocabulary, c.width, c.init), noPadding}
	t := &gpt2{
		positions: m.Params.Embedding("transformer.wpe", m.MaxPositions, c.width, c.init),
		dropout:   m.dropout("transformer.drop", f.rate("embd_pdrop", 0.1)),
	}
	for i := range c.layers {
		t.layers = append(t.layers, c.newLayer(m, i))
	}
	t.norm = m.Params.LayerNorm("transformer.ln_f", c.width, c.epsilon)
	m.body = t
	m.architecture = Architecture{
		Type: "gpt2", Inner: c.inner, Layers: c.layers, Heads: c.heads, KVHeads: c.heads, HeadSize: c.width / c.heads,
		Context: m.MaxPositions, Epsilon: c.epsilon, Activation: c.activation.name,
	}
	if first := t.layers[0].scale; first == t.layers[c.layers-1].scale {
		m.architecture.ScoreScale = first
	}
	m.addHead(f.flag("tie_word_embeddings", true), c.init)
}

func (c gpt2Config) newLayer(m *Model, index int) gpt2Layer {
	prefix := fmt.Sprintf("transformer.h.%d.", index)
	linear := func(name string, in, out int, init nn.Init, sections ...int) *nn.Linear {
		options := nn.LinearOptions{Init: init, Bias: true, Transposed: true, Sections: sections}
		return m.Params.Linear(prefix+name, in, out, options)
	}
	// Each layer adds to the residual stream twice; this keeps the sum's variance the same at any depth.
	residual := nn.Init{Std: c.init.Std / math.Sqrt(float64(2*c.layers))}
	l := gpt2Layer{
		attentionNorm: m.Params.LayerNorm(prefix+"ln_1", c.width, c.epsilon),
		qkv:           linear("attn.c_attn", c.width, 3*c.width, c.init, c.width, c.width, c.width),
		out:           linear("attn.c_proj", c.width, c.width, residual),
		mlpNorm:       m.Params.LayerNorm(prefix+"ln_2", c.width, c.epsilon),
		up:            linear("mlp.c_fc", c.width, c.inner, c.init),
		down:          linear("mlp.c_proj", c.inner, c.width, residual),
		weightDropout: m.dropout(prefix+"attn.attn_dropout", c.attentionDropout),
		outDropout:    m.dropout(prefix+"attn.resid_dropout", c.residualDropout),
		mlpDropout:    m.dropout(prefix+"mlp.dropout", c.residualDropout),
		activation:    c.activation,
		headSize:      c.width / c.heads,
		scale:         1,
	}
	if c.scaleByHeadSize {
		l.scale /= math.Sqrt(float64(l.headSize))
	}
	if c.scaleByDepth {
		l.scale /= float64(index + 1)
	}
	return l
}

type gpt2 struct {
	positions *nn.Embedding
	dropout   *nn.Dropout
	layers    []gpt2Layer
	norm      *nn.Norm
}

// Forward adds the learnt positions to x [tokens width] and runs the layers.
func (t *gpt2) Forward(x, positions graph.Value, attend attention) graph.Value {
	x = t.dropout.Forward(graph.Add(x, t.positions.Forward(positions)))
	for _, layer := range t.layers {
		x.Graph().Block(func() { x = layer.Forward(x, positions, attend) })
	}
	return t.norm.Forward(x)
}

type gpt2Layer struct {
	attentionNorm, mlpNorm                *nn.Norm
	qkv, out, up, down                    *nn.Linear
	weightDropout, outDropout, mlpDropout *nn.Dropout
	activation                            activation
	headSize                              int
	scale                                 float64
}

// Forward adds attention and then the MLP to x [tokens width].
func (l *gpt2Layer) Forward(x, positions graph.Value, attend attention) graph.Value {
	x = graph.Add(x, l.outDropout.Forward(l.mix(l.attentionNorm.Forward(x), positions, attend)))
	inner := l.activation.apply(l.up.Forward(l.mlpNorm.Forward(x)))
	return graph.Add(x, l.mlpDropout.Forward(l.down.Forward(inner)))
}

func (l *gpt2Layer) mix(x, positions graph.Value, attend attention) graph.Value {
	qkv := l.qkv.ForwardSections(x)
	for i, section := range qkv {
		qkv[i] = splitHeads(section, l.headSize)
	}
	options := l.weightDropout.InAttention(x.Graph())
	options.Scale = l.scale
	return l.out.Forward(joinHeads(attend(qkv[0], qkv[1], qkv[2], positions, options)))
}
