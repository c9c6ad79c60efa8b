"""The options that bench.py and gpu_kit.py share."""

import argparse

from bench_cases import SHAPES


def work_options() -> argparse.ArgumentParser:
    """Returns a parent for a parser. Each option takes one value, and is None unless it is given."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--device", choices=["cpu", "cuda", "xla:cpu"], help="shoal's, in place of the case's")
    parser.add_argument("--shape", choices=SHAPES, help="in place of the case's; tiny makes a smoke test")
    parser.add_argument("--tokens", type=int, help="in a row, in place of the case's")
    parser.add_argument("--steps", type=int, help="of each process, in place of the case's")
    parser.add_argument("--micro-batch-size", type=int, help="the packed rows done at a time; a step stays the same")
    parser.add_argument("--peers", help="some of the case's, such as eager,compile; or none")
    return parser
