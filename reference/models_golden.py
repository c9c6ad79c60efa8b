"""Write the golden files of internal/models: tiny random models, and their losses and gradients in transformers."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

TESTDATA = Path("internal/models/testdata")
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
# The rotary settings of published models, as transformers 4 spells them.
ROPES: list[dict[str, Any]] = [
    {"head_dim": 128},
    {"head_dim": 64, "rope_theta": 100000},
    {
        "head_dim": 128,
        "rope_theta": 500000.0,
        "max_position_embeddings": 131072,
        "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 8192},
    },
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


def write_model(name: str, settings: dict[str, Any], documents: list[torch.Tensor]) -> None:
    """Save a model, its loss for each label, and the gradients of their mean. Each document runs on its own."""
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings)).eval()  # type: ignore[no-untyped-call]
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    parts = []
    for document, (_, unlabelled) in zip(documents, DOCUMENTS, strict=True):
        logits = model(document[None]).logits[0, unlabelled:-1]
        parts.append(torch.nn.functional.cross_entropy(logits, document[unlabelled + 1 :], reduction="none"))
    losses = torch.cat(parts)
    names, weights = zip(*model.named_parameters(), strict=True)
    golden = dict(zip(names, torch.autograd.grad(losses.mean(), weights), strict=True))

    folder = TESTDATA / name
    model.generation_config.pad_token_id = None  # saving refuses a negative one here, though not in config.json
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    save_file(golden | {"losses": losses.detach()}, folder / "golden.safetensors")


def rope_case(settings: dict[str, Any]) -> dict[str, Any]:
    """Pair the settings with the inverse frequencies that they give."""
    config = AutoConfig.for_model("llama", **json.loads(json.dumps(settings)))  # a copy: transformers edits it
    return {"config": settings, "frequencies": LlamaRotaryEmbedding(config).get_buffer("inv_freq").tolist()}


def main() -> None:
    """Write every file."""
    torch.set_num_threads(1)
    documents = make_documents()
    for name, settings in MODELS.items():
        write_model(name, settings, documents)
    (TESTDATA / "batch.json").write_text(json.dumps(flatten(documents)) + "\n")
    (TESTDATA / "rope.json").write_text(json.dumps([rope_case(settings) for settings in ROPES]) + "\n")


if __name__ == "__main__":
    main()
