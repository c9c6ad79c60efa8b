"""Times greedy decoding in shoal and in transformers, in turn, and compares their text.

Run from the repository root: python reference/decode_bench.py bin/shoal MODEL [options]
It fails if shoal decodes more slowly, or if the texts differ in float32. In bfloat16 the two round at different
places, so their texts may part.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StoppingCriteria

SENTENCE = "The harbour lay quiet at dawn, and the captain opened the log to write down all that had happened. "
SPEED = re.compile(r"(\d+) prompt tokens? in ([\d.]+) s, then (\d+) tokens at ([\d.]+) tokens/s")


@dataclass
class Run:
    text: str
    prompt_tokens: int
    first_token_seconds: float
    tokens: int
    rate: float  # of the tokens after the first


class Clock(StoppingCriteria):  # type: ignore[misc]
    """Notes when each token is chosen."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def __call__(self, *_: Any, **__: Any) -> Any:
        self.times.append(time.perf_counter())
        return torch.tensor([False])


def run_shoal(options: argparse.Namespace, prompt: str, bf16: bool) -> Run:
    """Continues the prompt as plain text. The data set only says so, and is never read."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        rows = [{"path": "unread.jsonl", "type": "completion"}]
        config.write_text(json.dumps({"base_model": options.model, "datasets": rows, "bf16": bf16, "learning_rate": 0}))
        flags = ["--base", "--verbose", "--max-tokens", str(options.tokens), "--threads", str(torch.get_num_threads())]
        done = subprocess.run(
            [options.shoal, "inference", config, *flags], input=prompt, capture_output=True, text=True
        )
    if done.returncode != 0 or not (speed := SPEED.search(done.stderr)):
        sys.exit(f"shoal gave no speed:\n{done.stderr}")
    return Run(done.stdout.rstrip("\n"), int(speed[1]), float(speed[2]), int(speed[3]), float(speed[4]))


def run_peer(model: Any, tokenizer: Any, prompt: str, tokens: int) -> Run:
    clock, began = Clock(), time.perf_counter()
    inputs = tokenizer(prompt, return_tensors="pt")
    with torch.inference_mode():
        ids = model.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, repetition_penalty=1.0, stopping_criteria=[clock]
        )[0]
    length, times = inputs.input_ids.shape[1], clock.times
    whole, start = (tokenizer.decode(part, skip_special_tokens=True) for part in (ids, ids[:length]))
    rate = (len(times) - 1) / (times[-1] - times[0])
    return Run(whole.removeprefix(start).rstrip("\n"), length, times[0] - began, len(times), rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shoal", help="the binary")
    parser.add_argument("model", help="a Hub id or a folder")
    parser.add_argument("--tokens", type=int, default=64, help="to generate")
    parser.add_argument("--sentences", type=int, nargs="+", default=[1, 40], help="in each prompt, of about 22 tokens")
    parser.add_argument("--rounds", type=int, default=3, help="of each side, whose best figures count")
    options = parser.parse_args()

    tokenizer, problems = AutoTokenizer.from_pretrained(options.model), []
    print("| Type | Prompt tokens | shoal, tokens/s | transformers | Ratio | First token (s) | transformers | Text |")
    print("|---|---:|---:|---:|---:|---:|---:|---|")
    for name in ("float32", "bfloat16"):
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, name)).eval()
        for sentences in options.sentences:
            prompt = SENTENCE * sentences + "He wrote:"
            pairs = [
                (run_shoal(options, prompt, name == "bfloat16"), run_peer(model, tokenizer, prompt, options.tokens))
                for _ in range(options.rounds)
            ]
            rates = [max(run.rate for run in side) for side in zip(*pairs, strict=True)]
            waits = [min(run.first_token_seconds for run in side) for side in zip(*pairs, strict=True)]
            ours, theirs = pairs[0]
            same = (ours.text, ours.prompt_tokens, ours.tokens) == (theirs.text, theirs.prompt_tokens, theirs.tokens)
            print(
                f"| {name} | {ours.prompt_tokens} | {rates[0]:.0f} | {rates[1]:.0f} | {rates[0] / rates[1]:.1f}x "
                f"| {waits[0]:.2f} | {waits[1]:.2f} | {'same' if same else 'parts'} |",
                flush=True,
            )
            if rates[0] < rates[1]:
                problems.append(f"shoal is slower in {name} after {ours.prompt_tokens} tokens")
            if name == "float32" and not same:
                problems.append(f"the answers differ:\n{ours}\n{theirs}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
