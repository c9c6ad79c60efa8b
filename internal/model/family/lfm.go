package family

import (
	"slices"

	"github.com/shoal/shoal/nn"
)

// convolutionKind is the entry in layer_types for a gated convolution.
const convolutionKind = "conv"

func lfm2Family() description { return decoderFamily("lfm2", "Lfm2ForCausalLM", buildLFM2) }
func lfm2MoEFamily() description {
	return decoderFamily("lfm2_moe", "Lfm2MoeForCausalLM", buildLFM2MoE)
}
func lfm3Family() description { return decoderFamily("lfm3", "Lfm3ForCausalLM", buildLFM3) }

func lfmDefaults() decoderConfig {
	return decoderConfig{
		vocabulary: 65536, width: 2560, inner: 12288, layers: 32, heads: 32, kvHeads: 8, context: 128000, theta: 1e6,
		epsilon: 1e-5, padding: 0, bos: 1, eos: 2, tied: true, headNorms: true, activation: siluActivation(),
		norms: branchNorms{"operator_norm", "", "ffn_norm", ""}, lastNorm: "embedding_norm",
		renames: map[string]string{
			"rms_norm_eps": "norm_eps", "mlp": "feed_forward", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2",
		},
	}
}

func (c *decoderConfig) readLFM(f *fields, taps int) {
	c.readShape(f)
	c.conv.read(f, "conv_L_cache", taps)
	c.conv.biased = f.flag("conv_bias", false)
	c.mixWhere(convolutionKind, layerBuilder.gatedConvolution)
}

// readLFM2 reads what LFM2 and its mixture share.
func (c *decoderConfig) readLFM2(f *fields) {
	c.renames["o_proj"], c.renames["q_norm"], c.renames["k_norm"] = "out_proj", "q_layernorm", "k_layernorm"
	c.readLFM(f, 3)
	c.tied = f.flag(f.spelling("tie_embedding", "tie_word_embeddings"), true)
	c.attentionDropout = 0 // transformers does not apply it
	c.rope = c.ropeConfig().read(f)
	attending := f.indices("full_attn_idxs")
	attends := func(layer int) bool { return attending == nil || slices.Contains(attending, layer) }
	c.readKinds(f, layerTypesField, either(attends, fullAttention, convolutionKind), fullAttention, convolutionKind)
}

func buildLFM2(m *Model, f *fields) {
	c := lfmDefaults()
	c.readLFM2(f)
	c.inner = f.size(f.spelling("block_ff_dim", "intermediate_size"), c.inner, maxInner)
	const factorField = "block_ffn_dim_multiplier"
	factor, multiple := f.positive(factorField, 1), f.size("block_multiple_of", 256, maxInner)
	if f.flag("block_auto_adjust_ff_dim", true) {
		c.inner = max(2*c.inner/3, 1)
		if !f.isNull(factorField) {
			c.inner = (int(min(max(factor*float64(c.inner), 1), maxInner)) + multiple - 1) / multiple * multiple
		}
	}
	c.build(m, f)
}

func buildLFM2MoE(m *Model, f *fields) {
	c := lfmDefaults()
	c.width, c.inner = 2048, 7168
	c.readLFM2(f)
	c.experts.routing = routing{
		count: 32, chosen: 4, sigmoid: true, floor: 1e-6,
		normalize: f.flag("norm_topk_prob", true), factor: f.positive("routed_scaling_factor", 1),
	}
	c.experts.readCounts(f, "num_experts_per_tok", "num_experts")
	c.experts.inner = f.size("moe_intermediate_size", 1792, maxInner)
	prefers := f.flag("use_expert_bias", true)
	c.feedWhere(from(f.integer("num_dense_layers", 2, 0, maxLayers)), func(b layerBuilder) mixer {
		e := b.sparse("mlp")
		if prefers {
			e.router.preference = m.Params.Buffer(b.in("mlp").name("expert_bias"), nn.Init{}, b.experts.count)
		}
		return e
	})
	ignoreBalance(f)
	c.build(m, f)
}

func buildLFM3(m *Model, f *fields) {
	c := lfmDefaults()
	c.vocabulary, c.width, c.inner, c.layers, c.heads, c.kvHeads, c.headSize = 128000, 2048, 7680, 24, 16, 4, 128
	c.padding, c.bos, c.eos = 124893, 124894, 124900
	if f.flag("use_attention_gate", true) {
		c.mix = func(b layerBuilder) mixer {
			a := b.attention()
			a.headGate = b.in("self_attn").columnwise("g_proj", b.width, false, b.heads)
			return a
		}
	}
	c.readLFM(f, 7)
	c.readAttentionBias(f)
	if f.flag("use_sandwich_norm", true) {
		c.norms[1], c.norms[3] = "post_operator_norm", "post_ffn_norm"
	}
	c.readKinds(f, layerTypesField, lfm3Kind, fullAttention, slidingAttention, convolutionKind)
	c.setWindows(f, readWindow(f, 256))
	c.readRopePair(f, c.headSize, 0.5)
	c.build(m, f)
}

func lfm3Kind(layer int) string {
	switch {
	case layer%4 == 2:
		return fullAttention
	case layer%4 == 0 && layer > 0:
		return slidingAttention
	}
	return convolutionKind
}
