package family

import (
	"math"
	"slices"
	"strconv"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

func gemma4Family() description {
	return decoderFamily("gemma4_text", "Gemma4ForCausalLM", func(m *Model, f *fields) {
		c := readGemma4(f, 131072, 512)
		if f.flag("enable_moe_block", false) {
			c.readGemma4Experts(f)
		}
		c.readLayerInputs(f)
		c.build(m, f)
	})
}

// gemma4UnifiedFamily is the form with neither experts nor embeddings for each layer.
func gemma4UnifiedFamily() description {
	return decoderFamily("gemma4_unified_text", "Gemma4UnifiedForCausalLM", func(m *Model, f *fields) {
		c := readGemma4(f, 262144, 1024)
		c.build(m, f)
	})
}

func readGemma4(f *fields, context, window int) *decoderConfig {
	c := &decoderConfig{
		vocabulary: 262144, width: 2304, inner: 9216, layers: 30, heads: 8, kvHeads: 4, headSize: 256, context: context,
		epsilon: 1e-6, padding: 0, bos: 2, eos: 1, tied: true, norms: gemmaNorms(), headNorms: true, scoreScale: 1,
	}
	c.readShape(f)
	c.readAttentionBias(f)
	c.activation = readActivation(f, "hidden_activation", "gelu_pytorch_tanh")
	c.inputScale, c.logitCap = math.Sqrt(float64(c.width)), readCap(f, "final_logit_softcapping", 0)
	if f.get("use_bidirectional_attention") != "vision" {
		f.refuse("use_bidirectional_attention", "use a causal language model")
	}
	c.readWindows(f, readWindow(f, window), allButEvery(6))
	c.kinds[c.layers-1], c.windows[c.layers-1] = fullAttention, 0 // transformers sees to that
	c.readGemma4Attention(f)
	c.steps = func(b layerBuilder) chain {
		scalar := b.model.Params.Buffer(b.name("layer_scalar"), nn.Init{Mean: 1}, 1)
		first := b.tokenMixer()
		rescale := func(x graph.Value) graph.Value { return weigh(x, scalar.ValueAs(x.Graph(), tensor.Float32)) }
		return chain{b.gemma4Branches(first), b.layerInputBranch(), plain(rescale)}
	}
	return c
}

// readGemma4Attention reads full layers with heads of their own shape, and last layers that reuse earlier keys and values.
func (c *decoderConfig) readGemma4Attention(f *fields) {
	const sharedField = "num_kv_shared_layers"
	c.full = fullLayers{keysAsValues: f.flag("attention_k_eq_v", false), headSize: c.headSize, kvHeads: c.kvHeads}
	c.readFullLayers(f)
	c.readRopePair(f, c.full.headSize, 0.25)
	c.sharingLayers, c.doubleWide = f.integer(sharedField, 0, 0, c.layers-1), f.flag("use_double_wide_mlp", false)
	first := c.layers - c.sharingLayers
	for _, kind := range c.kinds[first:] {
		if !slices.Contains(c.kinds[:first], kind) {
			f.conflictf(sharedField, "(%d) leaves no layer of type %s with keys and values to share", c.sharingLayers, kind)
		}
	}
	latest := map[string]*attention{}
	c.mix = func(b layerBuilder) mixer {
		b = b.fork()
		if b.kind() == fullAttention {
			b.headSize, b.kvHeads, b.keysAsValues = b.full.headSize, b.full.kvHeads, b.full.keysAsValues
		}
		if b.index >= first {
			b.sharedFrom = latest[b.kind()]
			return b.attention()
		}
		a := b.attention()
		a.v, latest[b.kind()] = append(a.v, fixedNorm{b.epsilon, 1}), a
		return a
	}
}

// fullLayers is how the attention of the layers without a window differs from that of the others.
type fullLayers struct {
	headSize, kvHeads int
	keysAsValues      bool
}

// readFullLayers reads per_layer_config, or the two fields that it replaced.
func (c *decoderConfig) readFullLayers(f *fields) {
	const name = "per_layer_config"
	f.perLayer = []string{"head_dim", "num_key_value_heads"}
	headSize, kvHeads := f.size("global_head_dim", 512, maxHeadSize), f.size("num_global_key_value_heads", c.kvHeads, maxHeads)
	if !f.has(name) {
		c.full.headSize = headSize
		if c.full.keysAsValues {
			c.full.kvHeads = kvHeads
		}
	} else if layers := f.object(name); layers != nil {
		shapes := slices.Repeat([][2]int{{c.headSize, c.kvHeads}}, c.layers)
		for key := range layers.values {
			if i, err := strconv.Atoi(key); err == nil && 0 <= i && i < c.layers && layers.object(key) != nil {
				own := layers.object(key)
				shapes[i] = [2]int{own.size("head_dim", c.headSize, maxHeadSize), own.size("num_key_value_heads", c.kvHeads, maxHeads)}
			}
		}
		c.full.headSize, c.full.kvHeads = shapes[c.layers-1][0], shapes[c.layers-1][1]
		alike := map[string][2]int{fullAttention: shapes[c.layers-1], slidingAttention: {c.headSize, c.kvHeads}}
		for i, kind := range c.kinds {
			if shapes[i] != alike[kind] {
				f.conflictf(name, "gives layer %d other heads than the rest of its type; use a model whose layers of one type are alike", i)
			}
		}
	}
	if c.full.headSize%2 != 0 || c.heads%c.full.kvHeads != 0 {
		f.conflictf(name, "(or global_head_dim and num_global_key_value_heads) must give the full layers an even head size, "+
			"and key-value heads that divide num_attention_heads (%d)", c.heads)
	}
}
