package family

func glm4Family() description { return decoderFamily("glm4", "Glm4ForCausalLM", buildGLM4) }

// glm4MoEFamily is GLM-4.5 to 4.7.
func glm4MoEFamily() description {
	return decoderFamily("glm4_moe", "Glm4MoeForCausalLM", buildGLM4MoE)
}

// glm4MoELiteFamily is GLM-4.7-Flash.
func glm4MoELiteFamily() description {
	return decoderFamily("glm4_moe_lite", "Glm4MoeLiteForCausalLM", buildGLM4MoELite)
}

func buildGLM4(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 151552, width: 4096, inner: 13696, layers: 40, heads: 32, kvHeads: 2, headSize: 128, context: 131072,
		epsilon: 1.5625e-7, padding: 151329, bos: noToken, eos: 151329, fused: []string{"gate_up_proj"},
		norms: branchNorms{"input_layernorm", "post_self_attn_layernorm", "post_attention_layernorm", "post_mlp_layernorm"},
	}
	c.readPartlyRotated(f, 0.5)
	c.rope.adjacent = true
	c.qkvBias = f.flag("attention_bias", true)
	c.build(m, f)
}

func buildGLM4MoE(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 151552, width: 4096, inner: 10944, layers: 46, heads: 96, kvHeads: 8, context: 131072,
		epsilon: 1e-5, padding: noPadding, bos: noToken, eos: noToken,
		experts: expertsConfig{routing: routing{count: 128, chosen: 8, groups: 1, keptGroups: 1, factor: 1}, inner: 1408},
	}
	c.readPartlyRotated(f, 0.5)
	c.qkvBias = f.flag("attention_bias", false)
	c.headNorms = f.flag("use_qk_norm", false)
	c.readDeepSeekExperts(f, from(f.integer("first_k_dense_replace", 1, 0, maxLayers)))
	c.build(m, f)
}

func buildGLM4MoELite(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 154880, width: 2048, inner: 10240, layers: 47, heads: 20, kvHeads: 20, headSize: 64, context: 202752,
		epsilon: 1e-5, padding: noPadding, bos: 0, eos: 1,
		latent:  latentConfig{queryRank: 768, rank: 512, own: 192, rotated: 64, value: 256},
		experts: expertsConfig{routing: routing{count: 64, chosen: 4, groups: 1, keptGroups: 1, factor: 1.8}, inner: 1536},
	}
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.readLatent(f)
	feeds := readKinds(f, "mlp_layer_types", c.layers, either(from(1), "sparse", "dense"), "sparse", "dense")
	c.readDeepSeekExperts(f, func(layer int) bool { return feeds[layer] == "sparse" })
	c.build(m, f)
}
