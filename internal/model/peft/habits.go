package peft

import "github.com/shoal/shoal/internal/model/family"

// habits are what PEFT 0.22 does differently in a family.
type habits struct {
	// gate, up and down, if set, are the names that the experts' layers had in transformers 4. PEFT takes target_modules
	// with those names, or the router's, to mean the parameters that have replaced them.
	gate, up, down string
	// alternating says that an expert's gate and up outputs take turns.
	alternating bool
	// swapped says that PEFT takes the experts' inputs for their outputs, so that its A is Bᵀ and its B is Aᵀ.
	swapped bool
	// refused is the end of the names of the layers that it will not adapt.
	refused []string
}

func habitsOf(m *family.Model) habits {
	switch m.Type() {
	case "mixtral":
		return habits{gate: "w1", up: "w3", down: "w2"}
	case "deepseek_v3", "glm4_moe", "glm4_moe_lite", "olmoe", "qwen2_moe", "qwen3_moe", "qwen3_next":
		return habits{gate: "gate_proj", up: "up_proj", down: "down_proj"}
	case "gpt_oss":
		return habits{alternating: true}
	case "llama4_text":
		return habits{swapped: true}
	case "falcon_h1", "nemotron_h":
		return habits{refused: []string{"out_proj"}}
	}
	return habits{}
}
