"""Trains a tiny reward model and a tiny process reward model with PyTorch, each in full and with PEFT's LoRA.

Run from the repository root: python reference/reward_golden.py
"""

import copy
import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from train_golden import NO_DROPOUT, OUT, Settings

TOKENIZER = transformers.AutoTokenizer.from_pretrained("internal/config/starter/files/from-scratch/tiny-llama")
SHAPE: Settings = {
    "vocab_size": len(TOKENIZER),
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.3,
    "bos_token_id": TOKENIZER.bos_token_id,
    "eos_token_id": TOKENIZER.eos_token_id,
}

# The steps that train/reward_test.go takes.
STEPS, ROWS, LEARNING_RATE, CENTRING = 3, 4, 0.1, 0.05

Measures = dict[str, torch.Tensor]


def make_text(rng: random.Random) -> str:
    """Returns a few letters."""
    return "".join(rng.choices("abcdefgh", k=rng.randint(2, 6)))


def make_pair(rng: random.Random) -> Settings:
    """Returns a row for a reward model."""
    return {
        "prompt": make_text(rng),
        "chosen": make_text(rng),
        "rejected": make_text(rng),
        "margin": rng.randint(0, 4) / 4,
    }


def make_steps(rng: random.Random) -> Settings:
    """Returns a row for a process reward model."""
    steps = [make_text(rng) for _ in range(rng.randint(1, 4))]
    return {"prompt": make_text(rng), "completions": steps, "labels": [rng.random() < 0.5 for _ in steps]}


def scores(model: Any, text: str) -> Any:
    """Returns a classifier's output for one text."""
    return model(input_ids=torch.tensor([TOKENIZER.encode(text)])).logits[0]


def measure_pairs(model: Any, rows: list[Settings]) -> Measures:
    """Returns what TRL's RewardTrainer logs."""
    good, bad = (
        torch.cat([scores(model, row["prompt"] + row[side] + TOKENIZER.eos_token) for row in rows])
        for side in ("chosen", "rejected")
    )
    margins = torch.tensor([row["margin"] for row in rows])
    return {
        "loss": -torch.nn.functional.logsigmoid(good - bad - margins).mean() + CENTRING * ((good + bad) ** 2).mean(),
        "accuracy": (good > bad).float().mean(),
        "margin": (good - bad).mean(),
        "mean_reward": torch.cat([good, bad]).mean(),
    }


def measure_steps(model: Any, rows: list[Settings]) -> Measures:
    """Returns the mean cross-entropy and accuracy at the newline that follows each step."""
    found = []
    for row in rows:
        text = TOKENIZER.bos_token + row["prompt"] + "".join(step + "\n" for step in row["completions"])
        found.append(scores(model, text)[torch.tensor(TOKENIZER.encode(text)) == TOKENIZER.encode("\n")[0]])
    logits, labels = torch.cat(found), torch.tensor([int(label) for row in rows for label in row["labels"]])
    return {
        "loss": torch.nn.functional.cross_entropy(logits, labels),
        "accuracy": (logits.argmax(-1) == labels).float().mean(),
    }


def train(model: Any, rows: list[Settings], measure: Callable[[Any, list[Settings]], Measures]) -> list[Settings]:
    """Returns the entries that metrics.jsonl should have."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, log = torch.optim.SGD(weights, LEARNING_RATE), []
    for step in range(STEPS):
        measures = measure(model, rows[step * ROWS :][:ROWS])
        optimizer.zero_grad()
        torch.autograd.backward(measures["loss"])
        measures["grad_norm"] = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        log.append({"step": step + 1} | {name: value.item() for name, value in measures.items()})
    return log


def record(
    folder: Path, base: Any, task: str, rows: list[Settings], measure: Callable[[Any, list[Settings]], Measures]
) -> None:
    """Writes the rows, the model and an adapter for it, and what training makes of each."""
    shutil.rmtree(folder, ignore_errors=True)
    base.save_pretrained(folder / "base")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lora = peft.LoraConfig(task_type=task, r=2, lora_alpha=3, init_lora_weights=False)
    adapted: Any = peft.get_peft_model(copy.deepcopy(base), lora)
    adapted.save_pretrained(folder / "adapter")
    (folder / "adapter" / "README.md").unlink()
    logs = {"full": train(base, rows, measure), "lora": train(adapted, rows, measure)}
    (folder / "golden.json").write_text(json.dumps(logs, indent=1) + "\n")
    safetensors.torch.save_file(base.state_dict(), folder / "full.safetensors")
    safetensors.torch.save_file(peft.get_peft_model_state_dict(adapted), folder / "lora.safetensors")


def main() -> None:
    """Writes a folder for each kind of model."""
    torch.manual_seed(1)
    rng = random.Random(1)
    llama = transformers.LlamaForSequenceClassification(
        transformers.LlamaConfig(num_labels=1, intermediate_size=6, **SHAPE)
    )
    record(OUT / "reward" / "pairs", llama, "SEQ_CLS", [make_pair(rng) for _ in range(STEPS * ROWS)], measure_pairs)
    gpt2 = transformers.GPT2ForTokenClassification(
        transformers.GPT2Config(classifier_dropout=0.0, n_inner=6, **NO_DROPOUT, **SHAPE)
    )
    record(OUT / "reward" / "steps", gpt2, "TOKEN_CLS", [make_steps(rng) for _ in range(STEPS * ROWS)], measure_steps)


if __name__ == "__main__":
    main()
