package family

import "github.com/shoal/shoal/graph"

func falconH1Family() description {
	return decoderFamily("falcon_h1", "FalconH1ForCausalLM", buildFalconH1)
}

func buildFalconH1(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 128000, width: 4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, context: 8192,
		epsilon: 1e-5, padding: 0, bos: 1, eos: 2, renames: map[string]string{"mlp": "feed_forward"},
		norms: branchNorms{"input_layernorm", "", "pre_ff_layernorm", ""}, lastNorm: "final_layernorm",
	}
	c.read(f)
	c.readAttentionBias(f)
	c.mlpBias = f.flag("mlp_bias", false)
	inner := 0
	if !f.isNull("mamba_d_ssm") {
		inner = f.size("mamba_d_ssm", 1024, maxInner)
	}
	c.readMamba(f, inner)
	c.mamba.outBias = f.flag("projectors_bias", false)
	c.mamba.unnormed = !f.flag("mamba_rms_norm", false)
	c.mamba.normBeforeGate = f.flag("mamba_norm_before_gate", true)
	c.mamba.multipliers = f.numbers("ssm_multipliers", 1, 1, 1, 1, 1)

	multiplier := func(name string) times { return times(f.nonNegative(name+"_multiplier", 1)) }
	c.inputScale, c.logitScale = f.positive("embedding_multiplier", 1), f.positive("lm_head_multiplier", 1)
	c.mix = func(b layerBuilder) mixer {
		recurrence, a := b.mambaMixer(), b.attention()
		a.k = append(chain{multiplier("key")}, a.k...)
		return beside{
			chain{multiplier("ssm_in"), recurrence, multiplier("ssm_out")},
			chain{multiplier("attention_in"), a, multiplier("attention_out")},
		}
	}
	mlpFactors := f.numbers("mlp_multipliers", 1, 1)
	c.feed = func(b layerBuilder) mixer {
		feed := b.mlp("mlp", b.inner)
		feed.activation.apply = func(x graph.Value) graph.Value { return b.activation.apply(scale(x, mlpFactors[0])) }
		return chain{feed, times(mlpFactors[1])}
	}
	f.allow("num_logits_to_keep")
	c.build(m, f)
}
