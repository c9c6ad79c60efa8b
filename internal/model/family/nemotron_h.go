package family

import (
	"math"

	"github.com/shoal/shoal/nn"
)

// The kinds of layer that only Nemotron-H has, since each of its layers is a single mixer.
const (
	mlpKind     = "mlp"
	expertsKind = "moe"
)

func nemotronHFamily() description {
	return decoderFamily("nemotron_h", "NemotronHForCausalLM", buildNemotronH)
}

func buildNemotronH(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 131072, width: 4096, inner: 21504, layers: 1, heads: 32, kvHeads: 8, headSize: 128, context: 4096,
		epsilon: 1e-5, bos: 1, eos: 2, ungated: true, lastNorm: "norm_f",
		experts: expertsConfig{routing: routing{count: 8, chosen: 2, groups: 1, keptGroups: 1, factor: 1}, inner: 7688},
		renames: map[string]string{
			"rms_norm_eps": "layer_norm_epsilon", "embed_tokens": "embeddings", "self_attn": "mixer", "mamba": "mixer", "mlp": "mixer",
		},
	}
	c.readShape(f)
	c.padding = noPadding
	c.readNemotronKinds(f)
	c.activation = readActivation(f, "mlp_hidden_act", "relu2")
	c.mlpBias = f.flag("mlp_bias", false)
	c.readNemotronMamba(f)
	c.experts.readGrouped(f)
	c.experts.sharedInner = f.size("moe_shared_expert_intermediate_size", 7688, maxInner)
	c.experts.latentWidth = f.size("moe_latent_size", 0, maxWidth)
	c.steps = func(b layerBuilder) chain { return chain{branch{b.streamNorm("norm"), b.nemotronMixer()}} }
	// transformers has these fields, but they do not change what it computes.
	f.allow(`attention_bias sliding_window residual_in_fp32 hidden_dropout rescale_prenorm_residual use_mamba_kernels
		mamba_proj_bias expand chunk_size n_shared_experts num_logits_to_keep num_nextn_predict_layers`)
	c.build(m, f)
}

func (b layerBuilder) nemotronMixer() mixer {
	switch b.kind() {
	case linearAttention:
		return b.mambaMixer()
	case fullAttention:
		return b.attention()
	case mlpKind:
		return b.mlp("mlp", b.inner)
	}
	latent := b.experts.latentWidth
	if latent == 0 {
		return b.sparseWithShared("shared_experts")
	}
	b = b.in("mlp")
	routed := &experts{mixture: b.mixture(latent), router: b.router(b.experts)}
	shared := b.mlp("shared_experts", b.experts.sharedInner)
	routed.before = chain{plain(b.linear("fc1_latent_proj", b.width, b.mlpBias, latent).Forward)}
	return beside{chain{routed, plain(b.linear("fc2_latent_proj", latent, b.mlpBias, b.width).Forward)}, shared}
}

// readNemotronKinds reads the layers from a list, or from the older pattern of letters. They decide the depth, and
// num_hidden_layers counts only as an override, which cuts them short.
func (c *decoderConfig) readNemotronKinds(f *fields) {
	const patternField = "hybrid_override_pattern"
	letters := map[rune]string{'M': linearAttention, 'E': expertsKind, '*': fullAttention, '-': mlpKind}
	pattern := []rune(f.text(patternField, "ME*-"))
	listField := f.spelling(layerTypesField, "layers_block_type")
	depth := len(pattern)
	if listed := f.list(listField); listed != nil {
		depth, pattern = len(listed), nil
	}
	if depth < 1 || depth > maxLayers || f.overridden("num_hidden_layers") && c.layers > depth {
		f.failf("num_hidden_layers", "must be from 1 to the number of layers that are listed, %d, which may be at most %d",
			depth, maxLayers)
		c.layers, pattern = 1, nil
	} else if !f.overridden("num_hidden_layers") {
		c.layers = depth
	} else if pattern != nil {
		f.values[patternField] = string(pattern[:c.layers])
	}
	c.readKinds(f, listField, func(layer int) string {
		if pattern == nil {
			return mlpKind
		}
		if letters[pattern[layer]] == "" {
			f.failf(patternField, "has the letter %s; the supported ones are M, E, * and -", show(string(pattern[layer])))
		}
		return letters[pattern[layer]]
	}, linearAttention, fullAttention, mlpKind, expertsKind)
}

func (c *decoderConfig) readNemotronMamba(f *fields) {
	c.conv.read(f, f.spelling("mamba_d_conv", "conv_kernel"), 4)
	c.conv.biased = f.flag(f.spelling("mamba_conv_bias", "use_conv_bias"), true)
	groupsField, biased := f.spelling("mamba_n_groups", "n_groups"), f.flag("use_bias", false)
	// Steps start evenly spread between these two on a logarithmic scale, where softplus is close to the exponential.
	low := math.Log(f.positive(f.spelling("mamba_dt_min", "time_step_min"), 0.001))
	high := math.Log(f.positive(f.spelling("mamba_dt_max", "time_step_max"), 0.1))
	c.mamba = mambaConfig{
		heads:      f.size("mamba_num_heads", 128, maxHeads),
		headSize:   f.size("mamba_head_dim", 64, maxHeadSize),
		groups:     f.size(groupsField, 8, maxHeads),
		stateSize:  f.size("ssm_state_size", 128, maxHeadSize),
		activation: readActivation(f, "mamba_hidden_act", "silu"),
		stepBias:   nn.Init{Mean: (high + low) / 2, Uniform: (high - low) / 2},
		inBias:     biased,
		outBias:    biased,
	}
	f.checkMultiple("mamba_num_heads", c.mamba.heads, groupsField, c.mamba.groups)
	c.mamba.readStepLimit(f, f.spelling("mamba_dt_limit", "time_step_limit"))
}
