"""Write the golden file of graph.Sample: the scores that transformers' logits processors leave."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    SequenceBiasLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

GOLDEN = Path("engine/testdata/sample.json")
VOCABULARY = 140
OFF = {"temperature": 1.0, "topK": 0, "topP": 1.0, "minP": 0.0, "penalty": 1.0, "bias": 0.0}
CASES: list[dict[str, float]] = [
    {"temperature": 0.7, "topK": 12},
    {"temperature": 3.0, "topK": 1},
    {"temperature": 1.3, "topP": 0.8},
    {"topP": 0.0},
    {"temperature": 1.5, "minP": 0.1},
    {"temperature": 2.0, "topK": 10, "topP": 0.7},
    {"temperature": 2.0, "topP": 0.5, "minP": 0.2},
    {"temperature": 4.0, "penalty": 1.8, "topK": 20},
    {"temperature": 4.0, "penalty": 0.05, "bias": 3.0},
    {"temperature": 2.5, "penalty": 1.3, "bias": 4.0, "topK": 30, "topP": 0.9, "minP": 0.08},
]


def record(logits: torch.Tensor, adjusted: list[int], settings: dict[str, float]) -> dict[str, Any]:
    """Give the score of each token that is kept. The bias follows the penalty, as OpenAI's penalties do."""
    processors = LogitsProcessorList(
        [
            RepetitionPenaltyLogitsProcessor(settings["penalty"]),
            SequenceBiasLogitsProcessor({(token,): settings["bias"] for token in adjusted}),
            TemperatureLogitsWarper(settings["temperature"]),
            TopKLogitsWarper(int(settings["topK"]) or VOCABULARY),
            TopPLogitsWarper(settings["topP"]),
            MinPLogitsWarper(settings["minP"]),
        ]
    )
    scores = processors(torch.tensor([adjusted]), logits[None].clone())[0]
    return settings | {"scores": {token: round(x, 6) for token, x in enumerate(scores.tolist()) if x > -torch.inf}}


def main() -> None:
    """Adjust two of the likeliest tokens, a middling one and the least likely."""
    torch.manual_seed(0)
    logits = (2 * torch.randn(VOCABULARY) - 1).round(decimals=4)
    adjusted = logits.argsort(descending=True)[[0, 3, 60, -1]].tolist()
    golden = {
        "logits": [round(x, 4) for x in logits.tolist()],
        "logProbs": [round(x, 6) for x in (0.5 * logits).log_softmax(0).tolist()],
        "adjusted": adjusted,
        "cases": [record(logits, adjusted, OFF | case) for case in CASES],
    }
    GOLDEN.parent.mkdir(exist_ok=True)
    GOLDEN.write_text(json.dumps(golden) + "\n")


if __name__ == "__main__":
    main()
