package family

import "slices"

func qwen2MoEFamily() description {
	return decoderFamily("qwen2_moe", "Qwen2MoeForCausalLM", buildQwen2MoE)
}
func qwen3MoEFamily() description {
	return decoderFamily("qwen3_moe", "Qwen3MoeForCausalLM", buildQwen3MoE)
}

func buildQwen2MoE(m *Model, f *fields) {
	c := qwenDefaults()
	c.width, c.inner, c.layers, c.heads, c.kvHeads = 2048, 5632, 24, 16, 16
	c.experts = expertsConfig{routing: routing{count: 60, chosen: 4}, inner: 1408, sharedInner: 5632}
	c.read(f)
	c.qkvBias = f.flag("qkv_bias", true)
	window, sliding := readSwitchedWindow(f, 4096), f.integer("max_window_layers", 28, 0, maxLayers)
	c.readWindows(f, window, func(layer int) bool { return window > 0 && layer%2 == 0 && layer < sliding })
	c.readQwenExperts(m, f)
	c.readQwenSparsity(f)
	c.build(m, f)
}

func buildQwen3MoE(m *Model, f *fields) {
	c := qwenDefaults()
	c.width, c.inner, c.layers, c.kvHeads, c.headNorms = 2048, 6144, 24, 4, true
	c.experts = expertsConfig{routing: routing{count: 128, chosen: 8}, inner: 768}
	c.read(f)
	c.readAttentionBias(f)
	c.slideAll(readSwitchedWindow(f, 4096))
	f.allow("max_window_layers")
	c.readQwenExperts(m, f)
	c.readQwenSparsity(f)
	c.build(m, f)
}

// readQwenExperts replaces the defaults of c.experts, and gives every layer experts. A shared one has a gate of its own.
func (c *decoderConfig) readQwenExperts(m *Model, f *fields) {
	e := &c.experts
	e.readCounts(f, "num_experts_per_tok", "num_experts", "num_local_experts")
	e.inner = f.size("moe_intermediate_size", e.inner, maxInner)
	m.readBalance(f, 0.001)
	c.feed = feedExperts
	if e.sharedInner == 0 {
		return
	}
	e.sharedInner = f.size("shared_expert_intermediate_size", e.sharedInner, maxInner)
	c.feed = func(b layerBuilder) mixer {
		routed, inner := b.sparse("mlp"), b.in("mlp")
		shared := inner.mlp("shared_expert", e.sharedInner)
		return beside{routed, gated(shared, inner.linear("shared_expert_gate", b.width, false, 1))}
	}
}

// readQwenSparsity reads which layers keep a plain MLP, and whether the chosen experts' weights add up to 1.
func (c *decoderConfig) readQwenSparsity(f *fields) {
	c.experts.normalize = f.flag("norm_topk_prob", c.experts.normalize)
	dense, period := f.indices("mlp_only_layers"), f.size("decoder_sparse_step", 1, maxLayers)
	c.feedWhere(func(layer int) bool { return (layer+1)%period == 0 && !slices.Contains(dense, layer) }, c.feed)
}
