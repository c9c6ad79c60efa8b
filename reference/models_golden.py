"""Write the golden files of internal/model/family: tiny random models, with transformers' losses and gradients."""

import copy
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

TESTDATA = Path("internal/model/family/testdata")
VOCABULARY = 37
PADDING = 5
# Each document's length, and how many of its first tokens bear no label. One has no label at all.
DOCUMENTS = [(7, 0), (1, 0), (35, 9), (2, 0), (4, 3), (18, 0)]

TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = TOKENS | {
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
GPT2 = TOKENS | {"model_type": "gpt2", "n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 40}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 8.0}
# Three documents are longer than the window, and one is just as long.
WINDOW = {"sliding_window": 4}
# Sharper scores leave the gradients of so small a Gemma 3 a tenth off in bfloat16, in PyTorch too.
GEMMA = LLAMA | WINDOW | {"head_dim": 6, "query_pre_attn_scalar": 24}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_scaling": LINEAR}
VISION = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
PHI3 = LLAMA | {"model_type": "phi3", "pad_token_id": PADDING}
MODELS: dict[str, dict[str, Any]] = {
    "llama": LLAMA,
    "llama-tied": LLAMA | {"tie_word_embeddings": True, "pad_token_id": PADDING, "num_key_value_heads": 1},
    "llama-biases": LLAMA
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu",
        "num_key_value_heads": 4,
        "pad_token_id": PADDING - VOCABULARY,
        "rms_norm_eps": 1e-2,
    },
    "llama3": LLAMA
    | {"head_dim": 12, "rope_parameters": LLAMA3 | {"rope_theta": 100.0, "original_max_position_embeddings": 32}},
    "qwen2": LLAMA | WINDOW | {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1},
    "qwen3": LLAMA
    | {
        "model_type": "qwen3",
        "head_dim": 8,
        "attention_bias": True,
        "tie_word_embeddings": True,
        "rope_parameters": YARN | {"rope_theta": 100.0, "original_max_position_embeddings": 16},
    },
    "mistral": LLAMA | WINDOW | {"model_type": "mistral"},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA3 | {"rope_theta": 50.0, "rope_local_base_freq": 20.0},
    "gemma3": {
        "model_type": "gemma3",
        "text_config": GEMMA3,
        "vision_config": VISION | {"image_size": 2, "patch_size": 1, "vision_use_head": False},
        "mm_tokens_per_image": 1,
    },
    "phi3": PHI3 | WINDOW,
    "phi3-longrope": PHI3
    | {
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 640,
        "original_max_position_embeddings": 35,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {"type": "longrope", "short_factor": [1.1, 1.5, 2.0], "long_factor": [3.0, 5.0, 9.0]},
    },
    "gpt2": GPT2 | {"pad_token_id": PADDING},
    "gpt2-untied": GPT2
    | {
        "tie_word_embeddings": False,
        "n_inner": 24,
        "activation_function": "silu",
        "layer_norm_epsilon": 1e-2,
        "scale_attn_weights": False,
        "scale_attn_by_inverse_layer_idx": True,
    },
}
# The rotary settings of published models and some rarer ones, as transformers 4 spells them.
ROPES: list[dict[str, Any]] = [
    {"head_dim": 128},
    {"head_dim": 64, "rope_theta": 100000},
    {
        "head_dim": 128,
        "rope_theta": 500000.0,
        "max_position_embeddings": 131072,
        "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 8192},
    },
    {"head_dim": 64, "rope_scaling": {"type": "linear", "factor": 3.0}},
    {"head_dim": 128, "rope_theta": 1e6, "max_position_embeddings": 32768, "rope_scaling": YARN},
    {"head_dim": 16, "rope_scaling": YARN | {"original_max_position_embeddings": 4, "attention_factor": 0.9}},
    {"head_dim": 64, "rope_scaling": YARN | {"beta_fast": 16.0, "beta_slow": 2.0, "truncate": False}},
    {"head_dim": 16, "rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.5}},
]

# What Unsloth, axolotl, LLaMA-Factory, vLLM and mergekit leave behind, and fields of other families.
LEFTOVERS: dict[str, Any] = {
    "model_name": "tiny",
    "unsloth_fixed": True,
    "unsloth_version": "2025.9.1",
    "_name_or_path": "merged",
    "use_cache": False,
    "auto_map": {"AutoModelForCausalLM": "modeling_tiny.TinyForCausalLM"},
    "architectures": ["FSDPTinyForCausalLM"],
    "is_causal": True,
    "rope_interleaved": True,
    "use_mrope": True,
    "lm_head_bias": True,
    "logit_scale": 2.0,
    "embedding_multiplier": 3.0,
    "num_local_experts": 4,
    "pruned_heads": {"0": [1]},
    "speculative_config": {"tokens": [1, 2]},
    "transformers_weights": "model.safetensors",
}
ORIGINAL = "original_max_position_embeddings"
LONG = {"partial_rotary_factor": 0.5, "short_factor": [1, 2], "long_factor": [3, 4], ORIGINAL: 35}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
# Fields that replace those of a model's config.json, and that shoal takes as transformers does.
ACCEPTED: list[tuple[str, dict[str, Any]]] = [
    *((name, LEFTOVERS) for name in ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2")),
    ("llama", WINDOW),
    ("llama", WINDOW | SLIDING),
    ("llama", {"attention_chunk_size": 4, "add_cross_attention": True, "final_logit_softcapping": 1.0}),
    ("llama", {"partial_rotary_factor": 0.5, "rope_theta": 5.0, "hidden_act": "gelu_accurate"}),
    ("llama", {"rope_parameters": {"rope_theta": 9.0, "partial_rotary_factor": 0.5, "beta_fast": 2}}),
    ("llama", {"rope_parameters": YARN | {"factor": None, ORIGINAL: 16.0}}),
    ("llama", {"rope_scaling": LINEAR | {"type": "dynamic", "finetuned": True}}),
    ("llama", {"model_name": "tiny", "per_layer_config": {"1": {"intermediate_size": 24, "model_name": "last"}}}),
    ("llama3", {ORIGINAL: 8}),
    ("llama3", {"rope_scaling": LINEAR}),
    ("qwen2", {"use_sliding_window": False, "sliding_window": 0, "layer_types": ["attention"] * 2}),
    ("qwen2", {"attention_bias": False, "mlp_bias": True}),
    ("qwen3", {"rope_scaling": YARN | {"attn_factor": 0.5}, "rope_theta": 30.0}),
    ("qwen3", {ORIGINAL: 40}),
    ("mistral", {"attention_bias": True, "mlp_bias": False, "use_sliding_window": False}),
    ("mistral", SLIDING),
    ("mistral", SLIDING | {"model_type": "ministral"}),
    ("gemma2", {"hidden_act": "relu", "sliding_window_size": 2, "sliding_window_pattern": 1}),
    ("gemma3_text", {"attn_logit_softcapping": 0.5, "rope_local_base_freq": 3.0, ORIGINAL: 8}),
    ("gemma3_text", {"rope_scaling": {"factor": 2.0}}),
    ("gemma3_text", {"rope_parameters": LINEAR | {"rope_theta": 5.0}}),
    ("gemma3", {"text_config": {"final_logit_softcapping": 0.5, "model_name": "tiny"}, "hidden_size": 99}),
    ("phi3", SLIDING | {"attention_bias": True, "mlp_bias": True}),
    ("phi3-longrope", {ORIGINAL: 50}),
    ("phi3-longrope", {"rope_parameters": LONG | {"rope_type": "yarn"}}),
    ("phi3-longrope", {"rope_parameters": LONG | {"rope_type": "longrope", "type": "su"}}),
    ("gpt2", WINDOW | {"num_attention_heads": 4, "rope_theta": 5.0, "hidden_act": "relu"}),
]
# Those that change transformers' result, or make it fail, and that shoal lacks.
REFUSED: list[tuple[str, dict[str, Any]]] = [
    ("llama", {"is_causal": False}),
    ("qwen3", {"is_causal": None}),
    ("gpt2", {"is_causal": False}),
    ("llama", {"layer_types": ["full_attention"]}),
    ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}),
    ("llama", {"transformers_weights": "other.safetensors"}),
    ("llama3", {"partial_rotary_factor": 0.5}),
    ("qwen2", {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": LINEAR}}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
]


def make_documents() -> list[torch.Tensor]:
    """Return random documents, in which the padding id is also an ordinary input."""
    torch.manual_seed(0)
    documents = [torch.randint(VOCABULARY, (length,)) for length, _ in DOCUMENTS]
    documents[0][2] = documents[2][20] = PADDING
    return documents


def flatten(documents: list[torch.Tensor]) -> dict[str, list[int]]:
    """Lay the documents out as one micro-batch."""
    batch: dict[str, list[int]] = {"ids": [], "positions": [], "labelAt": [], "labels": []}
    for document, (length, unlabelled) in zip(documents, DOCUMENTS, strict=True):
        batch["labelAt"] += [len(batch["ids"]) + i for i in range(unlabelled, length - 1)]
        batch["labels"] += document[unlabelled + 1 :].tolist()
        batch["ids"] += document.tolist()
        batch["positions"] += range(length)
    return batch


def label_losses(model: Any, documents: list[torch.Tensor]) -> torch.Tensor:
    """Return the loss for each label. Each document runs on its own."""
    parts = []
    for document, (_, unlabelled) in zip(documents, DOCUMENTS, strict=True):
        logits = model(document[None]).logits[0, unlabelled:-1]
        parts.append(torch.nn.functional.cross_entropy(logits, document[unlabelled + 1 :], reduction="none"))
    return torch.cat(parts)


def write_model(name: str, settings: dict[str, Any], documents: list[torch.Tensor]) -> None:
    """Save a model, its loss for each label, and the gradients of their mean."""
    torch.manual_seed(1)
    config = AutoConfig.for_model(**copy.deepcopy(settings))  # transformers edits what it is given
    # The other implementations of attention leave out Gemma 2's cap on the scores.
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    losses = label_losses(model, documents)
    weights = {key: weight for key, weight in model.named_parameters() if not re.search("vision|multi_modal", key)}
    golden = dict(zip(weights, torch.autograd.grad(losses.mean(), list(weights.values())), strict=True))

    folder = TESTDATA / name
    model.generation_config.pad_token_id = None  # saving refuses a negative one here, though not in config.json
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    save_file(golden | {"losses": losses.detach()}, folder / "golden.safetensors")


def edited_loss(name: str, fields: dict[str, Any], documents: list[torch.Tensor]) -> float:
    """Return the mean loss of a saved model with other fields. Those of text_config are added to the ones it has."""
    config = json.loads((TESTDATA / name / "config.json").read_text())
    if "text_config" in fields:
        fields = fields | {"text_config": config["text_config"] | fields["text_config"]}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(TESTDATA / name / "model.safetensors", folder)
        Path(folder, "config.json").write_text(json.dumps(config | fields))
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", trust_remote_code=False)
    return float(label_losses(model.eval(), documents).mean().item())


def field_cases(documents: list[torch.Tensor]) -> list[dict[str, Any]]:
    """Pair each edit of a config with its loss. One that shoal refuses has none, and must not be harmless."""
    for name, fields in REFUSED:
        try:
            harmless = edited_loss(name, fields, documents) == edited_loss(name, {}, documents)
        except Exception:  # each kind of bad field fails in its own way
            harmless = False
        if harmless:
            raise ValueError(f"{fields} changes nothing in {name}")
    losses = [edited_loss(name, fields, documents) for name, fields in ACCEPTED] + [None] * len(REFUSED)
    return [
        {"model": name, "fields": fields, "loss": loss}
        for (name, fields), loss in zip(ACCEPTED + REFUSED, losses, strict=True)
    ]


def rope_case(settings: dict[str, Any]) -> dict[str, Any]:
    """Pair the settings with the inverse frequencies and the attention factor that they give."""
    rope = LlamaRotaryEmbedding(AutoConfig.for_model("llama", **copy.deepcopy(settings)))
    return {"config": settings, "frequencies": rope.get_buffer("inv_freq").tolist(), "gain": rope.attention_scaling}


def main() -> None:
    """Write every file."""
    torch.set_num_threads(1)
    documents = make_documents()
    for name, settings in MODELS.items():
        write_model(name, settings, documents)
    (TESTDATA / "batch.json").write_text(json.dumps(flatten(documents)) + "\n")
    (TESTDATA / "rope.json").write_text(json.dumps([rope_case(settings) for settings in ROPES]) + "\n")
    (TESTDATA / "fields.json").write_text("[\n" + ",\n".join(map(json.dumps, field_cases(documents))) + "\n]\n")


if __name__ == "__main__":
    main()
