package export

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// tensorNames maps the ends of transformers' names of layers to llama.cpp's names. A parameter that belongs to no layer has
// its whole name on both sides.
var tensorNames = map[string]string{
	"embed_tokens": "token_embd", "embeddings": "token_embd", "lm_head": "output",
	"norm": "output_norm", "norm_f": "output_norm", "final_layernorm": "output_norm", "embedding_norm": "token_embd_norm",

	"input_layernorm": "attn_norm", "operator_norm": "attn_norm", "post_self_attn_layernorm": "post_attention_norm",
	"post_attention_layernorm": "ffn_norm", "pre_feedforward_layernorm": "ffn_norm", "pre_ff_layernorm": "ffn_norm",
	"ffn_norm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm", "post_mlp_layernorm": "post_ffw_norm",

	"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "qkv_proj": "attn_qkv",
	"o_proj": "attn_output", "self_attn.out_proj": "attn_output", "sinks": "attn_sinks.weight",
	"q_norm": "attn_q_norm", "k_norm": "attn_k_norm", "q_layernorm": "attn_q_norm", "k_layernorm": "attn_k_norm",
	"q_a_proj": "attn_q_a", "q_a_layernorm": "attn_q_a_norm", "q_b_proj": "attn_q_b",
	"kv_a_proj_with_mqa": "attn_kv_a_mqa", "kv_a_layernorm": "attn_kv_a_norm", "kv_b_proj": "attn_kv_b",

	"gate_proj": "ffn_gate", "up_proj": "ffn_up", "gate_up_proj": "ffn_up", "down_proj": "ffn_down",
	"w1": "ffn_gate", "w3": "ffn_up", "w2": "ffn_down", "input_linear": "ffn_gate_up", "output_linear": "ffn_down",

	"gate": "ffn_gate_inp", "router": "ffn_gate_inp", "router.proj": "ffn_gate_inp", "router.scale": "ffn_gate_inp.scale",
	"e_score_correction_bias": "exp_probs_b.bias", "expert_bias": "exp_probs_b.bias", "per_expert_scale": "ffn_down_exps.scale",
	"experts.gate_up_proj": "ffn_gate_up_exps.weight", "experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
	"experts.down_proj": "ffn_down_exps.weight", "experts.down_proj_bias": "ffn_down_exps.bias",
	"experts.up_proj": "ffn_up_exps.weight", "shared_expert_gate": "ffn_gate_inp_shexp",
	"fc1_latent_proj": "ffn_latent_down", "fc2_latent_proj": "ffn_latent_up",

	"in_proj": "ssm_in", "out_proj": "ssm_out", "conv1d": "ssm_conv1d", "A_log": "ssm_a", "D": "ssm_d", "dt_bias": "ssm_dt.bias",
	"mamba.norm": "ssm_norm", "mixer.norm": "ssm_norm", "linear_attn.norm": "ssm_norm",
	"in_proj_qkvz": "ssm_in", "in_proj_ba": "ssm_ba",
	"in_proj_qkv": "attn_qkv", "in_proj_z": "attn_gate", "in_proj_b": "ssm_beta", "in_proj_a": "ssm_alpha",
	"conv.conv": "shortconv.conv", "conv.in_proj": "shortconv.in_proj", "conv.out_proj": "shortconv.out_proj",

	"embed_tokens_per_layer": "per_layer_token_embd", "per_layer_model_projection": "per_layer_model_proj",
	"per_layer_projection_norm": "per_layer_proj_norm", "per_layer_input_gate": "inp_gate", "per_layer_projection": "proj",
	"post_per_layer_input_norm": "post_norm", "layer_scalar": "layer_output_scale.weight",
	"pre_feedforward_layernorm_2":  "pre_ffw_norm_2",
	"post_feedforward_layernorm_1": "post_ffw_norm_1", "post_feedforward_layernorm_2": "post_ffw_norm_2",

	"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm", "ln_1": "attn_norm", "ln_2": "ffn_norm",
	"c_attn": "attn_qkv", "attn.c_proj": "attn_output", "c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
}

var (
	paramName = regexp.MustCompile(`^(?:.*?\b(?:layers|h)\.(\d+)\.)?(.*?)(\.weight|\.bias)?$`)
	// tensorSuffix matches the last part of a tensor's name, which some lack.
	tensorSuffix = regexp.MustCompile(`\.(weight|bias|scale)$`)
)

// A name is that of a tensor, in parts. Its kind is empty if llama.cpp has no such tensor.
type name struct {
	layer        int // or noLayer
	kind, suffix string
}

const noLayer = -1

func (n name) String() string {
	if n.layer == noLayer {
		return n.kind + n.suffix
	}
	return "blk." + strconv.Itoa(n.layer) + "." + n.kind + n.suffix
}

// lookUp returns what the tables have for the longest end of a name, or nothing.
func (d design) lookUp(end string) string {
	for end != "" {
		if found := cmp.Or(d.names[end], tensorNames[end]); found != "" {
			return found
		}
		_, end, _ = strings.Cut(end, ".")
	}
	return ""
}

func (d design) nameOf(param string) name {
	parts := paramName.FindStringSubmatch(param)
	layer, err := strconv.Atoi(parts[1])
	if err != nil {
		layer = noLayer
	}
	whole := d.lookUp(parts[2])
	if strings.Contains(param, ".shared_expert.") || strings.Contains(param, ".shared_experts.") {
		whole += "_shexp"
	}
	whole += parts[3]
	suffix := tensorSuffix.FindString(whole)
	return name{layer, strings.TrimSuffix(whole, suffix), suffix}
}
