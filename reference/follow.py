"""Check that shoal follows PyTorch on a real model and real text, and that transformers loads what it saves.

Both train in float32, without dropout, on an alpaca file's rows in file order. shoal reads the text itself, and the
tokens for PyTorch are built here, so a fault in tokenizing or masking shows as well as one in the arithmetic.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

TOLERANCE = 1e-3
IGNORE = -100
MAX_GRAD_NORM = 1.0
WEIGHT_DECAY = 0.01
RANK = 8
DROPOUTS = ["attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"]


@dataclass(frozen=True)
class Run:
    """What both sides train, and how."""

    model: str
    data: Path
    steps: int
    batch_size: int
    sequence_len: int
    learning_rate: float
    lora: bool


@dataclass(frozen=True)
class Row:
    """One document's tokens, and their labels before the shift."""

    ids: list[int]
    labels: list[int]


def alpaca_prompt(record: dict[str, str]) -> str:
    """Return a record's prompt in the Stanford Alpaca format."""
    given = record.get("input")
    paired = ", paired with an input that provides further context" if given else ""
    return (
        f"Below is an instruction that describes a task{paired}. "
        "Write a response that appropriately completes the request.\n\n"
        f"### Instruction:\n{record['instruction']}\n\n"
        + (f"### Input:\n{given}\n\n" if given else "")
        + "### Response:\n"
    )


def read_records(path: Path) -> list[dict[str, str]]:
    """Return the records of a JSON array or a JSONL file."""
    text = path.read_text(encoding="utf-8-sig").strip()
    return list(json.loads(text)) if text.startswith("[") else [json.loads(line) for line in text.split("\n") if line]


def tokenize(run: Run) -> list[Row]:
    """Return the rows that axolotl would keep, with only the outputs bearing loss."""
    # AutoTokenizer rebuilds the pipeline by class and so loses SmolLM2's Digits step. It only names the special ids.
    tokenizer = Tokenizer.from_file(cached_file(run.model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(run.sequence_len)
    special = AutoTokenizer.from_pretrained(run.model)
    rows = []
    for record in read_records(run.data):
        prompt = tokenizer.encode(alpaca_prompt(record)).ids
        output = tokenizer.encode(record["output"]).ids if record["output"] else []
        if 0 < len(output) < run.sequence_len and output[-1] != special.eos_token_id:
            output.append(special.eos_token_id)
        if output[:1] == [special.bos_token_id]:
            del output[0]
        if output and len(prompt) + len(output) <= run.sequence_len:
            rows.append(Row(prompt + output, [IGNORE] * len(prompt) + output))
    return rows


def train_shoal(binary: Path, run: Run, settings: dict[str, Any], output: Path) -> list[float]:
    """Train into the folder output, with further settings, and return each step's loss."""
    config = settings | {
        "base_model": run.model,
        "output_dir": str(output),
        "datasets": [{"path": str(run.data), "type": "alpaca"}],
        "sequence_len": run.sequence_len,
        "shuffle_merged_datasets": False,
        "curriculum_sampling": True,
        "micro_batch_size": run.batch_size,
        "max_steps": run.steps,
        "optimizer": "adamw_torch",
        "learning_rate": run.learning_rate,
        "lr_scheduler": "constant",
        "weight_decay": WEIGHT_DECAY,
        "max_grad_norm": MAX_GRAD_NORM,
        "bf16": False,
        "logging_steps": 1,
    }
    path = output.with_suffix(".yml")
    path.write_text(json.dumps(config, indent=2))
    if status := subprocess.run([binary.resolve(), "train", path], check=False).returncode:
        sys.exit(f"shoal train failed with status {status}")
    entries = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return [entry["loss"] for entry in entries if "loss" in entry]


def load(model: str | Path, overrides: dict[str, float]) -> Any:
    """Return a model in float32, having checked that its files hold the very weights it needs."""
    loaded, report = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, output_loading_info=True, **overrides
    )
    if any(report.values()):
        sys.exit(f"transformers does not load {model} cleanly: {report}")
    return loaded


def adapt(model: Any, folder: Path) -> tuple[Any, dict[str, Any]]:
    """Give every linear layer and expert a new adapter. Return the model, and the settings that start shoal from it."""
    experts = [name for name, weight in model.named_parameters() if ".experts." in name and weight.dim() == 3]
    targets = sorted({name[name.index("experts.") :] for name in experts}) or None
    config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", target_parameters=targets)
    torch.manual_seed(0)
    adapted = get_peft_model(model, config)
    adapted.save_pretrained(str(folder))
    settings = {"adapter": "lora", "lora_r": RANK, "lora_alpha": 2 * RANK, "lora_target_linear": True}
    return adapted, settings | {"lora_target_parameters": targets, "lora_model_dir": str(folder)}


def mean_loss(model: Any, rows: list[Row]) -> Any:
    """Return the mean over all label tokens of the rows."""
    logits = torch.cat([model(input_ids=torch.tensor([row.ids]), use_cache=False).logits[0, :-1] for row in rows])
    labels = torch.tensor([label for row in rows for label in row.labels[1:]])
    return torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORE)


def train_pytorch(model: Any, run: Run, rows: list[Row]) -> list[float]:
    """Train the model in place, and return each step's loss."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, run.learning_rate)
    losses = []
    for step in range(run.steps):
        loss = mean_loss(model, rows[step * run.batch_size : (step + 1) * run.batch_size])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def compare(binary: Path, run: Run) -> dict[str, tuple[float, float]]:
    """Return shoal's loss and PyTorch's at each step, and then those of the trained models on an unseen row."""
    rows = tokenize(run)
    used = run.steps * run.batch_size
    if len(rows) <= used:
        sys.exit(f"{run.data} has {len(rows)} usable rows, and {used + 1} are needed; lower --steps or --batch-size")
    held_out = [rows[used]]
    config = AutoConfig.from_pretrained(run.model)
    overrides = {name: 0.0 for name in DROPOUTS if hasattr(config, name)}
    model = load(run.model, overrides)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        output = Path(scratch, "trained")
        model, settings = adapt(model, Path(scratch, "adapter")) if run.lora else (model, {})
        ours = train_shoal(binary, run, settings | {"overrides_of_model_config": overrides}, output)
        trained = PeftModel.from_pretrained(load(run.model, overrides), output) if run.lora else load(output, {})
        ours_after = mean_loss(trained, held_out).item()
        del trained
    theirs = train_pytorch(model, run, rows)
    losses = {str(step): pair for step, pair in enumerate(zip(ours, theirs, strict=True), 1)}
    return losses | {"held out": (ours_after, mean_loss(model, held_out).item())}


def main() -> None:
    """Print both curves, and fail if they part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shoal", type=Path, help="the shoal binary")
    parser.add_argument("model", help="a Hub id, or a folder with weights")
    parser.add_argument("data", type=Path, help="an alpaca file, JSON or JSONL")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--sequence-len", type=int, default=512)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--lora", action="store_true", help="train an adapter, on the experts too")
    args = parser.parse_args()
    run = Run(args.model, args.data, args.steps, args.batch_size, args.sequence_len, args.learning_rate, args.lora)

    losses = compare(args.shoal, run)
    print(f"{'step':>8} {'shoal':>10} {'PyTorch':>10} {'difference':>11}")
    for name, (ours, theirs) in losses.items():
        print(f"{name:>8} {ours:10.6f} {theirs:10.6f} {abs(ours - theirs):11.1e}")
    # Unlike Python's max, PyTorch's never passes over a NaN.
    largest = torch.tensor([abs(ours - theirs) for ours, theirs in losses.values()]).max().item()
    print(f"largest difference: {largest:.1e} (limit {TOLERANCE:.0e})")
    if not largest <= TOLERANCE:
        sys.exit("shoal does not follow PyTorch")


if __name__ == "__main__":
    main()
