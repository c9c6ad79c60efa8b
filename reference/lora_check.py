"""Checks that PEFT and transformers load what shoal saves, and compute the same with it.

For each case it trains an adapter on a tiny model, and then compares shoal's evaluation loss with PEFT's, PEFT's
logits with those of the merged model, and the saved tokenizer's ids with those that transformers would have given.

Run from the repository root: python reference/lora_check.py bin/shoal
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

Settings = dict[str, Any]

TOKENIZER = Path("internal/config/starter/files/from-scratch/tiny-llama")
TEXT = "<|start|>ebb <tide> and flow<|mark|> <tide>s"
TOLERANCE = 1e-4

LLAMA = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
TIED = LLAMA | {"tie_word_embeddings": True}
GPT2 = {"model_type": "gpt2", "n_embd": 12, "n_head": 2}
TOKENS = {"tokens": ["<tide>"], "special_tokens": {"eos_token": "<|end|>", "additional_special_tokens": ["<|mark|>"]}}
CASES: dict[str, tuple[Settings, Settings]] = {
    "defaults": (LLAMA, {}),
    "rslora in one layer": (LLAMA, {"peft_use_rslora": True, "peft_layers_to_transform": [1]}),
    "regex": (GPT2, {"lora_target_modules": r".*mlp\.c_proj"}),
    "adapted and unfrozen": (GPT2, {"lora_target_linear": True, "unfrozen_parameters": [".*1.attn", ".*ln_f"]}),
    "tied module to save": (TIED, {"lora_modules_to_save": ["embed_tokens", "mlp"], "lora_target_linear": True}),
    "tied and grown": (TIED, TOKENS | {"unfrozen_parameters": ["lm_head[new]"]}),
    "grown and saved": (LLAMA, TOKENS | {"lora_modules_to_save": ["embed_tokens", "lm_head"]}),
    "spare rows": (GPT2 | {"vocab_size": 272}, TOKENS),
}


def make_base(folder: Path, shape: Settings) -> None:
    """Saves a random model with the tokenizer."""
    torch.manual_seed(1)
    common = {"vocab_size": 257, "num_hidden_layers": 2, "bos_token_id": 256, "eos_token_id": 256}
    config = transformers.AutoConfig.for_model(**(common | shape), initializer_range=0.2)
    factory: Any = transformers.AutoModelForCausalLM
    factory.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)


def train(shoal: str, work: Path, settings: Settings) -> float:
    """Trains and merges an adapter, and returns the last evaluation loss."""
    (work / "rows.jsonl").write_text(4 * (json.dumps({"text": TEXT}) + "\n"))
    config = settings | {
        "base_model": str(work / "base"),
        "output_dir": str(work / "out"),
        "datasets": [{"path": str(work / "rows.jsonl"), "type": "completion"}],
        "adapter": "lora",
        "lora_r": 3,
        "lora_dropout": 0.1,
        "learning_rate": 0.02,
        "val_set_size": 2,
        "max_steps": 4,
        "bf16": False,
    }
    (work / "config.yml").write_text(json.dumps(config))
    for verb in ("train", "merge-lora"):
        subprocess.run([shoal, verb, work / "config.yml"], check=True, stdout=subprocess.DEVNULL)
    return float(json.loads((work / "out/metrics.jsonl").read_text().splitlines()[-1])["eval_loss"])


def expected_ids(base: Path, settings: Settings) -> list[int]:
    """Returns the ids of a row under a tokenizer that transformers has extended."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(base)
    if "tokens" in settings:
        special = settings["special_tokens"]
        tokenizer.add_special_tokens({"eos_token": special["eos_token"]})
        tokenizer.add_tokens(settings["tokens"])
        tokenizer.add_tokens(special["additional_special_tokens"], special_tokens=True)
    return [*tokenizer(TEXT).input_ids, tokenizer.eos_token_id]


def compare(work: Path, settings: Settings, loss: float) -> tuple[float, float]:
    """Returns the error of the loss, and the largest one in the merged model's logits."""
    ids = expected_ids(work / "base", settings)
    for folder in ("out", "out/merged"):
        if expected_ids(work / folder, {}) != ids:
            raise SystemExit(f"the tokenizer in {folder} gives other ids")
    factory: Any = transformers.AutoModelForCausalLM
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(work / "out").eval()
    row = torch.tensor([ids])
    want = adapted(input_ids=row, labels=row)
    merged = factory.from_pretrained(work / "out/merged")(input_ids=row).logits
    return abs(want.loss.item() - loss), (merged - want.logits).abs().max().item()


def main() -> None:
    """Runs every case, and fails if any is off."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shoal", help="the binary")
    shoal, failed = parser.parse_args().shoal, False
    for name, (shape, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            make_base(work / "base", shape)
            errors = compare(work, settings, train(shoal, work, settings))
        print(f"{name}: the loss is off by {errors[0]:.1e}, the merged logits by {errors[1]:.1e}")
        failed |= not all(error <= TOLERANCE for error in errors)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
