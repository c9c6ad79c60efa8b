package family

import (
	"cmp"
	"fmt"
	"math"

	"github.com/shoal/shoal/nn"
)

// noToken stands for the id of a special token that a family has no default for.
const noToken = -1

// decoderConfig describes the decoder that Llama and its descendants share: RMSNorm before rotary attention with
// grouped heads, and before a gated MLP.
type decoderConfig struct {
	vocabulary, width, inner, layers  int
	heads, kvHeads, headSize          int // the last two follow from the others by default
	context                           int // the length it was trained at; not a limit
	padding, bos, eos                 int
	epsilon                           float64
	attentionDropout, residualDropout float64
	tied                              bool
	qkvBias, outBias, mlpBias         bool
	activation                        activation
	init                              nn.Init

	rope      *rope
	localRope *rope // that of the layers with a window, if they have their own
	windows   []int // for each layer, or nil; 0 is the whole document

	// Where descendants depart from Llama, which has the zero values.
	fused              bool // one layer gives query, key and value, and one both inputs of the MLP's gate
	headNorms          bool // each head of the query and the key is normalised
	outputNorms        bool // so are the outputs of attention and of the MLP
	offsetNorms        bool // norms scale by 1 + weight
	inputScale         float64
	scoreScale         float64
	scoreCap, logitCap float64
}

// decoderFamily returns a family that names its parameters as Llama does.
func decoderFamily(modelType, class string, build func(*Model, *fields)) description {
	return description{
		modelType: modelType, class: class, build: build,
		prefix: "model.", stack: "layers.", depthField: "num_hidden_layers",
		buffers:     []string{".rotary_emb.inv_freq"},
		loraTargets: []string{"q_proj", "v_proj"},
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
			"norm":                     nn.SequenceParallel,
		},
	}
}

// read replaces a family's defaults with the fields that most of these families have.
func (c *decoderConfig) read(f *fields) {
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.rope = c.ropeConfig().read(f)
}

// readShape reads the fields that all of them have.
func (c *decoderConfig) readShape(f *fields) {
	c.vocabulary = f.size("vocab_size", c.vocabulary, maxVocabulary)
	c.width = f.size("hidden_size", c.width, maxWidth)
	c.inner = f.size("intermediate_size", c.inner, maxInner)
	c.layers = f.size("num_hidden_layers", c.layers, maxLayers)
	c.context = f.size("max_position_embeddings", c.context, maxPositions)

	c.heads = f.size("num_attention_heads", c.heads, maxHeads)
	if c.kvHeads == 0 || f.isNull("num_key_value_heads") {
		c.kvHeads = c.heads
	}
	c.kvHeads = f.size("num_key_value_heads", c.kvHeads, maxHeads)
	f.checkMultiple("num_attention_heads", c.heads, "num_key_value_heads", c.kvHeads)
	c.headSize = f.size("head_dim", cmp.Or(c.headSize, c.width/c.heads), maxHeadSize)
	if c.headSize == 0 || c.headSize%2 != 0 || c.headSize > maxHeadSize {
		f.conflictf("head_dim", "(by default hidden_size / num_attention_heads) must be an even number from 2 to %d, not %d",
			maxHeadSize, c.headSize)
		c.headSize = 2
	}

	c.epsilon = f.positive("rms_norm_eps", c.epsilon)
	c.attentionDropout = f.rate("attention_dropout", 0)
	c.tied = f.flag("tie_word_embeddings", c.tied)
	c.init = readInit(f)
	if f.get("pad_token_id") != nil && !f.faulty[f.prefix+"vocab_size"] { // as in PyTorch, a negative id counts from the end
		c.padding = (f.integer("pad_token_id", 0, -c.vocabulary, c.vocabulary-1) + c.vocabulary) % c.vocabulary
	} else if f.isNull("pad_token_id") {
		c.padding = noPadding
	}
}

func (c *decoderConfig) readAttentionBias(f *fields) {
	c.qkvBias = f.flag("attention_bias", false)
	c.outBias = c.qkvBias
}

func (c *decoderConfig) ropeConfig() ropeConfig {
	return ropeConfig{headSize: c.headSize, context: c.context, scalings: usualScalings()}
}

// build completes m.
func (c *decoderConfig) build(m *Model, f *fields) {
	m.Vocabulary, m.Width = c.vocabulary, c.width
	m.MaxPositions = c.rope.limit
	m.readSpecialTokens(f, c.bos, c.eos)
	prefix := m.family.prefix
	m.tokens = &tokenEmbedding{m.Params.Embedding(prefix+"embed_tokens", c.vocabulary, c.width, c.init), c.padding}
	d := &m.decoder
	d.inputScale = c.inputScale
	for i := range c.layers {
		d.layers = append(d.layers, layerBuilder{c, m, fmt.Sprintf("%slayers.%d.", prefix, i)}.layer(i))
	}
	d.norm = layerBuilder{c, m, prefix}.norm("norm", c.width)
	m.addHead(c.tied, c.init)
	m.head.SoftCap = c.logitCap
	m.architecture = Architecture{
		Type: m.family.modelType, Inner: c.inner, Layers: c.layers, Heads: c.heads, KVHeads: c.kvHeads, HeadSize: c.headSize,
		Context: cmp.Or(c.rope.limit, c.context), Epsilon: c.epsilon, Activation: c.activation.name,
		ScoreScale: cmp.Or(c.scoreScale, 1/math.Sqrt(float64(c.headSize))), ScoreCap: c.scoreCap, LogitCap: c.logitCap,
		Windows: c.windows, Rope: c.rope.describe(), LocalRope: c.localRope.describe(),
	}
}

// layerBuilder adds to a model the layers whose names have one prefix.
type layerBuilder struct {
	*decoderConfig
	model  *Model
	prefix string
}

func (b layerBuilder) layer(index int) layer {
	rope, window := b.rope, 0
	if b.windows != nil && b.windows[index] > 0 {
		rope, window = cmp.Or(b.localRope, b.rope), b.windows[index]
	}
	// The parameters are made in the order in which transformers lists them, which has the norms last.
	first := branch{mixer: b.attention(window), dropout: b.model.dropout(b.prefix+"resid_attn_dropout", b.residualDropout)}
	second := branch{mixer: b.mlp(), dropout: b.model.dropout(b.prefix+"resid_mlp_dropout", b.residualDropout)}
	first.before = b.norm("input_layernorm", b.width)
	if b.outputNorms {
		first.after = b.norm("post_attention_layernorm", b.width)
		second.before = b.norm("pre_feedforward_layernorm", b.width)
		second.after = b.norm("post_feedforward_layernorm", b.width)
	} else {
		second.before = b.norm("post_attention_layernorm", b.width)
	}
	return layer{rope, []branch{first, second}}
}

func (b layerBuilder) attention(window int) *attention {
	b.model.kvHeads = append(b.model.kvHeads, b.kvHeads)
	a := &attention{
		dropout:  b.model.dropout(b.prefix+"self_attn", b.attentionDropout),
		headSize: b.headSize, window: window, scale: b.scoreScale, softCap: b.scoreCap,
	}
	b.prefix += "self_attn."
	q, kv := b.heads*b.headSize, b.kvHeads*b.headSize
	a.qkv = b.projections("qkv_proj", []string{"q_proj", "k_proj", "v_proj"}, []int{q, kv, kv}, b.qkvBias)
	a.out = b.linear("o_proj", q, b.width, b.outBias)
	if b.headNorms {
		a.qNorm, a.kNorm = b.norm("q_norm", b.headSize), b.norm("k_norm", b.headSize)
	}
	return a
}

func (b layerBuilder) mlp() *mlp {
	b.prefix += "mlp."
	return &mlp{
		up:         b.projections("gate_up_proj", []string{"gate_proj", "up_proj"}, []int{b.inner, b.inner}, b.mlpBias),
		down:       b.linear("down_proj", b.inner, b.width, b.mlpBias),
		activation: b.activation,
	}
}

// projections maps the hidden state to outputs of the given sizes, by a layer for each or by one fused layer.
func (b layerBuilder) projections(fusedName string, names []string, sizes []int, bias bool) (p projections) {
	if b.fused {
		total := 0
		for _, size := range sizes {
			total += size
		}
		return projections{b.linear(fusedName, b.width, total, bias, sizes...)}
	}
	for i, name := range names {
		p = append(p, b.linear(name, b.width, sizes[i], bias))
	}
	return p
}

func (b layerBuilder) linear(name string, in, out int, bias bool, sections ...int) *nn.Linear {
	return b.model.Params.Linear(b.prefix+name, in, out, nn.LinearOptions{Init: b.init, Bias: bias, Sections: sections})
}

func (b layerBuilder) norm(name string, width int) *nn.Norm {
	if b.offsetNorms {
		return b.model.Params.OffsetRMSNorm(b.prefix+name, width, b.epsilon)
	}
	return b.model.Params.RMSNorm(b.prefix+name, width, b.epsilon)
}
