"""Saves tiny mixtures with PEFT's adapters on their experts, and what a step of SGD and a merge make of each.

Run from the repository root: python reference/stacked_golden.py
"""

import shutil
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from train_golden import OUT, VOCABULARY, Settings, make_rows, mean_loss

SHAPE: Settings = {
    "vocab_size": VOCABULARY,
    "hidden_size": 8,
    "intermediate_size": 3,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.3,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS: Settings = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}

# PEFT's settings for each family. The three differ in how its A and B lie in the file.
CASES: dict[str, Settings] = {"mixtral": {"target_modules": "all-linear"}, "gpt_oss": EXPERTS, "llama4_text": EXPERTS}

# The step that train/stacked_test.go takes.
ROWS, LEARNING_RATE = 4, 0.1


def main() -> None:
    """Writes a folder for each case."""
    factory: Any = transformers.AutoModelForCausalLM
    for family, settings in CASES.items():
        folder = OUT / "stacked" / family
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(1)
        shape = transformers.AutoConfig.for_model(family, **SHAPE)
        base = factory.from_config(shape, attn_implementation="eager", experts_implementation="eager")
        base.save_pretrained(folder / "base")
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, init_lora_weights=False, **settings)
        model: Any = peft.get_peft_model(base, config)
        model.save_pretrained(folder / "adapter")
        mean_loss(model, make_rows()[:ROWS]).backward()
        torch.optim.SGD([p for p in model.parameters() if p.requires_grad], LEARNING_RATE).step()
        safetensors.torch.save_file(peft.get_peft_model_state_dict(model), folder / "trained.safetensors")
        model.merge_and_unload().save_pretrained(folder / "merged")
        (folder / "merged" / "model.safetensors").rename(folder / "merged.safetensors")
        shutil.rmtree(folder / "merged")
        (folder / "adapter" / "README.md").unlink()
        (folder / "base" / "generation_config.json").unlink()


if __name__ == "__main__":
    main()
