"""Write the golden file of package foreach with torch._foreach_*.

shoal computes in float32 and rounds once, so the operands are rounded to their types and widened again, and the
results are kept in float32: the Go test does the one rounding. Each list is stored as one flat tensor.
"""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file

TESTDATA = Path("foreach/testdata")
SHAPES = [(37,), (0,), (2, 3), (), (4, 0), (7,)]
# The last tensor of each list has awkward values.
AWKWARD = {
    "x": [0.0, -0.0, math.inf, -math.inf, math.nan, 60000.0, 1e-7],
    "a": [0.0, 2.0, 1.0, math.inf, 1.0, 60000.0, math.nan],
    "b": [0.0, 0.0, 0.25, 0.75, 0.5, 1.0, -1.0],
}
FLOATS = [torch.float32, torch.bfloat16, torch.float16]
NUMBERS = [0.3, 2.0, 0.75, 1.0, 5.0, -1.7]

Tensors = list[torch.Tensor]


def make_list(name: str, types: list[torch.dtype], turn: int) -> Tensors:
    """Return values that the types, taken in rotation from turn on, hold exactly."""
    tensors = [*(torch.randn(shape) for shape in SHAPES[:-1]), torch.tensor(AWKWARD[name])]
    return [t.to(types[(turn + i) % len(types)]).float() for i, t in enumerate(tensors)]


def call(op: str, *args: object) -> Tensors:
    """Run an op. One that only works in place gets a copy of its first list."""
    first, *rest = args
    assert isinstance(first, list)
    return list(getattr(torch, f"_foreach_{op}")([t.clone() for t in first], *rest))


def results(x: Tensors, a: Tensors, b: Tensors) -> dict[str, Tensors]:
    """Apply every op with every form of operand."""
    found = {op: call(op, x) for op in ["neg", "abs", "sign", "reciprocal"]}
    # PyTorch's float32 root can miss the nearest float, depending on the CPU. Its float64 one rounds to the nearest.
    found["sqrt"] = [t.float() for t in call("sqrt", [t.double() for t in x])]
    found["zero"] = call("zero_", x)
    for order in [1, 2, 3, math.inf]:
        # PyTorch refuses the infinity norm of an empty tensor, and gives 0 for its other norms.
        found[f"norm/{order}"] = call("norm", [t if t.numel() else torch.zeros(1) for t in x], order)

    forms: dict[str, int | float | list[float]] = {"int": 3, "number": 0.3, "numbers": NUMBERS}
    for form, operand in forms.items():
        each = operand if isinstance(operand, list) else [operand] * len(x)
        found[f"copy/{form}"] = call("copy_", x, [torch.full_like(t, n) for t, n in zip(x, each, strict=True)])
        found[f"lerp/{form}"] = call("lerp", x, a, operand)
        for op in ["addcmul", "addcdiv"]:
            found[f"{op}/{form}"] = call(op, x, a, b, operand)
    for form, y in (forms | {"list": b}).items():
        for op in ["add", "sub", "mul", "div", "maximum", "minimum"]:
            found[f"{op}/{form}"] = call(op, x, y)

    found["copy/list"] = call("copy_", x, b)
    found["lerp/list"] = call("lerp", x, a, b)
    for op in ["addcmul", "addcdiv"]:  # PyTorch has no list of scales, so it goes into the first factor
        found[f"{op}/list"] = call(op, x, call("mul", b, a), b)
    return found


def main() -> None:
    """Save the operands and results for each type, and for lists that mix the three."""
    golden = {}
    mixes = {str(dtype).removeprefix("torch."): [dtype] for dtype in FLOATS} | {"mixed": FLOATS}
    for mix, types in mixes.items():
        torch.manual_seed(0)
        lists = {name: make_list(name, types, turn) for turn, name in enumerate(AWKWARD)}
        for name, tensors in (lists | results(*lists.values())).items():
            golden[f"{mix}/{name}"] = torch.cat([t.flatten() for t in tensors])
    TESTDATA.mkdir(parents=True, exist_ok=True)
    save_file(golden, TESTDATA / "golden.safetensors")


if __name__ == "__main__":
    main()
