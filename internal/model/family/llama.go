package family

func llamaFamily() description { return decoderFamily("llama", "LlamaForCausalLM", buildLlama) }

func llamaDefaults() decoderConfig {
	return decoderConfig{
		vocabulary: 32000, width: 4096, inner: 11008, layers: 32, heads: 32, context: 2048,
		epsilon: 1e-6, padding: noPadding, bos: 1, eos: 2,
	}
}

func buildLlama(m *Model, f *fields) {
	c := llamaDefaults()
	c.read(f)
	f.checkMultiple("hidden_size", c.width, "num_attention_heads", c.heads)
	c.readAttentionBias(f)
	c.mlpBias = f.flag("mlp_bias", false)
	f.allow("pretraining_tp")
	c.build(m, f)
}
