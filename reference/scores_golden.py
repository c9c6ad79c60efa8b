"""Puts transformers' classifiers on the tiny model of each family, and records their names and scores.

Run from the repository root, once those models exist: python reference/scores_golden.py
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

OUT = Path("internal/model/family/testdata")
IDS = [21, 36, 5, 2, 33, 27, 25]
CLASSES = 2
TASKS = {
    "SequenceClassification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "TokenClassification": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
}


def describe(folder: Path, task: str) -> dict[str, Any]:
    """Returns a classifier's class, the names of its head, and its scores of the last token under a known head."""
    factory: Any = getattr(transformers, "AutoModelFor" + task)
    model, report = factory.from_pretrained(
        folder,
        num_labels=CLASSES,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    head = {name: weight for name, weight in model.named_parameters() if name in report["missing_keys"]}
    for weight in head.values():
        weight.copy_(torch.arange(weight.numel()).cos().view_as(weight))
    scores = model(input_ids=torch.tensor([IDS]), use_cache=False).logits.view(-1, CLASSES)[-1]
    return {"class": type(model).__name__, "head": list(head), "scores": [round(x, 6) for x in scores.tolist()]}


def main() -> None:
    """Writes a line for each classifier that transformers has."""
    torch.set_grad_enabled(False)
    lines = []
    for folder in sorted(path.parent for path in OUT.glob("*/golden.safetensors")):
        model_type = json.loads((folder / "config.json").read_text())["model_type"]
        for task, classes in TASKS.items():
            if model_type in classes:
                lines.append(f'"{folder.name}/{task}": {json.dumps(describe(folder, task))}')
    (OUT / "heads.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
