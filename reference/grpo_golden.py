"""Trains a tiny model with TRL's GRPOTrainer on given completions and scores, and records what package train must log.

Run from the repository root, after dpo_golden.py, whose model it uses: python reference/grpo_golden.py
"""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl
import trl.trainer.grpo_trainer

BASE = Path("train/testdata/preference/base")
OUT = Path("train/testdata/grpo")
GENERATIONS, LONGEST = 3, 5
BATCH, STEPS, RATE = 6, 4, 0.1

Settings = dict[str, Any]

COMMON: Settings = {"num_generations": GENERATIONS, "max_completion_length": LONGEST, "reward_weights": [1.0, 0.5]}
CLIPPED: Settings = {"num_iterations": 2, "epsilon": 0.02, "epsilon_high": 0.04}
CASES: dict[str, Settings] = {
    "dapo": {},
    "grpo": {"loss_type": "grpo", "scale_rewards": "batch", "beta": 0.3, "temperature": 0.7},
    "dr_grpo": {"loss_type": "dr_grpo", "scale_rewards": "none", "mask_truncated_completions": True},
    "gdpo": {"multi_objective_aggregation": "normalize_then_sum", "importance_sampling_level": "sequence"},
    "tokens": CLIPPED | {"beta": 0.3, "generation_batch_size": 2 * BATCH, "mask_truncated_completions": True},
    "sequences": CLIPPED | {"importance_sampling_level": "sequence", "beta": 0.3, "use_bias_correction_kl": False},
}
MEASURES = ("loss", "grad_norm", "reward", "frac_reward_zero_std", "kl", "completions/", "clip_ratio/")
NO_SUMS = ("clip_ratio/low_min", "clip_ratio/high_max")  # shoal does not log these


def make_groups(eos: int) -> list[Settings]:
    """Returns each prompt with its completions, and their scores by two rewards."""
    rng = random.Random(2)

    def completion() -> list[int]:
        ids = [rng.randrange(40, 90) for _ in range(rng.randint(0, LONGEST + 1))]
        return [*ids, eos][:LONGEST]

    scores: list[list[list[float | None]]] = [
        [[1, 0], [0, 2], [0.5, None]],
        [[1, 3], [1, 3], [1, 3]],  # nothing to learn from
        [[None, None], [2, -1], [0, 1]],
        [[0, None], [3, None], [1, 4]],
    ]
    return [
        {
            "prompt": "".join(rng.choices("xyz", k=rng.randint(1, 9))) + "?",
            "samples": [{"ids": completion(), "scores": each} for each in group],
        }
        for group in scores
    ]


class Trainer(trl.GRPOTrainer):  # type: ignore[misc]  # the linter does not install TRL
    """Takes its completions from a table, and notes their log-probabilities where it uses them again."""

    given: dict[str, list[Settings]]
    sampled: list[list[float]]

    def _generate_single_turn(self, prompt_ids: list[list[int]], *_: Any, **__: Any) -> Any:
        prompts = self.processing_class.batch_decode(prompt_ids, skip_special_tokens=True)
        return [self.given[prompt][i % GENERATIONS]["ids"] for i, prompt in enumerate(prompts)], None, None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        output = super()._generate_and_score_completions(inputs)
        self.sampled += output.get("old_per_token_logps", torch.zeros(0)).tolist()
        return output


def train(keys: Settings, groups: list[Settings], tokenizer: Any) -> Settings:
    given = {group["prompt"]: group["samples"] for group in groups}

    def first(prompts: list[str], **_: Any) -> list[Any]:
        return [given[prompt][i % GENERATIONS]["scores"][0] for i, prompt in enumerate(prompts)]

    def second(prompts: list[str], **_: Any) -> list[Any]:
        return [given[prompt][i % GENERATIONS]["scores"][1] for i, prompt in enumerate(prompts)]

    with tempfile.TemporaryDirectory() as scratch:
        args = trl.GRPOConfig(
            scratch,
            per_device_train_batch_size=BATCH,
            max_steps=STEPS,
            optim="sgd",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            shuffle_dataset=False,
            logging_steps=1,
            save_strategy="no",
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            disable_tqdm=True,
            **keys,
        )
        data = datasets.Dataset.from_list([{"prompt": prompt} for prompt in given])
        run = Trainer(str(BASE), [first, second], args=args, train_dataset=data, processing_class=tokenizer)
        run.given, run.sampled = given, []
        run.train()
    log = [
        {
            name: float(f"{value:.7g}")
            for name, value in entry.items()
            if name.startswith(MEASURES) and name not in NO_SUMS
        }
        for entry in run.state.log_history
        if "loss" in entry
    ]
    return {"log": log, "logprobs": [[round(value, 6) for value in row] for row in run.sampled]}


def main() -> None:
    # shoal keeps each group in one step, where TRL shuffles the completions of several steps.
    trl.trainer.grpo_trainer.shuffle_sequence_dict = lambda batch: batch
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    groups = make_groups(tokenizer.eos_token_id)
    OUT.mkdir(exist_ok=True)
    (OUT / "prompts.jsonl").write_text("".join(json.dumps(group) + "\n" for group in groups))
    common = {"max_steps": STEPS, "batch_size": BATCH, "optimizer": "sgd", "learning_rate": RATE}
    golden = [
        json.dumps({"name": name, "settings": common, "trl": COMMON | keys} | train(COMMON | keys, groups, tokenizer))
        for name, keys in CASES.items()
    ]
    (OUT / "golden.json").write_text("[\n" + ",\n".join(golden) + "\n]\n")


if __name__ == "__main__":
    main()
