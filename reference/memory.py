"""Check that each MPI rank's peak resident memory is what `shoal plan --ranks N` forecasts.

It needs Linux and mpirun, but no Python package. mpirun starts this script again around each rank, to read the peak
that the kernel reports for it.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 0.05
AS_RANK = "--as-rank"
MIB = 1 << 20


def run_rank(folder: str, command: list[str]) -> int:
    """Run one rank, and leave its peak in a new file of the folder."""
    status = subprocess.call(command, close_fds=False)  # the launcher talks to the rank through an open descriptor
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".peak", delete=False) as file:
        file.write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024))
    return status


def planned_peak(shoal: str, settings: list[str], ranks: int) -> int:
    command = [shoal, "plan", *settings, "--ranks", str(ranks), "--json"]
    return int(json.loads(subprocess.check_output(command))["peak_bytes"])


def measured_peaks(shoal: str, settings: list[str], ranks: int, mpirun: str) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        launcher = [*shlex.split(mpirun), "-n", str(ranks), sys.executable, __file__, AS_RANK, folder]
        train = [shoal, "train", *settings, "--output-dir", f"{folder}/out"]
        subprocess.run(launcher + train, check=True, stdout=subprocess.DEVNULL)
        return [int(path.read_text()) for path in Path(folder).glob("*.peak")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpirun", default="mpirun", help="the launcher, with any flags")
    parser.add_argument("--ranks", default="1,2,4", help="the rank counts to try")
    parser.add_argument("shoal", help="the binary")
    parser.add_argument("settings", nargs=argparse.REMAINDER, help="the config, and flags for shoal")
    args = parser.parse_args()

    worst = 0.0
    for ranks in map(int, args.ranks.split(",")):
        plan = planned_peak(args.shoal, args.settings, ranks)
        peaks = measured_peaks(args.shoal, args.settings, ranks, args.mpirun)
        error = max((plan / peak - 1 for peak in peaks), key=abs)
        worst = max(worst, abs(error))
        measured = f"{min(peaks) // MIB}-{max(peaks) // MIB} MiB"
        print(f"ranks {ranks}: planned {plan // MIB} MiB, measured {measured} ({error:+.1%})", flush=True)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(run_rank(sys.argv[2], sys.argv[3:]) if sys.argv[1:2] == [AS_RANK] else main())
