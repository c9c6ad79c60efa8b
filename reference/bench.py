"""Runs shoal beside PyTorch's ways of doing the same steps, a process at a time, and compares speed and memory.

Start it with an interpreter that has requirements-bench.txt, on Linux. It fails if a side fails, or if a peer's losses
or gradient norms are not shoal's. results.json, results.md and a chart for each suite are rewritten after every
process. They keep the earlier results of whatever is not run again.
"""

import argparse
import hashlib
import importlib.metadata
import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import bench_report
from bench_cases import SHAPES, SUITES, Case, Settings, write_rows
from bench_process import Failure, Measurement, measure
from bench_results import SHOAL, Outcome, Results, Round, Side

PEER = [sys.executable, str(Path(__file__).with_name("bench_peer.py"))]
LABELS = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "unpadded": "PyTorch, row by row",
    "fsdp2": "FSDP2",
    "deepspeed": "DeepSpeed ZeRO-3",
}
LORA_LABELS = {"eager": "PEFT", "compile": "PEFT, compiled"}
COMPILING = {"compile", "deepspeed"}
CASES = {case.name: case for suite in SUITES.values() for case in suite}


def processor(field: str) -> str:
    """Returns a field of the first processor in /proc/cpuinfo, or nothing."""
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() == field), "")


def peer_versions() -> str:
    names = {"torch", "transformers", "peft", "deepspeed"}
    found = {f"{each.name} {each.version}" for each in importlib.metadata.distributions() if each.name in names}
    return ", ".join(sorted(found))


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def read_round(measured: Measurement, step_tokens: list[int]) -> Round:
    if len(measured.log) != len(step_tokens):
        raise Failure(f"logged {len(measured.log)} steps of {len(step_tokens)}")
    losses, norms = ([entry[key] for entry in measured.log] for key in ("loss", "grad_norm"))
    if not all(value and math.isfinite(value) for value in losses + norms):
        raise Failure(f"logged the losses {losses} and the gradient norms {norms}")
    seconds = [tokens / entry["tokens_per_second"] for tokens, entry in zip(step_tokens, measured.log, strict=True)]
    # The outside clock misses nothing between steps. A side's own only matters for steps shorter than its tick.
    for step in range(1, len(seconds)):
        seconds[step] = max(seconds[step], measured.seen_at[step] - measured.seen_at[step - 1])
    return Round(measured.seen_at[0] - seconds[0], seconds, losses, norms, measured.peak_bytes)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.cache: Path = options.cache.resolve()
        self.output: Path = options.output or self.cache / "results"
        self.scratch = self.cache / "scratch"
        for folder in (self.output, self.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self.cores, self.versions = len(os.sched_getaffinity(0)), peer_versions()
        # Without instructions for bfloat16, PyTorch is many times faster in float32.
        self.native_bf16 = bool({"avx512_bf16", "bf16"} & {*(processor("flags") or processor("Features")).split()})
        self.started = datetime.now(UTC).isoformat(timespec="seconds")
        self.results = Results.load(self.output / "results.json")
        version = " ".join(subprocess.check_output([options.shoal, "version"], text=True).split())
        machine = f"{processor('model name') or os.uname().machine}, {self.cores} cores"
        self.results.runs[self.started] = f"{machine}; {version}; {self.versions}"

    def model(self, shape: str) -> Path:
        """Returns the folder of random weights, which are made on first use."""
        folder = self.cache / "models" / f"{shape}-{digest(SHAPES[shape])}" / "model"
        made = folder.with_name("made")
        if not made.exists():
            print(f"Making random weights of the shape {shape}", flush=True)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "config.json").write_text(json.dumps(SHAPES[shape]))
            if subprocess.call([*PEER, "make", str(folder)], env=os.environ | self.peer_variables(self.cores)):
                raise SystemExit(f"no weights were made; does {sys.executable} have requirements-bench.txt?")
            made.touch()
        return folder

    def peer_variables(self, threads: int) -> dict[str, str]:
        return {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "TORCHINDUCTOR_CACHE_DIR": str(self.cache / "inductor"),
            "TORCH_EXTENSIONS_DIR": str(self.cache / "extensions"),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # DeepSpeed runs ninja
        }

    def peers_use_bf16(self, case: Case) -> bool:
        return case.bf16 and (self.native_bf16 or case.device == "cuda")

    def config(self, settings: Settings) -> str:
        path = self.scratch / "config.json"
        places = {"output_dir": str(self.scratch / "out"), "dataset_prepared_path": str(self.cache / "data")}
        path.write_text(json.dumps(settings | places))
        return str(path)

    def launch(self, case: Case, side: str, settings: Settings, *flags: str) -> Measurement:
        threads = max(1, (case.threads or self.cores) // case.ranks)
        launcher = None
        if case.ranks > 1:
            launcher = [*shlex.split(self.options.mpirun), "--bind-to", "none", "-n", str(case.ranks)]
        if side == SHOAL:
            command, variables = [self.options.shoal, "train", self.config(settings), "--threads", str(threads)], {}
        else:
            config = self.config(settings | {"bf16": self.peers_use_bf16(case)})
            flags += ("--device", "cuda" if case.device == "cuda" else "cpu")
            command, variables = [*PEER, "train", config, "--way", side, *flags], self.peer_variables(threads)
        return measure(command, self.scratch / "out", launcher, variables)

    def warm_up(self, case: Case, side: str, settings: Settings) -> None:
        """Fills the side's caches, so that no round pays for them."""
        if side == SHOAL:
            done = subprocess.run([self.options.shoal, "preprocess", self.config(settings)], capture_output=True)
            if done.returncode != 0:
                raise Failure(done.stderr.decode())
        elif side in COMPILING:
            warm = self.cache / "inductor" / f"warm-{digest((replace(case, steps=0), self.cores, self.versions))}"
            if not warm.exists():
                print(f"{case.name}: filling the cache of {LABELS[side]}", flush=True)
                self.launch(case, side, settings, "--warm-up")
                warm.parent.mkdir(exist_ok=True)
                warm.touch()

    def label(self, case: Case, side: str) -> str:
        if side == SHOAL:
            return SHOAL
        label = (LORA_LABELS if case.lora else LABELS)[side]
        return f"{label} in fp32" if case.bf16 and not self.peers_use_bf16(case) else label

    def run(self, case: Case) -> list[str]:
        """Measures the sides of a case in turn, and returns what went wrong."""
        rows = self.scratch / "rows.jsonl"
        lengths = write_rows(rows, SHAPES[case.shape]["vocab_size"], case.rows * case.steps, case.tokens, case.uneven)
        outcome = Outcome(case, [sum(lengths[at : at + case.rows]) for at in range(0, len(lengths), case.rows)])
        if (earlier := self.results.outcomes.get(case.name)) and earlier.case == case:
            outcome = earlier
        settings = case.settings(self.model(case.shape), rows)
        names = [SHOAL, *(peer for peer in case.peers() if peer in self.options.peers)]
        if self.options.prepare:
            for name in names:
                self.warm_up(case, name, settings)
            return []
        sides = {name: Side(self.label(case, name), self.started) for name in names}
        for number in range(self.options.rounds):
            # Going back and forth keeps a drift in the machine's speed from favouring one side.
            for name in names[::-1] if number % 2 else names:
                side = sides[name]
                if not side.failure:
                    self.add_round(outcome, name, side, settings)
        return outcome.problems()

    def add_round(self, outcome: Outcome, name: str, side: Side, settings: Settings) -> None:
        case = outcome.case
        try:
            self.warm_up(case, name, settings)
            side.rounds.append(read_round(self.launch(case, name, settings), outcome.step_tokens))
            figures = f"{outcome.rate(side):,.0f} tokens/s, {side.peak_bytes >> 20:,} MiB"
        except Failure as failure:
            side.failure = figures = str(failure)
        print(f"{case.name}, {side.label}: {figures}", flush=True)
        outcome.sides[name] = side
        self.results.outcomes[case.name] = outcome
        self.results.save(self.output / "results.json")
        bench_report.write(self.results, self.output)


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    suites = "\n".join(f"  {suite:8} {' '.join(case.name for case in cases)}" for suite, cases in SUITES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"suites and cases:\n{suites}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shoal", help="the binary")
    parser.add_argument("cases", nargs="*", default=["default"], help="suites and cases, in the order to run them")
    parser.add_argument("--peers", default=",".join(LABELS), help="some of %(default)s; or none")
    parser.add_argument("--rounds", type=int, default=1, help="the processes of each side on each case")
    parser.add_argument("--steps", type=int, help="of each process, in place of the case's 2 or 3")
    parser.add_argument("--shape", choices=SHAPES, help="in place of the case's; tiny makes a smoke test")
    parser.add_argument("--device", help="shoal's, in place of the case's")
    parser.add_argument("--prepare", action="store_true", help="only make the models and fill the caches")
    parser.add_argument("--mpirun", default="mpirun", help="MPICH's or Open MPI's launcher, with any flags")
    parser.add_argument("--cache", type=Path, default=Path(".cache/bench"), help="for models and compiled code")
    parser.add_argument("--output", type=Path, help="for the results; by default, results in the cache")
    options = parser.parse_intermixed_args()

    options.peers = set(options.peers.split(",")) - {"none"}
    if unknown := options.peers - {*LABELS}:
        parser.error(f"unknown peer {min(unknown)!r}; choose from {', '.join(LABELS)}, or none")
    if unknown := {*options.cases} - {*SUITES, *CASES}:
        parser.error(f"unknown suite or case {min(unknown)!r}; choose from\n{suites}")
    if options.rounds < 1 or (options.steps is not None and options.steps < 2):
        parser.error("it takes at least 1 round and 2 steps, as the first step is not timed")
    cases = [
        replace(case, **{key: value for key in ("shape", "steps", "device") if (value := getattr(options, key))})
        for name in options.cases
        for case in SUITES.get(name) or [CASES[name]]
    ]
    if sys.platform != "linux":
        parser.error("the benchmark needs Linux")
    if not shutil.which(options.shoal):
        parser.error(f"{options.shoal} is not a program; run make build")
    if any(case.ranks > 1 for case in cases) and not shutil.which(shlex.split(options.mpirun)[0]):
        parser.error(f"zero3 needs {options.mpirun}: install MPICH or Open MPI, give --mpirun, or name other cases")
    return options, cases


def main() -> None:
    options, cases = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running side is ended too
    bench = Bench(options)
    try:
        problems = [problem for case in cases for problem in bench.run(case)]
    except Failure as failure:
        raise SystemExit(str(failure)) from None
    except KeyboardInterrupt:
        raise SystemExit(f"Stopped. What was measured is in {bench.output}") from None
    if not options.prepare:
        print(f"\n{(bench.output / 'results.md').read_text(encoding='utf-8')}\nThe results are in {bench.output}")
    if problems:
        raise SystemExit("\n".join(problem.splitlines()[0] for problem in problems))


if __name__ == "__main__":
    main()
