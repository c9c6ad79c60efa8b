"""Write the golden files of internal/format/safetensors with PyTorch and the safetensors library."""

from pathlib import Path

import torch
from safetensors.torch import save_file

TESTDATA = Path("internal/format/safetensors/testdata")


def main() -> None:
    """Save the same values in each float type, and tensors of types that shoal only lists."""
    TESTDATA.mkdir(parents=True, exist_ok=True)
    values = (torch.arange(12, dtype=torch.float32).reshape(3, 4) - 5) / 7
    floats = {
        "bfloat16": values.to(torch.bfloat16),
        "empty": torch.zeros(0, 4),
        "float16": values.to(torch.float16),
        "float32": values,
        "scalar": torch.tensor(2.5),
    }
    save_file(floats, TESTDATA / "floats.safetensors", metadata={"format": "pt"})
    buffers = {
        "bool": torch.ones(2, 2, dtype=torch.bool),
        "float32": values,
        "int64": torch.arange(3),
        "uint8": torch.ones(3, dtype=torch.uint8),
    }
    save_file(buffers, TESTDATA / "buffers.safetensors")


if __name__ == "__main__":
    main()
