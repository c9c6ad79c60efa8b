"""Trains a tiny model with TRL's own trainers, and records the logs that package train must reproduce.

Run from the repository root: python reference/dpo_golden.py
"""

import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl
from trl.experimental import cpo, orpo

OUT = Path("train/testdata/preference")
TOKENIZER = Path("internal/config/starter/files/from-scratch/tiny-llama")
ROWS, BATCH, STEPS = 8, 4, 3  # so the last step starts a second epoch
RATE, SEED = 0.1, 42

Settings = dict[str, Any]

REWARDS = [f"rewards/{name}" for name in ("chosen", "rejected", "margins")]
MEASURES = ["loss", "grad_norm", *REWARDS, "logps/chosen", "logps/rejected", "kl", "nll_loss", "log_odds_ratio"]
PLAIN_LOSSES = "sigmoid sigmoid_norm hinge ipo nca_pair bco_pair sppo_hard apo_zero apo_down discopop"
SMOOTHED_LOSSES = "robust udpo exo_pair"


def dpo(losses: list[str], weights: list[float], smoothing: float) -> tuple[Settings, Any, Any, Settings]:
    """Returns shoal's keys, and then TRL's trainer, its class of config and the same keys in that."""
    ours = {"dpo_loss_type": losses, "dpo_loss_weights": weights, "dpo_label_smoothing": smoothing}
    theirs = {"loss_type": losses, "loss_weights": weights, "label_smoothing": smoothing}
    return ours | {"rl": "dpo", "rl_beta": 0.3}, trl.DPOTrainer, trl.DPOConfig, theirs | {"beta": 0.3}


CASES = {
    **{name: dpo([name], [1], 0) for name in PLAIN_LOSSES.split()},
    **{name: dpo([name], [1], 0.1) for name in SMOOTHED_LOSSES.split()},
    "mixed": dpo(["sigmoid", "bco_pair", "sft"], [0.8, 0.2, 0.5], 0),
    "orpo": ({"rl": "orpo", "orpo_alpha": 0.4}, orpo.ORPOTrainer, orpo.ORPOConfig, {"beta": 0.4}),
    "simpo": (
        {"rl": "simpo", "rl_beta": 2, "simpo_gamma": 0.7, "cpo_alpha": 0.3},
        cpo.CPOTrainer,
        cpo.CPOConfig,
        {"loss_type": "simpo", "beta": 2, "simpo_gamma": 0.7, "cpo_alpha": 0.3},
    ),
    "kto": (
        {"rl": "kto", "rl_beta": 0.3, "kto_undesirable_weight": 0.6},
        trl.KTOTrainer,
        trl.KTOConfig,
        {"beta": 0.3, "undesirable_weight": 0.6},
    ),
}


def make_rows() -> dict[str, list[Settings]]:
    """Returns pairs and judged answers."""
    rng = random.Random(1)

    def text(letters: str, most: int) -> str:
        return "".join(rng.choices(letters, k=rng.randint(1, most)))

    pairs = [{"prompt": text("xyz", 9) + "?", "chosen": text("ab", 6), "rejected": text("cd", 6)} for _ in range(ROWS)]
    verdicts = [
        {"prompt": pair["prompt"], "completion": pair["chosen" if i % 4 else "rejected"], "label": i % 4 > 0}
        for i, pair in enumerate(pairs)
    ]
    return {"pairs": pairs, "verdicts": verdicts}


def make_model(folder: Path) -> None:
    torch.manual_seed(1)
    shape = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "head_dim": 4}
    config = transformers.AutoConfig.from_pretrained(TOKENIZER, num_attention_heads=4, num_key_value_heads=2, **shape)
    config.tie_word_embeddings, config.initializer_range = True, 0.2
    factory: Any = transformers.AutoModelForCausalLM
    factory.from_config(config).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(TOKENIZER / name, folder)


def train(trainer: Any, config: Any, keys: Settings, rows: list[Settings]) -> list[Settings]:
    """Returns the entries that metrics.jsonl should have."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(OUT / "base", bos_token=None)
    tokenizer.pad_token = tokenizer.eos_token
    with tempfile.TemporaryDirectory() as scratch:
        args = config(
            scratch,
            per_device_train_batch_size=BATCH,
            max_steps=STEPS,
            seed=SEED,
            optim="sgd",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            train_sampling_strategy="sequential",
            logging_steps=1,
            save_strategy="no",
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            disable_tqdm=True,
            **keys,
        )
        data = datasets.Dataset.from_list(rows)
        run = trainer(str(OUT / "base"), args=args, train_dataset=data, processing_class=tokenizer)
        run.train()
    entries = [entry for entry in run.state.log_history if "loss" in entry]
    return [{name: entry[name] for name in MEASURES if name in entry} for entry in entries]


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    make_model(OUT / "base")
    rows = make_rows()
    # KTOTrainer shuffles its rows once, whatever its sampler, so shoal is given them in that order.
    shuffled = datasets.Dataset.from_list(rows["verdicts"]).shuffle(seed=SEED).to_list()
    for kind, lines in (rows | {"verdicts": shuffled}).items():
        (OUT / f"{kind}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in lines))
    common = {"max_steps": STEPS, "batch_size": BATCH, "optimizer": "sgd", "learning_rate": RATE}
    golden = []
    for name, (ours, trainer, config, theirs) in CASES.items():
        kind = "verdicts" if name == "kto" else "pairs"
        log = train(trainer, config, theirs, rows[kind])
        golden.append(json.dumps({"name": name, "rows": f"{kind}.jsonl", "settings": common | ours, "log": log}))
    (OUT / "golden.json").write_text("[\n" + ",\n".join(golden) + "\n]\n")


if __name__ == "__main__":
    main()
