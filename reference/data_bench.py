"""Compare shoal's way from text to cached tokens with the tokenizers library, and check that its memory stays flat.

Usage: python reference/data_bench.py TOKENIZER_FOLDER TEXT_FILE [--sizes 100 1000]

The corpora are JSONL documents made of TEXT_FILE's lines, drawn at random. shoal's time covers hashing, reading and
parsing the file, tokenising, and writing and checking the cache. The library's covers only encode_batch_fast on texts
that are already in memory. Both use every core, and neither counts loading the tokenizer.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

BATCH = 1000
LINES_PER_DOCUMENT = (10, 150)
FLAT = 1.25  # the most that peak memory may grow from the smallest corpus to the largest


def write_corpus(path: Path, lines: list[str], megabytes: int) -> None:
    """Write documents until the file has that size."""
    rng = random.Random(0)
    with path.open("wb") as out:
        while out.tell() < megabytes * 1e6:
            text = "".join(rng.choices(lines, k=rng.randint(*LINES_PER_DOCUMENT)))
            out.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")


def run_library(folder: Path, corpus: Path) -> tuple[float, int]:
    """Return the library's MB/s, and its tokens with an EOS for each document."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    seconds, tokens = 0.0, 0
    with corpus.open("rb") as rows:
        while texts := [json.loads(row)["text"] for row in itertools.islice(rows, BATCH)]:
            start = time.perf_counter()
            encodings = tokenizer.encode_batch_fast(texts)
            seconds += time.perf_counter() - start
            tokens += sum(len(encoding) + 1 for encoding in encodings)
    return corpus.stat().st_size / 1e6 / seconds, tokens


def run_shoal(binary: Path, folder: Path, corpus: Path) -> dict[str, float]:
    """Return BenchmarkPipeline's figures by their units, from a process of its own."""
    flags = ["-test.run=^$", "-test.bench=Pipeline", "-test.benchtime=1x", f"-corpus={corpus}", f"-tokenizer={folder}"]
    output = subprocess.run([binary, *flags], check=True, stdout=subprocess.PIPE, text=True).stdout
    fields = next(line for line in output.splitlines() if "ns/op" in line).split()[2:]
    return {unit: float(value) for value, unit in zip(fields[::2], fields[1::2], strict=True)}


def main() -> None:
    """Print a table, and fail if shoal is slower, counts other tokens or grows."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer", type=Path, help="a folder with tokenizer.json")
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000], help="in MB; the library gets the least")
    args = parser.parse_args()
    lines = args.text.read_text(encoding="utf-8").splitlines(keepends=True)
    columns = ["MB/s", "hit-s", "epoch-s", "load-MiB", "epoch-MiB", "planned-MiB", "tokens"]
    runs: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as scratch:
        binary, corpus = Path(scratch, "data.test"), Path(scratch, "corpus.jsonl")
        subprocess.run(["go", "test", "-c", "-o", binary, "./internal/data/dataset"], check=True)
        print(f"{'MB':>6}", *(f"{column:>12}" for column in columns))
        for size in sorted(args.sizes):
            write_corpus(corpus, lines, size)
            if not runs:
                speed, tokens = run_library(args.tokenizer, corpus)
            runs.append(run_shoal(binary, args.tokenizer.resolve(), corpus))
            print(f"{size:>6}", *(f"{runs[-1][column]:>12.10g}" for column in columns), flush=True)
    growth = runs[-1]["epoch-MiB"] / runs[0]["epoch-MiB"]
    print(f"tokenizers: {speed:.2f} MB/s and {tokens} tokens; shoal is {runs[0]['MB/s'] / speed:.2f} times as fast")
    print(f"peak memory grows {growth:.2f} times")
    # shoal drops a document's last chunk if that is only its EOS.
    if runs[0]["MB/s"] < speed or growth > FLAT or not 0 <= tokens - runs[0]["tokens"] <= tokens * 1e-4:
        sys.exit("failed")


if __name__ == "__main__":
    main()
