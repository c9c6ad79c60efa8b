package family

func olmo2Family() description { return decoderFamily("olmo2", "Olmo2ForCausalLM", buildOLMo2) }
func olmo3Family() description { return decoderFamily("olmo3", "Olmo3ForCausalLM", buildOLMo3) }
func olmoeFamily() description { return decoderFamily("olmoe", "OlmoeForCausalLM", buildOLMoE) }

// olmoDefaults are those of OLMo 2 and 3, which norm each branch's output and not its input.
func olmoDefaults() decoderConfig {
	return decoderConfig{
		vocabulary: 50304, width: 4096, inner: 11008, layers: 32, heads: 32, context: 2048,
		epsilon: 1e-5, padding: 1, bos: noToken, eos: 50279, normsAcrossHeads: true,
		norms: branchNorms{"", "post_attention_layernorm", "", "post_feedforward_layernorm"},
	}
}

func buildOLMo2(m *Model, f *fields) {
	c := olmoDefaults()
	c.read(f)
	c.readAttentionBias(f)
	c.build(m, f)
}

func buildOLMo3(m *Model, f *fields) {
	c := olmoDefaults()
	c.theta = 5e5
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.readAttentionBias(f)
	c.readWindows(f, readWindow(f, 4096), allButEvery(4))

	// As in transformers, the older rope_theta and rope_scaling apply to the full layers alone.
	rope := c.ropeConfig()
	full, sliding := rope.readByLayerType(f)
	scaling := f.object("rope_scaling")
	if full != nil && scaling != nil {
		scaling.values = merge(full.values, scaling.values)
	}
	c.rope, c.localRope = rope.reconcile(f, "rope_theta", c.theta, full, scaling), rope.readAlone(f, sliding)
	c.build(m, f)
}

func buildOLMoE(m *Model, f *fields) {
	c := olmoDefaults()
	c.width, c.inner, c.layers, c.heads, c.context, c.norms = 2048, 2048, 16, 16, 4096, branchNorms{}
	c.read(f)
	c.readAttentionBias(f)
	c.clip = readCap(f, "clip_qkv", 0)
	c.experts = expertsConfig{routing: routing{count: 64, chosen: 8, normalize: f.flag("norm_topk_prob", false)}, inner: c.inner}
	c.experts.readCounts(f, "num_experts_per_tok", "num_local_experts", "num_experts")
	c.feed = feedExperts
	m.readBalance(f, 0.01)
	c.build(m, f)
}
