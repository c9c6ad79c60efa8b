"""Runs one training process and measures it from outside. It must stay small: a child's peak starts at its parent's."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import memory

POLL_SECONDS = 0.01
MEMORY_FLOOR = 400 << 20
MEMINFO = Path("/proc/meminfo")


class Failure(Exception):
    """A run that gave no figures."""


@dataclass
class Measurement:
    log: list[dict[str, Any]]  # the lines of metrics.jsonl
    seen_at: list[float]  # the seconds from the launch until each line appeared
    peak_bytes: int  # resident, of the largest rank


def memory_is_low() -> bool:
    lines = MEMINFO.read_text().splitlines() if MEMINFO.exists() else []
    return any(int(line.split()[1]) << 10 < MEMORY_FLOOR for line in lines if line.startswith("MemAvailable:"))


def watch(process: subprocess.Popen[bytes], metrics: Path) -> tuple[list[float], int]:
    """Waits for the process. Returns the times at which lines reached the file, and the process's peak bytes."""
    seen_at: list[float] = []
    while True:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        lines = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
        seen_at += [time.monotonic()] * (lines - len(seen_at))
        if ended:
            process.returncode = os.waitstatus_to_exitcode(status)
            return seen_at, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        # Left alone, the machine would thrash, and the kernel might end some other program.
        if memory_is_low():
            raise Failure("out of memory")
        time.sleep(POLL_SECONDS)


def measure(
    command: list[str], output: Path, printed: Path, launcher: list[str] | None, variables: dict[str, str]
) -> Measurement:
    """Runs a command that writes metrics.jsonl into the folder `output`, which is removed before and after.

    What the command prints is kept in the file `printed`. The launcher is mpirun with its flags.
    """
    metrics, peaks = output / "metrics.jsonl", output.with_suffix(".peaks")
    for folder in (output, peaks):
        shutil.rmtree(folder, ignore_errors=True)
    peaks.mkdir(parents=True)
    if launcher:
        command = [*launcher, sys.executable, memory.__file__, memory.AS_RANK, str(peaks), *command]
    environment = os.environ | variables
    launched = time.monotonic()
    with printed.open("w") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, process_group=0
        )
    try:
        seen_at, peak = watch(process, metrics)
        if process.returncode != 0:
            lines = printed.read_text(errors="replace").strip().splitlines() or ["it printed nothing"]
            headline = f"ended with status {process.returncode}: {textwrap.shorten(lines[-1], 240)}"
            raise Failure("\n".join([headline, *lines[-12:], f"The rest is in {printed}"]))
        if launcher:
            peak = max(int(path.read_text()) for path in peaks.iterdir())
        log = [json.loads(line) for line in metrics.read_text().splitlines()]
        return Measurement(log, [at - launched for at in seen_at], peak)
    finally:
        if process.returncode is None:
            # mpirun needs the chance to end its ranks, whereas shoal alone would take it to write a checkpoint.
            os.killpg(process.pid, signal.SIGTERM if launcher else signal.SIGKILL)
            process.wait()
        for folder in (output, peaks):
            shutil.rmtree(folder, ignore_errors=True)
