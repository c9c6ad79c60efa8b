package family

import "github.com/shoal/shoal/nn"

// phi3Family covers Phi-3.5 and Phi-4 too.
func phi3Family() description {
	phi := decoderFamily("phi3", "Phi3ForCausalLM", buildPhi3)
	phi.loraTargets = []string{"qkv_proj"} // PEFT has no default; this holds the query and value, as GPT-2's does
	for _, separate := range []string{"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"} {
		delete(phi.parallel, separate)
	}
	phi.parallel["qkv_proj"] = nn.Columnwise // query, key and value are each split by head
	phi.parallel["gate_up_proj"] = nn.Columnwise
	return phi
}

func buildPhi3(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 32064, width: 3072, inner: 8192, layers: 32, heads: 32, context: 4096,
		epsilon: 1e-5, padding: 32000, bos: 1, eos: 32000, fused: true,
	}
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.residualDropout = f.rate("resid_pdrop", 0)
	window := readWindow(f, 0)
	for range c.layers {
		c.windows = append(c.windows, window)
	}

	rope := c.ropeConfig()
	rope.partial, rope.original = true, 4096
	rope.scalings = map[string]scaling{
		unscaled: leaveUnscaled, "longrope": scaleAsLongRope, "su": scaleAsLongRope, "yarn": scaleAsLongRope,
	}
	c.rope = rope.read(f)
	f.allow("embd_pdrop") // transformers has the field, but does not use it
	c.build(m, f)
}
