package family

// phi3Family covers Phi-3.5 and Phi-4 too.
func phi3Family() description {
	phi := decoderFamily("phi3", "Phi3ForCausalLM", buildPhi3)
	phi.loraTargets = []string{"qkv_proj"} // PEFT has no default; this holds the query and value, as GPT-2's does
	return phi
}

func buildPhi3(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 32064, width: 3072, inner: 8192, layers: 32, heads: 32, context: 4096,
		epsilon: 1e-5, padding: 32000, bos: 1, eos: 32000, fused: []string{"qkv_proj", "gate_up_proj"},
	}
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.residualDropout = f.rate("resid_pdrop", 0)
	c.slideAll(readWindow(f, 0))

	rope := c.ropeConfig()
	rope.partial, rope.original = true, 4096
	rope.scalings = map[string]scaling{
		unscaled: leaveUnscaled, "longrope": scaleAsLongRope, "su": scaleAsLongRope, "yarn": scaleAsLongRope,
	}
	c.rope = rope.read(f)
	f.allow("embd_pdrop") // transformers has the field, but does not use it
	c.build(m, f)
}
