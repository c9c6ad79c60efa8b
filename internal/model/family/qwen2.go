package family

// qwen2Family covers Qwen2.5 too.
func qwen2Family() description { return decoderFamily("qwen2", "Qwen2ForCausalLM", buildQwen2) }

func buildQwen2(m *Model, f *fields) {
	c := qwenDefaults()
	c.qkvBias = true
	c.read(f)
	c.readQwenWindows(f)
	c.build(m, f)
}

func qwenDefaults() decoderConfig {
	return decoderConfig{
		vocabulary: 151936, width: 4096, inner: 22016, layers: 32, heads: 32, kvHeads: 32, context: 32768,
		epsilon: 1e-6, padding: noPadding, bos: noToken, eos: noToken,
	}
}

// readQwenWindows lets the upper layers slide. Despite its name, max_window_layers counts those that do not.
func (c *decoderConfig) readQwenWindows(f *fields) {
	window, full := readSwitchedWindow(f, 4096), f.integer("max_window_layers", 28, 0, maxLayers)
	c.readWindows(f, window, func(layer int) bool { return window > 0 && layer >= full })
}
