package family

import (
	"cmp"
	"fmt"

	"github.com/shoal/shoal/nn"
)

// noToken stands for the id of a special token that a family has no default for.
const noToken = -1

// decoderConfig describes the decoder that Llama and its descendants share: RMSNorm before rotary attention with
// grouped heads, and before a gated MLP.
type decoderConfig struct {
	vocabulary, width, inner, layers  int
	heads, kvHeads, headSize          int     // the last two follow from the others by default
	theta                             float64 // the rope's base, by default
	context                           int     // the length it was trained at; not a limit
	padding, bos, eos                 int
	epsilon                           float64
	attentionDropout, residualDropout float64
	tied                              bool
	qkvBias, outBias, mlpBias         bool
	activation                        activation
	init                              nn.Init

	kinds   []string // each layer's type, or nil for full attention in all
	windows []int    // for each layer, or nil; 0 is the whole document
	chunk   int      // the length of the runs of tokens that chunked attention stays within

	rope                 *rope
	localRope            *rope        // that of the layers with a window, if they have their own
	unrotated            []int        // the layers without a rope
	unrotatedTemperature *temperature // may be nil

	// The rest is where descendants depart from Llama, which has the zero values.
	renames  map[string]string // a module's or a field's name here, by its name in Llama
	fused    []string          // qkv_proj and gate_up_proj, where they stand for separate layers
	norms    branchNorms
	lastNorm string

	offsetNorms   bool // norms scale by 1 + weight
	centeredNorms bool // norms subtract the mean first
	ungated       bool // MLPs have no gate

	headNorms        bool       // each head of the query and the key is normalised
	normsAcrossHeads bool       // the query and the key are normalised whole
	normsAfterRope   bool       // the rotated heads of both are normalised, with no gain
	clip             float64    // bounds the query, the key and the value
	gateInQuery      bool       // q_proj also gives a gate for the result
	keysAsValues     bool       // k_proj also gives the value
	sharedFrom       *attention // gives the keys and values

	// Gemma 4's own.
	full          fullLayers
	sharingLayers int  // how many of the last layers reuse earlier keys and values
	doubleWide    bool // those layers' MLPs are twice as wide
	layerInput    int  // the size of a token's embedding for each layer

	inputScale, branchScale, scoreScale, logitScale float64
	scoreCap, logitCap                              float64

	// The mechanisms that the mixers below may use.
	experts expertsConfig
	latent  latentConfig
	conv    convolutionConfig
	delta   deltaConfig
	mamba   mambaConfig

	// mix builds a layer's first mixer in place of attention, and feed its second in place of the MLP. steps builds the
	// whole layer, enter what comes before the first one, and leave what follows the last.
	mix, feed, enter, leave func(b layerBuilder) mixer
	steps                   func(b layerBuilder) chain
}

// branchNorms names the norms before and after a layer's first mixer, and then those of its second.
type branchNorms [4]string

// decoderFamily returns a family that names its parameters as Llama does.
func decoderFamily(modelType, class string, build func(*Model, *fields)) description {
	return description{
		modelType: modelType, class: class, build: build,
		prefix: "model.", stack: "layers.", depthField: "num_hidden_layers",
		buffers:     []string{".rotary_emb.inv_freq"},
		loraTargets: []string{"q_proj", "v_proj"},
		parallel:    nn.Plan{},
	}
}

// read replaces a family's defaults with the fields that most of these families have.
func (c *decoderConfig) read(f *fields) {
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.rope = c.ropeConfig().read(f)
}

// readPartlyRotated is read for the families whose rope turns that share of a head by default.
func (c *decoderConfig) readPartlyRotated(f *fields, share float64) {
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	rope := c.ropeConfig()
	rope.partial, rope.fraction = true, share
	c.rope = rope.read(f)
}

// readRopePair reads a rope for the sliding layers, and one for the full layers that by default turns a share of their pairs.
func (c *decoderConfig) readRopePair(f *fields, fullHeadSize int, share float64) {
	rope := c.ropeConfig()
	rope.scalings[proportional] = scaleProportionally
	rope.fallback = fmt.Sprintf(`{"sliding_attention": {"rope_theta": 1e4},
		"full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": %v}}`, share)
	full, sliding := rope.readByLayerType(f)
	c.localRope = rope.readAlone(f, sliding)
	rope.headSize = fullHeadSize
	c.rope = rope.readAlone(f, full)
	for _, name := range []string{"rope_scaling", fractionField} {
		f.refuse(name, "put it into rope_parameters, under the type of layer that it is for")
	}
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

	c.epsilon = f.positive(cmp.Or(c.renames["rms_norm_eps"], "rms_norm_eps"), c.epsilon)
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
	return ropeConfig{
		headSize: c.headSize, context: c.context, theta: cmp.Or(c.theta, 10000), fraction: 1, scalings: usualScalings(),
	}
}
