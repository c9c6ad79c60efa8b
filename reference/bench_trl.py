"""TRL's side of bench.py's preference case: its own DPOTrainer, with the reference scored before the first step.

The one argument is a shoal config, written as JSON. It logs the steps to metrics.jsonl as shoal does.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import datasets
import transformers
import trl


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
    config = trl.DPOConfig(
        settings["output_dir"],
        per_device_train_batch_size=settings["micro_batch_size"],
        max_steps=settings["max_steps"],
        learning_rate=settings["learning_rate"],
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        precompute_ref_log_probs=True,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        bf16=False,
        use_cpu=True,
        logging_steps=1,
        save_strategy="no",
    )
    # A pair's tokens are counted as shoal counts them, with the prompt once.
    log = Log(Path(settings["output_dir"], "metrics.jsonl"), settings["micro_batch_size"] * settings["sequence_len"])
    data = datasets.Dataset.from_list(rows)
    trl.DPOTrainer(
        settings["base_model"], args=config, train_dataset=data, processing_class=tokenizer, callbacks=[log]
    ).train()


if __name__ == "__main__":
    main()
