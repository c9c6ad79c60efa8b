"""Packed documents for bench_peer.py: one flat row without padding, and attention that keeps its documents apart.

Given only position_ids, transformers finds the documents with a wait for the device, and gives SDPA a dense mask, which
rules out the flash kernel and skips no block. It builds no mask for an attention that it does not know, so this one
gets the documents' bounds, as its flash_attention_2 would, and calls the FlashAttention that comes with torch.
"""

import inspect
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
import transformers
from torch.nn.attention.varlen import varlen_attn

from bench_cases import MASKED, Rows

ATTENTION = "packed"
# torch 2.11 takes fewer heads of keys as they are, and has no such argument.
GROUPED = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    bounds: torch.Tensor,
    longest: int,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [1, heads, tokens, size], and returns [1, tokens, heads, size]."""
    if not query.is_cuda:
        return attend_masked(query, key, value, bounds, scaling), None
    # RoPE has made the queries and keys float32, and autocast does not know this op.
    q, k, v = (each[0].transpose(0, 1).to(value.dtype).contiguous() for each in (query, key, value))
    out = varlen_attn(q, k, v, bounds, bounds, longest, longest, scale=scaling, window_size=(-1, 0), **GROUPED)
    return out[None], None


def attend_masked(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bounds: torch.Tensor, scale: float
) -> torch.Tensor:
    """Serves the CPU, which has neither varlen_attn nor flex_attention's backward pass."""
    document = torch.bucketize(torch.arange(query.shape[2]), bounds, right=True)
    mask = (document[:, None] == document).tril()
    out = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
    return out.transpose(1, 2)


transformers.AttentionInterface.register(ATTENTION, attend)


def packs(rows: Rows, capacity: int) -> Iterator[Rows]:
    """Yields shoal's packs, given that the rows fill each exactly and in order."""
    first = 0
    for last, tokens in enumerate(accumulate(len(row["input_ids"]) for row in rows)):
        if tokens % capacity == 0:
            yield rows[first : last + 1]
            first = last + 1


def collate(rows: Rows, longest: int, device: str) -> dict[str, Any]:
    """Lays the rows end to end. `longest` is the same for a whole run, so that nothing is compiled again."""
    lengths = [len(row["input_ids"]) for row in rows]
    flat = {
        "input_ids": [token for row in rows for token in row["input_ids"]],
        # No document learns to predict the start of the next.
        "labels": [label for row in rows for label in [MASKED, *row["labels"][1:]]],
        "position_ids": [position for length in lengths for position in range(length)],
    }
    bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
    inputs = {key: torch.tensor([values], device=device) for key, values in flat.items()}
    return inputs | {"bounds": bounds, "longest": longest}
