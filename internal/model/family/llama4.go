package family

import "slices"

func llama4Family() description {
	return decoderFamily("llama4_text", "Llama4ForCausalLM", buildLlama4)
}

func buildLlama4(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 202048, width: 5120, inner: 8192, layers: 48, heads: 40, kvHeads: 8, headSize: 128, context: 131072,
		theta: 5e5, epsilon: 1e-5, padding: noPadding, bos: 1, eos: 2,
		renames: map[string]string{"mlp": "feed_forward", "gate": "router"},
	}
	c.read(f)
	c.readLlama4Attention(f)

	c.experts = expertsConfig{
		routing: routing{count: 16, chosen: 1, sigmoid: true, factor: 1}, inner: c.inner, sharedInner: c.inner, scaleInput: true,
	}
	c.experts.readCounts(f, "num_experts_per_tok", "num_local_experts")
	c.inner = f.size("intermediate_size_mlp", 16384, maxInner)
	period, listed := f.size("interleave_moe_layer_step", 1, maxLayers), f.indices("moe_layers")
	isSparse := func(layer int) bool { return slices.Contains(listed, layer) || listed == nil && (layer+1)%period == 0 }
	c.feedWhere(isSparse, func(b layerBuilder) mixer { return b.sparseWithShared("shared_expert") })
	ignoreBalance(f)
	f.allow("router_jitter_noise") // transformers has the field, but does not use it
	c.build(m, f)
}

// readLlama4Attention reads layers that rotate and attend within chunks, and others that do neither.
func (c *decoderConfig) readLlama4Attention(f *fields) {
	const chunkField = "attention_chunk_size"
	c.rope.adjacent = true
	c.readAttentionBias(f)
	c.readUnrotated(f)
	rotates := func(layer int) bool { return !slices.Contains(c.unrotated, layer) }
	if !f.isNull(chunkField) {
		c.chunk = f.size(chunkField, 8192, maxPositions)
	}
	chunked := func(layer int) bool { return c.chunk > 0 && rotates(layer) }
	c.readKinds(f, layerTypesField, either(chunked, chunkedAttention, fullAttention), chunkedAttention, fullAttention)
	if c.chunk == 0 && slices.Contains(c.kinds, chunkedAttention) {
		f.conflictf(chunkField, "is switched off, but %s lists %s; set it to a number of tokens", layerTypesField, chunkedAttention)
	}

	warmth := &temperature{rate: f.nonNegative("attn_scale", 0.1), period: f.size("floor_scale", 8192, maxPositions), offset: 1}
	const tuningField = "attn_temperature_tuning" // which the first published files give as a number
	if number, isNumber := asFloat(f.get(tuningField)); number != 0 && isNumber || !isNumber && f.flag(tuningField, true) {
		c.unrotatedTemperature = warmth
	}
	c.normsAfterRope = f.flag("use_qk_norm", true)
	c.mix = func(b layerBuilder) mixer {
		a := b.attention()
		if b.normsAfterRope && rotates(b.index) {
			a.q, a.k = append(a.q, fixedNorm{b.epsilon, 1}), append(a.k, fixedNorm{b.epsilon, 1})
		}
		return a
	}
}
