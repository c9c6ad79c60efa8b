"""Saves adapters with PEFT on the tiny models of train_golden.py, with the loss and the merged weights of each.

Run from the repository root: python reference/lora_golden.py
"""

import json
import shutil
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from train_golden import OUT, TRAINING_ROWS, VOCABULARY, Settings, make_rows, mean_loss

# For each case: the family, the rows of its embedding, and PEFT's settings.
CASES: dict[str, tuple[str, int, Settings]] = {
    "rslora": (
        "llama",
        VOCABULARY,
        {
            "use_rslora": True,
            "target_modules": ["q_proj", "down_proj"],
            "layers_to_transform": [1],
            "modules_to_save": ["norm"],
        },
    ),
    "grown": ("gpt2", VOCABULARY + 2, {"target_modules": "all-linear", "fan_in_fan_out": True}),
    "untied": ("gpt2", VOCABULARY + 2, {"modules_to_save": ["lm_head"], "fan_in_fan_out": True}),
    # These train in their own ways, but leave a plain LoRA.
    "velora": ("llama", VOCABULARY, {"velora_config": {"num_groups": 2}}),
    "monteclora": ("llama", VOCABULARY, {"monteclora_config": {"num_samples": 2, "buffer_size": 2}}),
    "mica": ("llama", VOCABULARY, {"init_lora_weights": "mica"}),
    "biases": ("gpt2", VOCABULARY, {"bias": "all", "fan_in_fan_out": True}),
    "tied": ("gpt2", VOCABULARY, {"modules_to_save": ["lm_head"], "ensure_weight_tying": True, "fan_in_fan_out": True}),
}


def make_adapter(family: str, rows: int, settings: Settings) -> Any:
    """Returns a model with an adapter in which all that trains has moved."""
    torch.manual_seed(1)
    factory: Any = transformers.AutoModelForCausalLM
    base = factory.from_pretrained(OUT / family / "base")
    base.resize_token_embeddings(rows, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, **settings))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.2 * torch.randn_like(weight)
    return model.eval()


def main() -> None:
    """Writes a folder for each case."""
    validation = make_rows()[TRAINING_ROWS:]
    for name, (family, rows, settings) in CASES.items():
        folder = OUT / "lora" / name
        shutil.rmtree(folder, ignore_errors=True)
        model = make_adapter(family, rows, settings)
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        loss = mean_loss(model, validation).item()
        # named_parameters lists a head only if it is not the embedding, whatever the config still says.
        merged = {key: weight.detach().contiguous() for key, weight in model.merge_and_unload().named_parameters()}
        safetensors.torch.save_file(merged, folder / "merged.safetensors")
        (folder / "golden.json").write_text(json.dumps({"family": family, "loss": loss}) + "\n")


if __name__ == "__main__":
    main()
