#!/usr/bin/env python3
"""Checks shoal on this machine's GPU, and times it beside PyTorch. It needs Linux and no network.

Start it with a Python, 3.11 or later, that has torch, transformers, peft and XLA's plugin. It runs the stages in turn,
goes on after a failure, and prints a summary last. Figures stay in the output folder until they are measured again, so
shoal can be tuned against the peers of an earlier run.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench_options import work_options

KIT = Path(__file__).resolve().parent
SHOAL = KIT / "shoal"
STAGES = ["devices", "full", "lora"]
EPILOG = """stages:
  devices   shoal devices --check
  full      a full fine-tune of Llama-3.2-1B's shape, in bf16 on packed rows, beside PyTorch eager and torch.compile
  lora      the same with LoRA

examples:
  python3 gpu_kit.py
  XLA_FLAGS=--xla_gpu_enable_triton_gemm=false python3 gpu_kit.py full --peers none --micro-batch-size 4
  python3 gpu_kit.py --device xla:cpu --shape tiny --tokens 128 --steps 6    # without a GPU
"""


@dataclass
class Verdict:
    stage: str
    seconds: float
    failure: str  # empty if the stage passed


def stage_command(stage: str, options: argparse.Namespace) -> list[str]:
    if stage == "devices":
        return [str(SHOAL), "devices", "--check", "--device", options.device]
    names = [*vars(work_options().parse_args([])), "cache", "output"]
    flags = [f"--{name.replace('_', '-')}={value}" for name in names if (value := getattr(options, name)) is not None]
    return [sys.executable, "-u", str(KIT / "bench.py"), str(SHOAL), f"gpu-{stage}", *flags]


def environment() -> dict[str, str]:
    """Leads shoal to the plugin of this Python, before that of any other."""
    sites = [folder for folder in sys.path if folder.endswith("-packages")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *sites]))}


def kill_session(leader: subprocess.Popen[bytes]) -> None:
    """Ends all that a stage started. Its process group would not do, since bench.py gives each side another."""
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader.pid:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
    leader.wait()


def run(command: list[str], log: Path, limit: int) -> str:
    """Adds what a command prints to the log, and returns why it failed, or nothing."""
    with log.open("a") as file:
        print(f"$ {shlex.join(command)}", file=file, flush=True)
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment(), start_new_session=True
        )
    try:
        status = process.wait(limit)
    except subprocess.TimeoutExpired:
        return f"killed at the limit of {limit} s; raise --limit, or run shoal alone with --peers none"
    finally:
        kill_session(process)
    if status < 0:
        return f"ended by a signal: {signal.strsignal(-status)}"
    return log.read_text(errors="replace").strip().splitlines()[-1] if status else ""


def summary(verdicts: list[Verdict], output: Path) -> str:
    results = output / "results.md"
    lines = [results.read_text(encoding="utf-8")] if results.exists() else []
    lines += [f"{v.stage:8}{'FAILED' if v.failure else 'passed':7}{v.seconds:4.0f} s" for v in verdicts]
    for failure in dict.fromkeys(v.failure for v in verdicts if v.failure):
        lines.append(f"{', '.join(v.stage for v in verdicts if v.failure == failure)}: {failure}")
    return "\n".join([*lines, f"The logs are in {output}"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=EPILOG,
        parents=[work_options()],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", default=STAGES, help="in the order to run them; by default, all")
    parser.add_argument("--output", type=Path, default=Path("gpu-results"), help="for the logs (%(default)s)")
    parser.add_argument("--cache", type=Path, help="for weights and scratch files; by default, .cache/bench")
    parser.add_argument("--limit", type=int, default=570, help="the seconds that a stage may take (%(default)s)")
    parser.set_defaults(device="cuda")
    options = parser.parse_intermixed_args()
    if unknown := {*options.stages} - {*STAGES}:
        parser.error(f"unknown stage {min(unknown)!r}; choose from {', '.join(STAGES)}")
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the machine's own Python
        parser.error(f"{sys.executable} is older than Python 3.11; start this with a newer one")
    if not SHOAL.exists():
        parser.error(f"{SHOAL} is missing; run the copy of this script that `make gpu-kit` puts beside it")
    if not os.access(SHOAL, os.X_OK):
        parser.error(f"{SHOAL} may not be run; chmod +x it")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{error}; give another --output")
    return options


def main() -> None:
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the running stage is ended too
    verdicts = []
    for stage in options.stages:
        log, began = options.output / f"{stage}.log", time.monotonic()
        print(f"Running {stage}, into {log}", flush=True)
        try:
            failure = run(stage_command(stage, options), log, options.limit)
        except KeyboardInterrupt:
            verdicts.append(Verdict(stage, time.monotonic() - began, "stopped"))
            break
        verdicts.append(Verdict(stage, time.monotonic() - began, failure))
    words = summary(verdicts, options.output)
    (options.output / "summary.txt").write_text(words + "\n", encoding="utf-8")
    print(f"\n{words}")
    sys.exit(any(verdict.failure for verdict in verdicts))


if __name__ == "__main__":
    main()
