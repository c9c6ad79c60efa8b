"""Times decoding in `shoal serve` and in llama.cpp, in turn, on the same cores and with the same type of weights.

Run from the repository root: python reference/bench_decode.py bin/shoal [options]
It needs llama.cpp's programs on PATH. It fails if shoal is the slower, or if a batch gains too little.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench_process import Failure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = ["llama-batched-bench", "llama-completion", "llama-quantize"]
BATCH, LEAST_GAIN = 32, 6
# Which of these is the fastest depends on the CPU and on the batch.
PEER_SETTINGS = [["--flash-attn", "on"], ["--flash-attn", "off"]]


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"{command[0]} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def has_peer() -> bool:
    return all(shutil.which(tool) for tool in TOOLS)


def describe_peer(gguf: Path) -> str:
    """Says which instructions llama.cpp was built with, since some builds leave out most of the CPU's."""
    text = output_of("llama-completion", "--model", gguf, "--ctx-size", "256", "-n", "1", "-p", "a", "-no-cnv")
    features = re.findall(r"(\w+) = 1\b", "".join(re.findall(r"system_info:.*CPU :(.*)", text)))
    note = f"llama.cpp was built with {', '.join(features) or 'unknown features'}."
    if features and not {"AVX2", "NEON"} & {*features}:
        note += " **It has neither AVX2 nor NEON, so a build for this CPU would be several times faster.**"
    return note


@dataclass(frozen=True)
class Decoding:
    """The work that both sides do."""

    shoal: str
    model: str = MODEL
    rounds: int = 3
    prompt_tokens: int = 32
    tokens: int = 64  # that are timed, in each sequence
    threads: int = len(os.sched_getaffinity(0))

    def export(self, folder: Path) -> dict[str, Path]:
        """Returns a GGUF of the model for each type of weights."""
        config, files = folder / "config.json", {kind: folder / f"{kind}.gguf" for kind in ("bf16", "f32")}
        unread = [{"path": "unread.jsonl", "type": "completion"}]
        config.write_text(json.dumps({"base_model": self.model, "datasets": unread, "learning_rate": 0}))
        output_of(self.shoal, "export", config, "--base", "--quant", "bf16", "--out", files["bf16"])
        output_of("llama-quantize", files["bf16"], files["f32"], "F32")
        return files

    def peer_rate(self, gguf: Path, sequences: int, settings: list[str]) -> float:
        """Returns llama.cpp's tokens a second. It draws none of them, which spares it some of shoal's work."""
        sizes = {"-npp": self.prompt_tokens, "-ntg": self.tokens, "-npl": sequences, "--threads": self.threads}
        sizes["--ctx-size"] = sequences * max(256, self.prompt_tokens + self.tokens)
        flags = [str(part) for pair in sizes.items() for part in pair]
        text = output_of("llama-batched-bench", "--model", gguf, "--output-format", "jsonl", *flags, *settings)
        if not (rate := re.search(r'"speed_tg": ([\d.]+)', text)):
            raise Failure(f"llama-batched-bench gave no speed:\n{text}")
        return float(rate[1])

    @contextmanager
    def server(self, kind: str) -> Iterator[str]:
        """Runs `shoal serve`, and gives its address."""
        flags = ["--port", "0", "--sequences", str(BATCH), "--threads", str(self.threads)]
        command = [self.shoal, "serve", self.model, *flags, "--bf16", str(kind == "bf16").lower()]
        keyless = {name: value for name, value in os.environ.items() if name != "SHOAL_API_KEY"}
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=keyless)
        with child:
            try:
                said = ""
                while not (address := re.search(r"at (http://\S+/v1)", said)):
                    if not child.stdout or not (line := child.stdout.readline()):
                        raise Failure(f"shoal serve did not start:\n{said}")
                    said += line
                yield address[1]
            finally:
                child.kill()

    def seconds(self, address: str, sequences: int, tokens: int) -> float:
        """Times one request. Its prompts are random, so no cache has any part of them."""
        prompts = [random.choices(range(100, 30000), k=self.prompt_tokens) for _ in range(sequences)]
        body = {"prompt": prompts, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{address}/completions", json.dumps(body).encode(), headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        began = time.perf_counter()
        with direct.open(request) as reply:
            written = json.load(reply)["usage"]["completion_tokens"]
        if written != sequences * tokens:
            raise Failure(f"shoal wrote {written} tokens of {sequences * tokens}")
        return time.perf_counter() - began

    def rates(self, address: str, gguf: Path, sequences: int) -> tuple[float, float]:
        """Returns the best tokens a second of shoal and of llama.cpp, without the time for the prompts."""
        whole, prompts, theirs = [], [], []
        for _ in range(self.rounds):
            whole.append(self.seconds(address, sequences, 1 + self.tokens))
            prompts.append(self.seconds(address, sequences, 1))
            theirs += [self.peer_rate(gguf, sequences, settings) for settings in PEER_SETTINGS]
        return sequences * self.tokens / (min(whole) - min(prompts)), max(theirs)

    def run(self) -> tuple[str, list[str]]:
        """Returns the results in Markdown, and the bars that shoal missed."""
        if not has_peer():
            raise Failure(f"decoding is compared with llama.cpp; put {', '.join(TOOLS)} on PATH")
        rates = {}
        with tempfile.TemporaryDirectory() as folder:
            for kind, gguf in self.export(Path(folder)).items():
                with self.server(kind) as address:
                    for sequences in (1, BATCH):
                        ours, theirs = rates[kind, sequences] = self.rates(address, gguf, sequences)
                        print(f"decode {sequences}, {kind}: {ours:,.0f} tokens/s, llama.cpp {theirs:,.0f}", flush=True)
            table, problems = judge(rates)
            work = f"{self.model}, {self.tokens} tokens after prompts of {self.prompt_tokens}, {self.threads} threads."
            return "\n\n".join(["## decode", work, table, describe_peer(gguf)]) + "\n", problems


def judge(rates: dict[tuple[str, int], tuple[float, float]]) -> tuple[str, list[str]]:
    lines = [
        "| Weights | Sequences | shoal, tokens/s | llama.cpp, tokens/s | shoal's speed | shoal's gain from the batch |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    problems = []
    for (kind, sequences), (ours, theirs) in rates.items():
        gain = ours / rates[kind, 1][0]
        lines.append(f"| {kind} | {sequences} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x | {gain:.1f}x |")
        if ours < theirs:
            problems.append(f"Decoding a batch of {sequences} in {kind}, shoal is slower than llama.cpp")
        if sequences == BATCH and gain < LEAST_GAIN:
            problems.append(f"Decoding in {kind}, {BATCH} sequences gain less than {LEAST_GAIN}x on one")
    return "\n".join(lines), problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shoal", help="the binary")
    parser.add_argument("--model", default=Decoding.model, help="a Hub id or a folder")
    parser.add_argument("--rounds", type=int, default=Decoding.rounds, help="of each side, whose best counts")
    parser.add_argument("--prompt-tokens", type=int, default=Decoding.prompt_tokens, help="in each sequence")
    parser.add_argument("--tokens", type=int, default=Decoding.tokens, help="to write, in each sequence")
    parser.add_argument("--threads", type=int, default=Decoding.threads, help="of each side")
    try:
        table, problems = Decoding(**vars(parser.parse_args())).run()
    except Failure as failure:
        sys.exit(str(failure))
    print(f"\n{table}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
