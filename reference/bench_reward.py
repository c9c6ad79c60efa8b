"""The reward of bench.py's GRPO case, which both sides call."""

import statistics
from typing import Any


def mean_id(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [statistics.fmean(ids) for ids in completion_ids]
