"""TRL's side of bench.py's cases: its own GRPOTrainer, and its DPOTrainer with the reference scored beforehand.

The one argument is a shoal config, written as JSON. It logs the steps to metrics.jsonl as shoal does.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import transformers
import trl

from bench_cases import PROMPT_TOKENS
from bench_reward import mean_id


class Log(transformers.TrainerCallback):  # type: ignore[misc]  # the linter does not install transformers
    def __init__(self, path: Path, tokens: int) -> None:
        self.path, self.tokens, self.began = path, tokens, 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            entry = {"step": state.global_step, "loss": logs["loss"], "grad_norm": logs["grad_norm"]}
            entry["tokens_per_second"] = self.tokens / (time.monotonic() - self.began)
            with self.path.open("a") as file:
                print(json.dumps(entry), file=file)


def main() -> None:
    settings = json.loads(Path(sys.argv[1]).read_text())
    rows = [json.loads(line) for line in Path(settings["datasets"][0]["path"]).read_text().splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["tokenizer_config"])
    common = {
        "per_device_train_batch_size": settings["micro_batch_size"],
        "gradient_accumulation_steps": settings["gradient_accumulation_steps"],
        "max_steps": settings["max_steps"],
        "learning_rate": settings["learning_rate"],
        "lr_scheduler_type": "constant",
        "gradient_checkpointing": False,
        "model_init_kwargs": {"dtype": "float32"},
        "bf16": False,
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    # Tokens are counted as shoal counts them, with each prompt once.
    batch = settings["micro_batch_size"] * settings["gradient_accumulation_steps"]
    if settings["rl"] == "grpo":
        keys = {key: settings["trl"][key] for key in ("num_generations", "max_completion_length")}
        config = trl.GRPOConfig(settings["output_dir"], shuffle_dataset=False, **keys, **common)
        trainer = partial(trl.GRPOTrainer, reward_funcs=mean_id)
        tokens = batch // config.num_generations * PROMPT_TOKENS + batch * config.max_completion_length
    else:
        keys = {"train_sampling_strategy": "sequential", "precompute_ref_log_probs": True}
        config = trl.DPOConfig(settings["output_dir"], **keys, **common)
        trainer, tokens = trl.DPOTrainer, batch * settings["sequence_len"]
    log = Log(Path(settings["output_dir"], "metrics.jsonl"), tokens)
    data = datasets.Dataset.from_list(rows)
    trainer(
        settings["base_model"], args=config, train_dataset=data, processing_class=tokenizer, callbacks=[log]
    ).train()


if __name__ == "__main__":
    main()
