package family

// cohere2Family is Command R7B and Command A.
func cohere2Family() description { return decoderFamily("cohere2", "Cohere2ForCausalLM", buildCohere2) }

func buildCohere2(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 256000, width: 8192, inner: 22528, layers: 40, heads: 64, context: 8192,
		epsilon: 1e-5, padding: 0, bos: 5, eos: 255001, tied: true, centeredNorms: true,
		renames: map[string]string{"rms_norm_eps": "layer_norm_eps"},
	}
	c.read(f)
	c.rope.adjacent = true
	c.readAttentionBias(f)
	c.logitScale = f.positive("logit_scale", 0.0625)
	c.readWindows(f, readWindow(f, 4096), allButEvery(f.size("sliding_window_pattern", 4, maxLayers)))
	for layer, window := range c.windows {
		if window == 0 {
			c.unrotated = append(c.unrotated, layer)
		}
	}
	c.steps = func(b layerBuilder) chain {
		both := beside{b.attention(), b.channelMixer()}
		return chain{branch{b.streamNorm("input_layernorm"), both}}
	}
	c.build(m, f)
}
