"""Write the golden file of internal/format/gguf with llama.cpp's own Python library."""

from pathlib import Path

import gguf
import numpy as np

GOLDEN = Path("internal/format/gguf/testdata/golden.gguf")


def main() -> None:
    """Write a field of each kind, and one matrix in each type."""
    GOLDEN.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(GOLDEN, "llama")
    writer.add_uint32("count", 70000)
    writer.add_float32("rate", 0.1)
    writer.add_bool("flag", True)
    writer.add_array("texts", ["", "é\n"])
    writer.add_array("ids", [-1, 2])
    writer.add_array("scores", [0.5, -3.0])
    numerators = [0 if i < 32 else i * i * 7919 % 2001 - 1000 for i in range(3 * 64)]
    values = (np.array(numerators, np.float32) / np.float32(777)).reshape(3, 64)
    for name in ("f32", "f16", "bf16", "q8_0", "q4_0"):
        kind = gguf.GGMLQuantizationType[name.upper()]
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
