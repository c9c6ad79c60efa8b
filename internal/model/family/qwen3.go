package family

func qwen3Family() description { return decoderFamily("qwen3", "Qwen3ForCausalLM", buildQwen3) }

func buildQwen3(m *Model, f *fields) {
	c := qwenDefaults()
	c.headSize, c.headNorms = 128, true
	c.read(f)
	c.readAttentionBias(f)
	c.readQwenWindows(f)
	c.build(m, f)
}
