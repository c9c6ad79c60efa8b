"""Records how JAX calls cuDNN's attention, as the golden file of internal/backend/xla.

Start it with Python 3.12 or later and jax 0.12.1. It needs no GPU and no plugin, since nothing is compiled.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as cudnn

GOLDEN = Path("internal/backend/xla/testdata/jax.json")
SCALE = 0.125
CASES = [
    {"rows": 2, "length": 256, "heads": 8, "kv_heads": 2, "size": 64, "per_row": 3, "window": 0},
    {"rows": 1, "length": 128, "heads": 4, "kv_heads": 4, "size": 128, "per_row": 2, "window": 40},
    {"rows": 5, "length": 64, "heads": 4, "kv_heads": 1, "size": 64, "per_row": 1, "window": 0},
]
# Documents that fill two rows of 128 tokens, with room for four in each.
DOCUMENTS = [[100, 1, 27], [128]]


def custom_call(function: Any, *shapes: jax.ShapeDtypeStruct) -> str:
    """Returns the custom call that a function lowers to, in MLIR's generic form."""
    module = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cuda",)).compiler_ir()
    text: str = module.operation.get_asm(print_generic_op_form=True)
    return next(line.strip() for line in text.splitlines() if "__cudnn" in line)


def calls(rows: int, length: int, heads: int, kv_heads: int, size: int, per_row: int, window: int) -> dict[str, str]:
    def array(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    q, k = array(jnp.bfloat16, rows, length, heads, size), array(jnp.bfloat16, rows, length, kv_heads, size)
    absent = array(jnp.bfloat16, 0)
    lengths, offsets = array(jnp.int32, rows, per_row), array(jnp.int32, rows, per_row + 1)
    if per_row == 1:
        lengths, offsets = array(jnp.int32, rows), absent
    operands = [q, k, k, absent, lengths, lengths, offsets, offsets, absent, absent]
    settings = {
        "scale": SCALE,
        "seed": 0,
        "dropout_rate": 0.0,
        "variadic_args": (False, False),
        "mask_type": cudnn.MaskType.PADDING_CAUSAL,
        "layout": cudnn.AttentionLayout.BTNH.value,
        "sliding_window_length": window or None,
        "score_mod_name": None,
        "score_mod_jaxpr": None,
    }
    statistics = array(jnp.float32, rows * per_row, heads, length)
    forward = partial(cudnn._dot_product_attention_fwd_p.bind, is_training=True, **settings)
    backward = partial(cudnn._dot_product_attention_bwd_p.bind, **settings)
    return {
        "forward": custom_call(forward, *operands),
        "backward": custom_call(backward, *operands, statistics, q, q),
    }


def offsets() -> dict[str, Any]:
    """Returns what JAX makes of DOCUMENTS for 8 heads of 64 that share 2."""
    per_row, unused = 4, -1
    lengths = jnp.array([row + [unused] * (per_row - len(row)) for row in DOCUMENTS])
    starts = jnp.array([[sum(row[:i]) if i < len(row) else unused for i in range(per_row + 1)] for row in DOCUMENTS])
    q, k = jnp.zeros((2, 128, 8, 64)), jnp.zeros((2, 128, 2, 64))
    fixed = cudnn._fix_seqlen_offsets(lengths, lengths, starts, starts, q, k)
    names = ["lengths", "kv_lengths", "q_offsets", "kv_offsets"]
    return {"documents": DOCUMENTS} | {name: x.ravel().tolist() for name, x in zip(names, fixed, strict=True)}


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    golden = {"calls": [case | calls(**case) for case in CASES], "offsets": offsets()}
    GOLDEN.parent.mkdir(exist_ok=True)
    text = json.dumps(golden, indent=1)
    GOLDEN.write_text(re.sub(r"\n +(?=-?\d|\])", " ", text) + "\n")


if __name__ == "__main__":
    main()
