"""Write a tiny random model of each family with experts, recurrences or its own attention, with losses and gradients.

The settings switch on what the defaults would leave untested, and are cut so that a short document crosses every
window, chunk and budget.
"""

import copy
import json
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from models_golden import PADDING, TESTDATA, TOKENS, label_losses, make_documents

Settings = dict[str, Any]
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"

BASE: Settings = TOKENS | {
    "pad_token_id": PADDING,
    "hidden_size": 12,
    "intermediate_size": 10,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 64,
}
# For the families in which a head's size follows from the width.
WIDER = {key: value for key, value in BASE.items() if key != "head_dim"} | {"hidden_size": 16}
# A norm of a branch's small output would magnify its roundings, unless the epsilon is large.
DAMPED = {"rms_norm_eps": 0.3}
WINDOW = {"sliding_window": 4, "layer_types": [SLIDING, FULL]}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 8.0, "original_max_position_embeddings": 8}
HALF_TURNED = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}}
GRANITE = {"embedding_multiplier": 2.0, "attention_multiplier": 0.4, "residual_multiplier": 0.7, "logits_scaling": 1.5}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 6}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 8}
GROUPED = {
    "n_routed_experts": 6,
    "n_group": 3,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 4,
    "routed_scaling_factor": 1.5,
}
LATENT = WIDER | {
    "num_key_value_heads": 4,
    "q_lora_rank": 6,
    "kv_lora_rank": 8,
    "qk_nope_head_dim": 3,
    "qk_rope_head_dim": 4,
    "v_head_dim": 5,
}
DELTA = (
    HALF_TURNED
    | DAMPED
    | {
        "layer_types": [LINEAR, FULL],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 6,
    }
)
MAMBA = {"mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 3, "mamba_chunk_size": 8}
GEMMA4 = BASE | DAMPED | WINDOW | {"global_head_dim": 8, "final_logit_softcapping": 3.0}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "num_key_value_heads": 4}
FALCON = (
    WIDER
    | MAMBA
    | {
        "num_hidden_layers": 1,
        "embedding_multiplier": 2.0,
        "lm_head_multiplier": 0.6,
        "key_multiplier": 0.8,
        "attention_in_multiplier": 1.3,
        "attention_out_multiplier": 0.7,
        "ssm_in_multiplier": 0.9,
        "ssm_out_multiplier": 1.2,
        "ssm_multipliers": [0.6, 1.1, 0.9, 1.4, 0.8],
        "mlp_multipliers": [1.2, 0.7],
    }
)

# A name is the model_type, and perhaps a hyphen and the form.
MODELS: dict[str, Settings] = {
    "granite": WIDER | GRANITE | {"mlp_bias": True, "tie_word_embeddings": True},
    "smollm3": BASE | {"no_rope_layers": [1, 0], "use_sliding_window": True, "sliding_window": 4},
    "olmo2": BASE | DAMPED,
    "olmo3": BASE
    | DAMPED
    | WINDOW
    | {"rope_parameters": {FULL: YARN, SLIDING: {"rope_type": "default", "rope_theta": 20.0}}},
    "ministral3": BASE
    | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4}},
    "glm4": BASE | DAMPED | {"head_dim": 8},
    "cohere2": WIDER | WINDOW | {"logit_scale": 0.5},
    "gemma4_text": GEMMA4
    | {
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, FULL] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "intermediate_size": 8,
        "hidden_size_per_layer_input": 6,
        "vocab_size_per_layer_input": TOKENS["vocab_size"],
    },
    "gemma4_text-experts": GEMMA4
    | KEYS_AS_VALUES
    | {
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 4,
    },
    "gemma4_unified_text": GEMMA4 | KEYS_AS_VALUES,
    "mixtral": BASE | LOCAL_EXPERTS | {"sliding_window": 4},
    "qwen2_moe": BASE | SHARED | {"mlp_only_layers": [0]},
    "qwen3_moe": BASE | EXPERTS | {"norm_topk_prob": True, "decoder_sparse_step": 2},
    "olmoe": WIDER | {"num_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 4, "clip_qkv": 1.2},
    "granitemoe": BASE | GRANITE | LOCAL_EXPERTS,
    "gpt_oss": BASE | WINDOW | LOCAL_EXPERTS | {"swiglu_limit": 0.9, "rope_parameters": YARN | {"truncate": False}},
    "glm4_moe": BASE | GROUPED | {"attention_bias": True, "use_qk_norm": True, "n_shared_experts": 2},
    "glm4_moe_lite": LATENT | GROUPED | {"n_group": 1, "topk_group": 1, "q_lora_rank": None, "rope_interleave": False},
    "deepseek_v3": LATENT
    | GROUPED
    | {"first_k_dense_replace": 1, "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "llama4_text": BASE
    | LOCAL_EXPERTS
    | {
        "num_experts_per_tok": 1,
        "intermediate_size_mlp": 10,
        "interleave_moe_layer_step": 2,
        "no_rope_layers": [1, 0],
        "attention_chunk_size": 6,
        "floor_scale": 5,
        "attn_scale": 0.4,
    },
    "lfm2": WIDER | {"full_attn_idxs": [1], "block_multiple_of": 4, "conv_bias": True},
    "lfm2_moe": WIDER | EXPERTS | {"layer_types": [FULL, "conv"], "num_dense_layers": 1, "routed_scaling_factor": 1.5},
    "lfm3": BASE | WINDOW | {"norm_eps": 0.3, "num_hidden_layers": 3, "layer_types": ["conv", SLIDING, FULL]},
    "qwen3_next": BASE | DELTA | SHARED | {"mlp_only_layers": [1]},
    "qwen3_5_text": BASE | DELTA,
    "qwen3_5_moe_text": BASE | DELTA | SHARED,
    "qwen4_text": BASE
    | DELTA
    | {
        "hc_count": 2,
        "hc_lowrank": 3,
        "output_gate_type": "sigmoid",
        "indexer_n_heads": 12,
        "indexer_head_dim": 4,
        "indexer_budget": 9,
        "indexer_compress_ratio": 3,
    },
    "granitemoehybrid": BASE
    | GRANITE
    | MAMBA
    | LOCAL_EXPERTS
    | {"layer_types": [LINEAR, FULL], "shared_intermediate_size": 6, "time_step_limit": (0.3, 1.5)},
    "falcon_h1": FALCON | {"mamba_d_ssm": 12, "mamba_proj_bias": True, "projectors_bias": True},
    "falcon_h1-normed": FALCON | {"mamba_d_ssm": 8, "mamba_rms_norm": True, "mamba_n_groups": 1},
    "nemotron_h": {key: value for key, value in BASE.items() if key != "num_hidden_layers"}
    | GROUPED
    | {
        "hybrid_override_pattern": "ME*-",
        "layer_norm_epsilon": 0.3,
        "moe_shared_expert_intermediate_size": 6,
        "moe_latent_size": 8,
        "mamba_num_heads": 4,
        "mamba_head_dim": 3,
        "n_groups": 2,
        "ssm_state_size": 3,
        "chunk_size": 8,
    },
}


def make_model(model_type: str, settings: Settings) -> Any:
    """Return a model in which every stored tensor is random, and whose recurrences remember for many tokens."""
    torch.manual_seed(1)
    config = AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    # PyTorch's grouped product refuses rows this short.
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager", experts_implementation="eager").eval()
    for name, weight in model.state_dict().items():
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        if name.endswith("A_log"):
            weight.uniform_(-3, -1)
        else:
            weight.add_((0.5 if name.split(".")[-2] in ("conv", "conv1d") else 0.2) * torch.randn_like(weight))
        # At full strength, Gemma 4's unscaled scores magnify every rounding in so small a model.
        if model_type.startswith("gemma4") and "q_norm" in name:
            weight.mul_(0.3)
    return model


def as_in_shoal(model_type: str, name: str, value: torch.Tensor) -> torch.Tensor:
    """Give a tensor the shape of shoal's parameter: experts one below another, each with its gate's rows first."""
    if ".experts." not in name:
        return value.squeeze(1) if value.dim() == 3 else value
    if model_type in ("gpt_oss", "llama4_text") and value.dim() == 3:
        value = value.transpose(1, 2)
    if model_type == "gpt_oss" and "gate_up" in name:
        value = torch.cat([value[:, 0::2], value[:, 1::2]], dim=1)
    return value.flatten(0, 1).contiguous()


def write_model(name: str, settings: Settings, documents: list[torch.Tensor]) -> None:
    """Save a model, its loss for each label, and the gradients of their mean."""
    model_type = name.partition("-")[0]
    model = make_model(model_type, settings)
    losses = label_losses(model, documents)
    losses.mean().backward()
    golden = {
        key: as_in_shoal(model_type, key, weight.grad)
        for key, weight in model.named_parameters()
        if weight.grad is not None
    }
    folder = TESTDATA / name
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    save_file(golden | {"losses": losses.detach()}, folder / "golden.safetensors")


def default_size(model_type: str) -> int:
    """Count the parameters of the model whose config has nothing but its type."""
    # This family's layer_types has no default.
    needed = {"layer_types": [FULL] * 32} if model_type == "lfm2_moe" else {}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **needed))
    shapes = {key: weight.numel() for key, weight in model.state_dict().items()}
    return int(sum(shapes.values()) - model.config.tie_word_embeddings * shapes["lm_head.weight"])


def main() -> None:
    """Write every file."""
    torch.set_num_threads(1)
    documents = make_documents()
    for name, settings in MODELS.items():
        write_model(name, settings, documents)
    types = {name: name.partition("-")[0] for name in MODELS}
    cases = [
        {"model": name, "config": settings | {"model_type": types[name]}, "defaultSize": default_size(types[name])}
        for name, settings in MODELS.items()
    ]
    (TESTDATA / "defaults.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
