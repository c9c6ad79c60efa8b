"""Measures what QLoRA, freezing and the lean optimizers cost and save. It needs only Python's own library.

  quality  evaluation losses on a published model and an alpaca file, against those of full precision
  speed    tokens/s of QLoRA against LoRA, and of the top tenth of the layers against all, on SmolLM2-135M's shape
  memory   the peak resident memory of a QLoRA step with recomputation, on Llama-3-8B's shape

Run from the repository root: python reference/lean_bench.py bin/shoal PART [options]
It fails if a figure misses its target.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

TOKENS = 512
GIB = 1 << 30
LORA: Settings = {"adapter": "lora", "lora_r": 16, "lora_alpha": 32, "lora_target_linear": True}
QLORA = LORA | {"adapter": "qlora", "load_in_4bit": True}


def llama(vocabulary: int, width: int, inner: int, layers: int, heads: int, kv_heads: int, tied: bool) -> Settings:
    """Returns a config.json."""
    return {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": tied,
    }


SHAPES = {
    "tiny": llama(256, 64, 128, 10, 4, 2, True),
    "135m": llama(49152, 576, 1536, 30, 9, 3, True),
    "8b": llama(128256, 4096, 14336, 32, 32, 8, False),
}


class Bench:
    """Runs shoal in a scratch folder, and keeps the verdicts."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work, self.missed = options, work, False

    def command(self, verb: str, settings: Settings) -> list[str]:
        """Writes a config, and returns the command line for it."""
        config = self.work / "config.yml"
        config.write_text(json.dumps({"output_dir": str(self.work / "out"), "logging_steps": 1} | settings))
        return [self.options.shoal, verb, str(config)]

    def train(self, settings: Settings) -> tuple[list[Settings], int]:
        """Returns a run's log and its peak resident bytes."""
        shutil.rmtree(self.work / "out", ignore_errors=True)
        with (self.work / "output.txt").open("w+") as output:
            process = subprocess.Popen(self.command("train", settings), stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != 0:
                output.seek(0)
                raise SystemExit(f"{output.read()}shoal ended with status {process.returncode}")
        log = [json.loads(line) for line in (self.work / "out/metrics.jsonl").read_text().splitlines()]
        return log, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def random_model(self, shape: Settings, rows: int) -> Settings:
        """Returns the settings of random weights, with that many rows of random tokens in each step."""
        (self.work / "config.json").write_text(json.dumps(shape))
        rng = random.Random(1)
        with (self.work / "rows.jsonl").open("w") as file:
            for _ in range(rows):
                ids = [rng.randrange(shape["vocab_size"]) for _ in range(TOKENS)]
                print(json.dumps({"input_ids": ids, "labels": ids}), file=file)
        return {
            "base_model": str(self.work),
            "reinit_weights": True,
            "datasets": [{"path": str(self.work / "rows.jsonl")}],
            "sequence_len": TOKENS,
            "micro_batch_size": rows,
            "learning_rate": 1e-4,
        }

    def judge(self, met: bool, figures: str, target: str) -> None:
        """Prints a result."""
        print(f"{'ok   ' if met else 'SHORT'} {figures} (target: {target})", flush=True)
        self.missed |= not met

    def quality(self) -> None:
        """Compares each lean run with the same run in float32."""
        common = {
            "base_model": self.options.model,
            "datasets": [{"path": self.options.data, "type": "alpaca"}],
            "sequence_len": 256,
            "val_set_size": self.options.held_out,
            "micro_batch_size": 8,
            "max_steps": self.options.steps or 20,
            "warmup_steps": 2,
            "learning_rate": 5e-5,
            "bf16": False,
        }
        adapted = {"learning_rate": 5e-4}
        runs: dict[str, tuple[Settings, str]] = {
            "AdamW": ({}, ""),
            "8-bit AdamW": ({"optimizer": "adamw_bnb_8bit"}, "AdamW"),
            "pure bf16": ({"bf16": True, "master_weights": False}, "AdamW"),
            "LoRA": (LORA | adapted, ""),
            "QLoRA": (QLORA | adapted, "LoRA"),
        }
        last: dict[str, float] = {}
        for name, (changes, baseline) in runs.items():
            if self.options.adapters_only and "adapter" not in changes:
                continue
            log, _ = self.train(common | changes | {"eval_steps": common["max_steps"]})
            losses = [entry["eval_loss"] for entry in log if "eval_loss" in entry]
            last[name], figures = losses[-1], f"{name}: evaluation loss from {losses[0]:.4f} to {losses[-1]:.4f}"
            if baseline:
                excess = last[name] / last[baseline] - 1
                self.judge(abs(excess) <= 0.02, f"{figures}, {excess:+.2%} from {baseline}", "within 2%")
            else:
                print("     ", figures, flush=True)

    def speed(self) -> None:
        """Compares median speeds, without the first step. The runs of a pair follow each other."""
        shape = SHAPES[self.options.shape or "135m"]
        common = self.random_model(shape, 2) | {"max_steps": self.options.steps or 4, "bf16": self.options.bf16}
        layers = shape["num_hidden_layers"]
        top = [f"model.layers.{index}." for index in range(layers - layers // 10, layers)]
        pairs: dict[str, tuple[Settings, Settings, float]] = {
            "QLoRA against LoRA": (QLORA, LORA, 0.9),
            f"the top {len(top)} of {layers} layers against all": ({"unfrozen_parameters": top}, {}, 2.0),
        }
        for name, (lean, full, target) in pairs.items():
            ours, theirs = (
                statistics.median(entry["tokens_per_second"] for entry in self.train(common | changes)[0][1:])
                for changes in (lean, full)
            )
            figures = f"{name}: {ours:.0f} and {theirs:.0f} tokens/s, {ours / theirs:.2f}x"
            self.judge(ours / theirs >= target, figures, f"{target}x or more")

    def memory(self) -> None:
        """Prints the plan, and measures the whole process from loading to saving."""
        settings = self.random_model(SHAPES[self.options.shape or "8b"], 1) | QLORA
        settings |= {"gradient_checkpointing": True, "bf16": True, "max_steps": self.options.steps or 1}
        subprocess.run(self.command("plan", settings), check=True)
        if not self.options.plan_only:
            log, peak = self.train(settings)
            figures = f"{peak / GIB:.2f} GiB at the peak, at {log[-1]['tokens_per_second']:.1f} tokens/s"
            self.judge(peak <= 8 * GIB, figures, "8 GiB or less")


def main() -> None:
    """Runs one part."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shoal", help="the binary")
    parser.add_argument("part", choices=["quality", "speed", "memory"])
    parser.add_argument("--steps", type=int, help="of each run: by default 20, 4 and 1 for the three parts")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for quality")
    parser.add_argument("--data", default="internal/config/starter/files/finetune/captain.jsonl", help="for quality")
    parser.add_argument("--held-out", type=int, default=24, help="the rows that quality evaluates on")
    parser.add_argument("--adapters-only", action="store_true", help="have quality run just LoRA and QLoRA")
    parser.add_argument("--shape", choices=SHAPES, help="another shape for speed or memory")
    parser.add_argument("--bf16", action="store_true", help="measure speed with bf16 activations")
    parser.add_argument("--plan-only", action="store_true", help="forecast memory without running")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options, Path(work))
        {"quality": bench.quality, "speed": bench.speed, "memory": bench.memory}[options.part]()
    raise SystemExit(bench.missed)


if __name__ == "__main__":
    main()
