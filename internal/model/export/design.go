package export

import "slices"

// A design is what llama.cpp's code for an architecture takes for granted.
type design struct {
	name       string
	activation string            // silu by default
	names      map[string]string // of the layers that tensorNames has wrong for it
	biases     []string          // the layers that may have one
	scalings   []string          // of the rope
	// anyHeadSize says that the heads need not add up to the width, and adjacent that the rope pairs neighbours.
	anyHeadSize, adjacent bool
	// period is that of the layers which see the whole document, where all others have a window; 0 is no windows.
	period int
	// deepest is the depth by which a Gemma is known to be the largest, which scales its scores in another way.
	deepest int
	// shallowest is the depth that has each kind of layer, where the pattern is fixed. llama.cpp aborts if a kind is missing.
	shallowest int
	head       headRule
	routing    routingRule
	// split is the pre-tokenizer with which llama.cpp runs the published models, if theirs is none that it has.
	split string
	// describe checks and sets what only this architecture has. It may be nil.
	describe func(a *architecture) error
}

// A headRule says whether the head may be the embedding.
type headRule int

const (
	eitherHead headRule = iota
	tiedHead
	ownHead // a tied one is written twice
)

func designOf(modelType string) design {
	usual, qkv := []string{"default", "linear", "yarn"}, []string{"attn_q", "attn_k", "attn_v"}
	withLlama3, qkvo := append(usual, "llama3"), append(qkv, "attn_output")
	every := slices.Concat(qkvo, []string{"ffn_gate", "ffn_up", "ffn_down"})
	// In these, the norm after attention has the name that it has in transformers, whatever it is applied to.
	postNorm := map[string]string{"post_attention_layernorm": "post_attention_norm"}

	llama := design{name: "llama", scalings: withLlama3, biases: every, anyHeadSize: true, adjacent: true, routing: normalized}
	granite := func(name string) design {
		d := llama
		d.name, d.describe = name, describeGranite
		return d
	}
	qwenHybrid := func(name string) design {
		return design{
			name: name, names: postNorm, scalings: usual, biases: qkv, anyHeadSize: true, routing: normalized,
			describe: describeDelta,
		}
	}
	olmo := design{name: "olmo2", names: postNorm, scalings: usual, period: 4, head: ownHead, describe: describeOLMo}
	deepSeek := design{
		name: "deepseek2", scalings: []string{"default", "yarn"}, anyHeadSize: true, adjacent: true, routing: asDeepSeek,
		describe: describeLatent,
	}
	gemma4 := design{
		name: "gemma4", activation: "gelu_tanh", names: postNorm, scalings: []string{"default", "proportional"},
		anyHeadSize: true, routing: normalized, describe: describeGemma4,
	}
	return map[string]design{
		"llama": llama, "mistral": llama, "mixtral": llama,
		"ministral3": {name: "mistral3", scalings: withLlama3, anyHeadSize: true, adjacent: true, describe: describeMinistral3},
		"smollm3":    {name: "smollm3", scalings: usual, biases: qkv, anyHeadSize: true, adjacent: true, describe: checkUnrotated},
		"llama4_text": {
			name: "llama4", scalings: withLlama3, biases: qkv, anyHeadSize: true, adjacent: true, routing: interleaved,
			shallowest: 4, describe: describeLlama4,
		},
		"granite": granite("granite"), "granitemoe": granite("granitemoe"), "granitemoehybrid": granite("granitehybrid"),

		"qwen2":      {name: "qwen2", scalings: usual, biases: qkv},
		"qwen3":      {name: "qwen3", scalings: usual, anyHeadSize: true},
		"qwen2_moe":  {name: "qwen2moe", scalings: usual, biases: qkv, head: ownHead, routing: unnormalized},
		"qwen3_moe":  {name: "qwen3moe", scalings: usual, anyHeadSize: true, routing: normalized},
		"qwen3_next": qwenHybrid("qwen3next"), "qwen3_5_text": qwenHybrid("qwen35"), "qwen3_5_moe_text": qwenHybrid("qwen35moe"),

		"gemma2": {
			name: "gemma2", activation: "gelu_tanh", names: postNorm, scalings: usual[:1], anyHeadSize: true,
			period: 2, deepest: 46, shallowest: 2, head: tiedHead,
		},
		"gemma3_text": {
			name: "gemma3", activation: "gelu_tanh", names: postNorm, scalings: usual[:2], anyHeadSize: true, period: 6, deepest: 62,
		},
		"gemma4_text": gemma4, "gemma4_unified_text": gemma4,

		"olmo2": olmo, "olmo3": olmo,
		"olmoe": {name: "olmoe", scalings: usual, head: ownHead, routing: unnormalized, describe: describeOLMo},

		"glm4":        {name: "glm4", scalings: usual, biases: qkv, anyHeadSize: true, adjacent: true},
		"glm4_moe":    {name: "glm4moe", names: postNorm, scalings: usual, biases: qkv, anyHeadSize: true, routing: asDeepSeek},
		"deepseek_v3": deepSeek, "glm4_moe_lite": deepSeek,

		"lfm2":      {name: "lfm2", scalings: usual, describe: describeLFM2},
		"lfm2_moe":  {name: "lfm2moe", scalings: usual, routing: asLFM2, describe: describeLFM2},
		"falcon_h1": {name: "falcon-h1", scalings: usual, anyHeadSize: true, split: "falcon-h1", describe: describeFalconH1},
		"nemotron_h": {
			name: "nemotron_h", activation: "relu2", names: map[string]string{"norm": "attn_norm"},
			biases: []string{"ffn_up", "ffn_down"}, anyHeadSize: true, routing: asNemotron, describe: describeNemotronH,
		},

		"phi3": {name: "phi3", scalings: []string{"default", "longrope"}},
		"cohere2": {
			name: "cohere2", scalings: usual, biases: qkv, adjacent: true, period: 4, head: tiedHead, describe: describeCohere2,
		},
		"gpt_oss": {
			name: "gpt-oss", names: postNorm, scalings: usual, anyHeadSize: true, period: 2, head: ownHead, routing: normalized,
			biases:     slices.Concat(qkvo, []string{"ffn_gate_inp", "ffn_gate_up_exps", "ffn_down_exps"}),
			shallowest: 2, describe: describeGPTOSS,
		},
		"gpt2": {name: "gpt2", activation: "gelu_tanh", biases: []string{
			"attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down", "output_norm",
		}},
	}[modelType]
}

// isGemma holds for Gemma 2 and 3.
func (d design) isGemma() bool { return d.deepest > 0 }
