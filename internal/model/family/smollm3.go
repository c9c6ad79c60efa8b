package family

import "slices"

func smolLM3Family() description { return decoderFamily("smollm3", "SmolLM3ForCausalLM", buildSmolLM3) }

func buildSmolLM3(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 128256, width: 2048, inner: 11008, layers: 36, heads: 16, kvHeads: 4, context: 32768, theta: 2e6,
		epsilon: 1e-6, padding: 128004, bos: 128000, eos: 128001, tied: true,
	}
	c.read(f)
	c.readAttentionBias(f)
	c.mlpBias = f.flag("mlp_bias", false)
	c.readUnrotated(f)
	window := readSwitchedWindow(f, 0)
	c.readWindows(f, window, func(layer int) bool { return window > 0 && slices.Contains(c.unrotated, layer) })
	f.allow("pretraining_tp max_window_layers")
	c.build(m, f)
}
