package family

import "math"

func gemma2Family() description { return decoderFamily("gemma2", "Gemma2ForCausalLM", buildGemma2) }

func gemmaNorms() branchNorms {
	return branchNorms{"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"}
}

func buildGemma2(m *Model, f *fields) {
	c := readGemma(f, 256000, 8192, 2)
	c.rope = c.ropeConfig().read(f)
	c.scoreCap, c.logitCap = readCap(f, "attn_logit_softcapping", 50), readCap(f, "final_logit_softcapping", 30)
	c.build(m, f)
}

// readGemma reads what Gemma 2 and 3 share. Unless layer_types says otherwise, the last layer of each period sees the
// whole document and the others slide.
func readGemma(f *fields, vocabulary, context, period int) decoderConfig {
	c := decoderConfig{
		vocabulary: vocabulary, width: 2304, inner: 9216, layers: 26, heads: 8, kvHeads: 4, headSize: 256,
		context: context, epsilon: 1e-6, padding: 0, bos: 2, eos: 1, tied: true, norms: gemmaNorms(), offsetNorms: true,
	}
	c.readShape(f)
	f.checkMultiple("hidden_size", c.width, "num_attention_heads", c.heads)
	c.readAttentionBias(f)
	c.readWindows(f, readWindow(f, 4096), allButEvery(period))
	c.activation = readActivation(f, "hidden_activation", "gelu_pytorch_tanh")
	c.inputScale = math.Sqrt(float64(c.width))
	c.scoreScale = 1 / math.Sqrt(f.positive("query_pre_attn_scalar", 256))
	f.refuse("use_bidirectional_attention", "use a causal language model")
	return c
}

// readCap returns a soft cap, or 0 for none.
func readCap(f *fields, name string, fallback float64) float64 {
	if f.isNull(name) {
		return 0
	}
	return f.positive(name, fallback)
}
