"""Trains two tiny models with PyTorch, and records what package train must reproduce.

Run from the repository root: python reference/train_golden.py
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

OUT = Path("train/testdata")
VOCABULARY = 31
IGNORE = -100
TRAINING_ROWS, VALIDATION_ROWS = 14, 3

Row = dict[str, list[int]]
Settings = dict[str, Any]

NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
# Four steps make an epoch, whose last step is short.
COMMON: Settings = {
    "max_steps": 10,
    "batch_size": 4,
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "max_grad_norm": 1.0,
    "val_set_size": VALIDATION_ROWS,
    "eval_steps": 4,
}
CASES: dict[str, tuple[Settings, Settings]] = {
    "llama": (
        {
            "hidden_size": 16,
            "intermediate_size": 24,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        },
        {"optimizer": "adamw_torch", "learning_rate": 0.01, "adam_epsilon": 1e-6, "lr_scheduler": "cosine"},
    ),
    "gpt2": (
        {"n_embd": 12, "n_layer": 2, "n_head": 2, "n_positions": 16, **NO_DROPOUT},
        {"optimizer": "sgd", "learning_rate": 0.1, "optim_args": {"momentum": 0.9}, "lr_scheduler": "linear"},
    ),
}


def make_rows() -> list[Row]:
    """Returns rows of uneven length, each with a prompt that bears no loss."""
    rng = random.Random(1)
    rows = []
    for _ in range(TRAINING_ROWS + VALIDATION_ROWS):
        ids = [int(VOCABULARY * rng.random() ** 2) for _ in range(rng.randint(3, 16))]
        prompt = rng.randint(1, len(ids) - 1)
        rows.append({"input_ids": ids, "labels": [IGNORE] * prompt + ids[prompt:]})
    return rows


def make_model(family: str, shape: Settings) -> Any:
    """Returns a model whose biases and norms are random too, so that their weight decay would show."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, **shape)
    factory: Any = transformers.AutoModelForCausalLM
    model = factory.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model


def mean_loss(model: Any, rows: list[Row]) -> Any:
    """Returns the mean over all label tokens of the rows."""
    logits = torch.cat([model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1] for row in rows])
    labels = torch.tensor([label for row in rows for label in row["labels"][1:]])
    return torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORE)


def make_optimizer(model: Any, settings: Settings) -> torch.optim.Optimizer:
    """Returns the optimizer, with biases and norms exempt from weight decay."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": settings["weight_decay"]},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    if settings["optimizer"] == "sgd":
        return torch.optim.SGD(groups, settings["learning_rate"], **settings["optim_args"])
    return torch.optim.AdamW(groups, settings["learning_rate"], eps=settings["adam_epsilon"])


def train(model: Any, rows: list[Row], settings: Settings) -> list[dict[str, float]]:
    """Returns the entries that metrics.jsonl should have."""
    training, validation = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:]
    size, total = settings["batch_size"], settings["max_steps"]
    batches = [training[first : first + size] for first in range(0, len(training), size)]
    optimizer = make_optimizer(model, settings)
    schedule = transformers.get_scheduler(settings["lr_scheduler"], optimizer, settings["warmup_steps"], total)
    log = [{"step": 0, "eval_loss": mean_loss(model, validation).item()}]
    for step in range(1, total + 1):
        loss = mean_loss(model, batches[(step - 1) % len(batches)])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings["max_grad_norm"])
        rate, epoch = schedule.get_last_lr()[0], step / len(batches)
        log.append({"step": step, "loss": loss.item(), "grad_norm": norm.item(), "learning_rate": rate, "epoch": epoch})
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % settings["eval_steps"] == 0 or step == total:
            log.append({"step": step, "eval_loss": mean_loss(model, validation).item()})
    return log


def main() -> None:
    """Writes the rows and, for each case, the model, the log and the trained weights."""
    OUT.mkdir(exist_ok=True)
    rows = make_rows()
    (OUT / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for family, (shape, own) in CASES.items():
        folder, settings = OUT / family, COMMON | own
        shutil.rmtree(folder, ignore_errors=True)
        model = make_model(family, shape)
        model.save_pretrained(folder / "base")
        log = train(model, rows, settings)
        model.save_pretrained(folder / "trained")
        (folder / "golden.json").write_text(json.dumps({"settings": settings, "log": log}, indent=1) + "\n")


if __name__ == "__main__":
    main()
