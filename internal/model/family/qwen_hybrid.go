package family

import "github.com/shoal/shoal/graph"

func qwen3NextFamily() description {
	return decoderFamily("qwen3_next", "Qwen3NextForCausalLM", buildQwen3Next)
}
func qwen35Family() description {
	return decoderFamily("qwen3_5_text", "Qwen3_5ForCausalLM", buildQwen35)
}
func qwen4Family() description { return decoderFamily("qwen4_text", "Qwen4ForCausalLM", buildQwen4) }

func qwen35MoEFamily() description {
	return decoderFamily("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", buildQwen35MoE)
}

func qwenHybridDefaults() decoderConfig {
	return decoderConfig{
		vocabulary: 248320, width: 2048, inner: 12288, layers: 40, heads: 16, kvHeads: 2, headSize: 256, context: 32768,
		epsilon: 1e-6, padding: noPadding, bos: noToken, eos: noToken, offsetNorms: true, headNorms: true, gateInQuery: true,
	}
}

// readQwenHybrid reads a model in which most layers have the delta rule, and the last of each period attends.
func (c *decoderConfig) readQwenHybrid(f *fields, rotated float64, attending ...string) {
	c.readPartlyRotated(f, rotated)
	c.readAttentionBias(f)
	rule := either(allButEvery(f.size("full_attention_interval", 4, maxLayers)), linearAttention, fullAttention)
	c.readKinds(f, layerTypesField, rule, append(attending, fullAttention, linearAttention)...)
	c.readDelta(f)
	c.mixWhere(linearAttention, layerBuilder.deltaNet)
}

func buildQwen3Next(m *Model, f *fields) {
	c := qwenHybridDefaults()
	c.vocabulary, c.inner, c.layers = 151936, 5632, 48
	c.experts = expertsConfig{routing: routing{count: 512, chosen: 10, normalize: true}, inner: 512, sharedInner: 512}
	c.readQwenHybrid(f, 0.25)
	c.delta.packed = true
	c.readQwenExperts(m, f)
	c.readQwenSparsity(f)
	c.build(m, f)
}

func buildQwen35(m *Model, f *fields) {
	c := qwenHybridDefaults()
	c.width, c.layers, c.kvHeads = 4096, 32, 4
	c.readQwenHybrid(f, 0.25)
	c.build(m, f)
}

func buildQwen35MoE(m *Model, f *fields) {
	c := qwenHybridDefaults()
	c.experts = expertsConfig{routing: routing{count: 256, chosen: 8, normalize: true}, inner: 512, sharedInner: 512}
	c.readQwenHybrid(f, 0.25)
	c.readQwenExperts(m, f)
	c.build(m, f)
}

func buildQwen4(m *Model, f *fields) {
	c := qwenHybridDefaults()
	c.mix = func(b layerBuilder) mixer {
		a := b.attention()
		a.selector = b.in("self_attn").indexer(f)
		return a
	}
	c.readQwenHybrid(f, 1, indexedAttention)
	const gateField = "output_gate_type"
	switch gate := f.text(gateField, c.activation.name); gate {
	case "silu":
	case "sigmoid":
		c.delta.gate = graph.Sigmoid
	default:
		f.failf(gateField, "(by default hidden_act) must be silu or sigmoid, not %s", show(gate))
	}

	streams := streamsConfig{count: f.integer("hc_count", 4, 2, maxStreams), rank: f.size("hc_lowrank", 320, maxWidth)}
	c.steps = func(b layerBuilder) chain {
		first, second := b.tokenMixer(), b.channelMixer()
		return chain{streams.branch(b, "attn_hyper_connection", first), streams.branch(b, "mlp_hyper_connection", second)}
	}
	c.leave = func(b layerBuilder) mixer { return streams.branch(b, "hyper_connection_mixer", nil) }
	c.enter = func(layerBuilder) mixer { return plain(streams.enter) }
	c.build(m, f)
}
