package family

import (
	"strings"

	"github.com/shoal/shoal/nn"
)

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

	rope, long := c.ropeConfig(), longRope(f.integer(originalField, 4096, 2, maxPositions))
	rope.partial, rope.scalings = true, map[string]scaling{"default": leaveUnscaled, "longrope": long, "su": long}
	c.rope = rope.read(f)

	for _, name := range []string{"attention_bias", "mlp_bias", "lm_head_bias"} {
		f.refuse(name, "this architecture has no biases")
	}
	f.ignore("embd_pdrop full_attn_mod interpolate_factor") // published files have them; transformers uses none
	dropOwnCode(f)
	c.build(m, f)
}

// dropOwnCode removes the auto_map of the published files, which names a copy of transformers' own code. That copy is
// not saved with the model.
func dropOwnCode(f *fields) {
	classes, _ := f.values["auto_map"].(map[string]any)
	if class, _ := classes["AutoModelForCausalLM"].(string); strings.HasSuffix(class, "modeling_phi3.Phi3ForCausalLM") {
		delete(f.values, "auto_map")
	}
}
