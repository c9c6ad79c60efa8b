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
