"""Write the golden file of package optim: PyTorch's trajectories and transformers' schedules."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import get_scheduler

TESTDATA = Path("optim/testdata")
SHAPES = [(3, 4), (5,)]  # weight decay applies to the first
RATES = [0.0, 0.05, 0.1, 0.1, 0.08, 0.06, 0.03, 0.01]
GRADIENT_SCALES = [1.0, 0.1, 3.0, 1e-4, 0.0, 1.0, 0.2, 2.0]  # on both sides of the clipping limit

ADAMW = {"betas": (0.9, 0.999), "eps": 1e-8}
# Each name starts with its rule. The values are PyTorch's arguments, and "limit" for clipping.
RUNS: dict[str, dict[str, Any]] = {
    "adamw": ADAMW,
    "adamw decay": ADAMW | {"weight_decay": 0.3},
    "adamw settings": {"betas": (0.4, 0.95), "eps": 1e-2},
    "adamw no averages": {"betas": (0.0, 0.0), "eps": 1e-3},
    "adamw maximize": ADAMW | {"maximize": True, "weight_decay": 0.3},
    "adamw clipped": ADAMW | {"limit": 1.5},
    "sgd": {},
    "sgd decay": {"weight_decay": 0.3},
    "sgd momentum": {"momentum": 0.9},
    "sgd dampening": {"momentum": 0.9, "dampening": 0.4, "weight_decay": 0.3},
    "sgd nesterov": {"momentum": 0.8, "nesterov": True, "weight_decay": 0.3},
    "sgd maximize": {"momentum": 0.5, "maximize": True, "weight_decay": 0.3},
    "sgd clipped": {"limit": 1.5},
}
# The name, warm-up and total of each schedule, and where it ends.
SCHEDULES = [
    ("constant", 0, 6, 0.0),
    ("constant_with_warmup", 3, 6, 0.0),
    *((name, warmup, 9, 0.0) for name in ["linear", "cosine"] for warmup in [0, 1, 4, 9, 12]),
    ("cosine_with_min_lr", 2, 9, 0.1),
]


def lists(tensors: list[torch.Tensor]) -> list[list[float]]:
    """Flatten each tensor, with the nine digits that tell float32s apart."""
    return [[float(f"{x:.9g}") for x in t.flatten().tolist()] for t in tensors]


def run(name: str, start: list[torch.Tensor], gradients: list[list[torch.Tensor]]) -> dict[str, Any]:
    """Record the gradient norm of each step, and the weights after it."""
    settings = {"weight_decay": 0.0} | RUNS[name]
    limit = settings.pop("limit", None)
    weights = [torch.nn.Parameter(t.clone()) for t in start]
    groups: list[dict[str, Any]] = [{"params": weights[:1]}, {"params": weights[1:], "weight_decay": 0.0}]
    rule: Any = torch.optim.AdamW if name.startswith("adamw") else torch.optim.SGD
    optimizer = rule(groups, **settings)
    norms, trajectory = [], []
    for rate, step in zip(RATES, gradients, strict=True):
        for group, weight, gradient in zip(optimizer.param_groups, weights, step, strict=True):
            group["lr"], weight.grad = rate, gradient.clone()
        norms.append(torch.nn.utils.clip_grad_norm_(weights, limit or torch.inf).item())
        optimizer.step()
        trajectory.append(lists([w.detach() for w in weights]))
    return {"name": name, **RUNS[name], "norms": norms, "weights": trajectory}


def schedule(name: str, warmup: int, total: int, floor: float) -> dict[str, Any]:
    """Record the share of the peak rate at each update of a run."""
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1.0)
    scheduler = get_scheduler(name, optimizer, warmup, total, {"min_lr_rate": floor} if floor else None)
    shares = []
    for _ in range(total):
        shares.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return {"name": name, "warmup": warmup, "total": total, "floor": floor, "shares": shares}


def main() -> None:
    """Write the file."""
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in SHAPES]
    gradients = [[scale * torch.randn(shape) for shape in SHAPES] for scale in GRADIENT_SCALES]
    golden = {
        "shapes": SHAPES,
        "start": lists(start),
        "rates": RATES,
        "gradients": [lists(step) for step in gradients],
        "runs": [run(name, start, gradients) for name in RUNS],
        "schedules": [schedule(*case) for case in SCHEDULES],
    }
    TESTDATA.mkdir(parents=True, exist_ok=True)
    (TESTDATA / "golden.json").write_text(json.dumps(golden) + "\n")


if __name__ == "__main__":
    main()
