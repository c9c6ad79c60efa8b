"""Runs shoal beside PyTorch's ways of doing the same steps, a process at a time, and compares speed and memory.

Start it with an interpreter that has requirements-bench.txt, on Linux. It fails if a side fails, or if a peer's losses
or gradient norms are not shoal's. results.json, results.md and a chart for each suite are rewritten after every
process. They keep the earlier results of whatever is not run again.

The suite decode is bench_decode.py, which compares decoding with llama.cpp and writes decode.md. It is run by default
if llama.cpp is on PATH.
"""

import argparse
import hashlib
import importlib.metadata
import importlib.util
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

import bench_decode
import bench_report
from bench_card import Card, model_flops, peer_bytes
from bench_cases import DOCUMENTS, SHAPES, SUITES, Case, Settings, write_rows
from bench_options import work_options
from bench_process import Failure, Measurement, measure
from bench_results import SHOAL, Outcome, Results, Round, Side

PEER = [sys.executable, str(Path(__file__).with_name("bench_peer.py"))]
TRL = [sys.executable, str(Path(__file__).with_name("bench_trl.py"))]
PACKAGES = ["torch", "transformers", "peft"]
LABELS = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "unpadded": "PyTorch, row by row",
    "fsdp2": "FSDP2",
    "deepspeed": "DeepSpeed ZeRO-3",
    "trl": "TRL",
}
LORA_LABELS = {"eager": "PEFT", "compile": "PEFT, compiled"}
COMPILING = {"compile", "deepspeed"}
DECODE = "decode"
CASES = {case.name: case for suite in SUITES.values() for case in suite}


def processor(field: str) -> str:
    """Returns a field of the first processor in /proc/cpuinfo, or nothing."""
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() == field), "")


def peer_versions() -> str:
    names = [name for name in sorted([*PACKAGES, "deepspeed", "trl"]) if importlib.util.find_spec(name)]
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def read_round(measured: Measurement, step_tokens: list[int]) -> Round:
    if len(measured.log) != len(step_tokens):
        raise Failure(f"logged {len(measured.log)} steps of {len(step_tokens)}")
    losses, norms = ([entry[key] for entry in measured.log] for key in ("loss", "grad_norm"))
    if not all(norms) or not all(value is not None and math.isfinite(value) for value in losses + norms):
        raise Failure(f"logged the losses {losses} and the gradient norms {norms}")
    seconds = [tokens / entry["tokens_per_second"] for tokens, entry in zip(step_tokens, measured.log, strict=True)]
    # The outside clock misses nothing between steps. A side's own only matters for steps shorter than its tick.
    for step in range(1, len(seconds)):
        seconds[step] = max(seconds[step], measured.seen_at[step] - measured.seen_at[step - 1])
    on_device = max(entry.get("device_peak_bytes", 0) for entry in measured.log)
    start = measured.seen_at[0] - seconds[0]
    return Round(start, seconds, losses, norms, on_device or measured.peak_bytes, on_device > 0)


def peer_device(case: Case) -> str:
    return "cuda" if case.device == "cuda" else "cpu"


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

    def card(self, case: Case, peers: list[str]) -> Card | None:
        """Measures the device of a case on XLA, and refuses it if the peers cannot fit."""
        if case.device == "cpu":
            return None
        path = self.scratch / "card.json"
        command = [*PEER, "card", str(path), "--device", peer_device(case)]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
        if done.returncode != 0:
            raise Failure(done.stderr.strip() or f"{shlex.join(command)} ended with status {done.returncode}")
        card = Card(**json.loads(path.read_text()))
        if peers and peer_bytes(case) > card.memory_bytes:
            raise Failure(
                f"the {card.name} has {card.memory_bytes >> 30} GiB, and PyTorch needs over {peer_bytes(case) >> 30} "
                f"for {case.name}; give --micro-batch-size 1, fewer --tokens, a smaller --shape, or --peers none"
            )
        return card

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
        return case.bf16 and (self.native_bf16 or case.device != "cpu")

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
        elif side == "trl":
            command, variables = [*TRL, self.config(settings)], self.peer_variables(threads)
        else:
            config = self.config(settings | {"bf16": self.peers_use_bf16(case)})
            flags += ("--device", peer_device(case))
            command, variables = [*PEER, "train", config, "--way", side, *flags], self.peer_variables(threads)
        if case.device != "cpu":
            # Both sides compile here, so each starts with no cache and its first step shows what that costs.
            empty = self.scratch / "compiled"
            shutil.rmtree(empty, ignore_errors=True)
            variables |= {"TORCHINDUCTOR_CACHE_DIR": str(empty), "XDG_CACHE_HOME": str(empty)}
        return measure(command, self.scratch / "out", self.output / f"{case.name}-{side}.log", launcher, variables)

    def warm_up(self, case: Case, side: str, settings: Settings) -> None:
        """Fills the side's caches, so that no round pays for them."""
        if side == SHOAL:
            done = subprocess.run([self.options.shoal, "preprocess", self.config(settings)], capture_output=True)
            if done.returncode != 0:
                raise Failure(done.stderr.decode())
        elif side in COMPILING and case.device == "cpu":
            warm = self.cache / "inductor" / f"warm-{digest((replace(case, steps=0), self.cores, self.versions))}"
            if not warm.exists():
                print(f"{case.name}: filling the cache of {LABELS[side]}", flush=True)
                self.launch(case, side, settings, "--warm-up")
                warm.parent.mkdir(exist_ok=True)
                warm.touch()

    def label(self, case: Case, side: str) -> str:
        """Names a side, with whatever was tuned for it."""
        tuned = [f"micro-batch {case.micro_batch_size}"] if self.options.micro_batch_size else []
        if side == SHOAL:
            flags = os.environ.get("XLA_FLAGS", "").split() if case.device != "cpu" else []
            return ", ".join([SHOAL, *tuned, *flags])
        label = (LORA_LABELS if case.lora else LABELS)[side]
        return ", ".join([f"{label} in fp32" if case.bf16 and not self.peers_use_bf16(case) else label, *tuned])

    def run(self, case: Case) -> list[str]:
        """Measures the sides of a case in turn, and returns what went wrong."""
        peers = [peer for peer in case.peers() if peer in self.options.peers]
        card = self.card(case, peers)
        rows = self.scratch / "rows.jsonl"
        steps = write_rows(rows, case)
        tokens = [sum(lengths) for lengths in steps]
        flops = sum(model_flops(case, lengths) for lengths in steps)
        outcome = Outcome(case, tokens, token_flops=flops / sum(tokens), card=card)
        if (earlier := self.results.outcomes.get(case.name)) and earlier.case == case:
            outcome.sides = earlier.sides
        settings = case.settings(self.model(case.shape), rows)
        names = [*peers, SHOAL]  # shoal is last since it can be run again alone, should the time run out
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

    def decode(self) -> list[str]:
        """Measures decoding, and returns the bars that shoal missed."""
        rounds = max(self.options.rounds, bench_decode.Decoding.rounds)
        table, problems = bench_decode.Decoding(self.options.shoal, rounds=rounds).run()
        (self.output / "decode.md").write_text(f"{table}\n{self.results.runs[self.started]}.\n", encoding="utf-8")
        return problems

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
    suites += f"\n  {DECODE}"
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"suites and cases:\n{suites}",
        parents=[work_options()],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("shoal", help="the binary")
    usual = ["default", DECODE] if bench_decode.has_peer() else ["default"]
    parser.add_argument("cases", nargs="*", default=usual, help="suites and cases, in the order to run them")
    parser.add_argument("--rounds", type=int, default=1, help="the processes of each side on each case")
    parser.add_argument("--prepare", action="store_true", help="only make the models and fill the caches")
    parser.add_argument("--mpirun", default="mpirun", help="MPICH's or Open MPI's launcher, with any flags")
    parser.add_argument("--cache", type=Path, default=Path(".cache/bench"), help="for models and compiled code")
    parser.add_argument("--output", type=Path, help="for the results; by default, results in the cache")
    parser.set_defaults(peers=",".join(LABELS))
    options = parser.parse_intermixed_args()

    options.peers = set(options.peers.split(",")) - {"none"}
    if unknown := options.peers - {*LABELS}:
        parser.error(f"unknown peer {min(unknown)!r}; choose from {', '.join(LABELS)}, or none")
    if unknown := {*options.cases} - {*SUITES, *CASES, DECODE}:
        parser.error(f"unknown suite or case {min(unknown)!r}; choose from\n{suites}")
    if options.rounds < 1 or (options.steps is not None and options.steps < 2):
        parser.error("it takes at least 1 round and 2 steps, as the first step is not timed")
    if options.tokens is not None and options.tokens < 2 * DOCUMENTS:
        parser.error(f"--tokens must be at least {2 * DOCUMENTS}")
    changes = {key: getattr(options, key) for key in ("shape", "tokens", "steps", "device")}
    changes["micro_rows"] = options.micro_batch_size
    cases = [
        replace(case, **{key: value for key, value in changes.items() if value is not None})
        for name in options.cases
        if name != DECODE
        for case in SUITES.get(name) or [CASES[name]]
    ]
    for case in cases:
        if options.micro_batch_size is not None and not case.packed:
            parser.error(f"--micro-batch-size is for packed cases, and {case.name} is not one")
        if case.micro_batch_size < 1 or case.rows % case.micro_batch_size:
            parser.error(f"--micro-batch-size must divide the {case.rows} rows of a step")
    if missing := [name for name in PACKAGES if not importlib.util.find_spec(name)]:
        parser.error(f"{sys.executable} lacks packages; run pip install {' '.join(missing)}, or use another Python")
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
        pages = ["results.md"] if cases else []
        if DECODE in options.cases and not options.prepare:
            problems += bench.decode()
            pages.append("decode.md")
    except Failure as failure:
        raise SystemExit(str(failure)) from None
    except KeyboardInterrupt:
        raise SystemExit(f"Stopped. What was measured is in {bench.output}") from None
    if not options.prepare:
        texts = [(bench.output / page).read_text(encoding="utf-8") for page in pages]
        print("", *texts, f"The results are in {bench.output}", sep="\n")
    if problems:
        raise SystemExit("\n".join(problem.splitlines()[0] for problem in problems))


if __name__ == "__main__":
    main()
