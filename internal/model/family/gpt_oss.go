package family

import "github.com/shoal/shoal/graph"

func gptOSSFamily() description { return decoderFamily("gpt_oss", "GptOssForCausalLM", buildGPTOSS) }

func buildGPTOSS(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 201088, width: 2880, inner: 2880, layers: 36, heads: 64, kvHeads: 8, headSize: 64, context: 131072,
		theta: 150000, epsilon: 1e-5, padding: noPadding, bos: noToken, eos: noToken,
		renames: map[string]string{"gate": "router"},
	}
	c.readShape(f)
	rope := c.ropeConfig()
	rope.fallback = `{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}`
	c.rope = rope.read(f)
	c.qkvBias = f.flag("attention_bias", true)
	c.outBias = c.qkvBias
	c.readWindows(f, readWindow(f, 128), allButEvery(2))
	c.mix = func(b layerBuilder) mixer {
		sinks := b.in("self_attn").vector("sinks", b.init, b.heads)
		a := b.attention()
		a.sinks = sinks
		return a
	}

	c.experts = expertsConfig{routing: routing{count: 128, chosen: 4, normalize: true}, inner: c.inner, biased: true}
	c.experts.readCounts(f, "num_experts_per_tok", "num_experts", "num_local_experts")
	slope, limit := f.positive("swiglu_alpha", 1.702), f.positive("swiglu_limit", 7)
	c.experts.activate = func(gate, up graph.Value) graph.Value {
		capped := graph.Minimum(wide(gate), gate.Graph().Scalar(limit))
		opening := graph.Mul(capped, graph.Sigmoid(scale(capped, slope)))
		return graph.Cast(graph.Mul(shift(clamp(wide(up), -limit, limit), 1), opening), gate.DType())
	}
	c.feed = feedExperts
	m.readBalance(f, 0.001)
	f.allow("hidden_act experts_per_token")
	c.build(m, f)
}
