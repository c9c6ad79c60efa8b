package family

func mistralFamily() description { return decoderFamily("mistral", "MistralForCausalLM", buildMistral) }

// ministralFamily is what transformers saves a Mistral with layer_types as.
func ministralFamily() description {
	return decoderFamily("ministral", "MinistralForCausalLM", buildMistral)
}

func buildMistral(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 32000, width: 4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, context: 131072,
		epsilon: 1e-6, padding: noPadding, bos: 1, eos: 2,
	}
	c.read(f)
	window := readWindow(f, 4096)
	c.readWindows(f, window, func(int) bool { return window > 0 })
	c.build(m, f)
	m.architecture.Type = "mistral"
}

func ministral3Family() description {
	return decoderFamily("ministral3", "Ministral3ForCausalLM", buildMinistral3)
}

func buildMinistral3(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 131072, width: 4096, inner: 14336, layers: 34, heads: 32, kvHeads: 8, headSize: 128, context: 262144,
		epsilon: 1e-5, padding: 11, bos: 1, eos: 2,
	}
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.slideAll(readWindow(f, 0))
	rope := c.ropeConfig()
	rope.warms = true
	rope.fallback = `{"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
		"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}`
	c.rope = rope.read(f)
	c.build(m, f)
}

func mixtralFamily() description { return decoderFamily("mixtral", "MixtralForCausalLM", buildMixtral) }

func buildMixtral(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 32000, width: 4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, context: 131072, theta: 1e6,
		epsilon: 1e-5, padding: noPadding, bos: 1, eos: 2,
	}
	c.read(f)
	c.slideAll(readWindow(f, 0))
	c.experts = expertsConfig{routing: routing{count: 8, chosen: 2, normalize: true}, inner: c.inner}
	c.experts.readCounts(f, "num_experts_per_tok", "num_experts", "num_local_experts")
	jitter := f.rate("router_jitter_noise", 0)
	c.feed = func(b layerBuilder) mixer { return chain{b.jitter(jitter), b.sparse("mlp")} }
	m.readBalance(f, 0.001)
	c.build(m, f)
}
