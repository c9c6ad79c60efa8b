"""What the benchmarks run: the shapes of models, the rows, and the cases of each suite."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

MASKED = -100
LORA: Settings = {"adapter": "lora", "lora_r": 16, "lora_alpha": 32, "lora_target_linear": True}


def llama(vocabulary: int, width: int, inner: int, layers: int, heads: int, kv_heads: int, tied: bool) -> Settings:
    """Returns a config.json."""
    return {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": tied,
        "max_position_embeddings": 8192,
    }


SHAPES = {
    "tiny": llama(256, 64, 128, 10, 4, 2, True),
    "135m": llama(49152, 576, 1536, 30, 9, 3, True),
    "0.5b": llama(151936, 896, 4864, 24, 14, 2, True) | {"model_type": "qwen2"},
    "1b": llama(128256, 2048, 8192, 16, 32, 8, True),
    "8b": llama(128256, 4096, 14336, 32, 32, 8, False),
}
SHAPE_NAMES = {"135m": "SmolLM2-135M", "0.5b": "Qwen2.5-0.5B", "1b": "Llama-3.2-1B", "8b": "Llama-3-8B"}


def write_rows(path: Path, vocabulary: int, count: int, tokens: int, uneven: bool = False) -> list[int]:
    """Writes rows of random tokens, and returns their lengths. Uneven rows start with a prompt that bears no loss."""
    rng = random.Random(1)
    lengths = []
    with path.open("w") as file:
        for _ in range(count):
            length = rng.randint(tokens // 8, tokens) if uneven else tokens
            prompt = rng.randint(length // 4, 3 * length // 4) if uneven else 0
            ids = [rng.randrange(vocabulary) for _ in range(length)]
            print(json.dumps({"input_ids": ids, "labels": [MASKED] * prompt + ids[prompt:]}), file=file)
            lengths.append(length)
    return lengths


@dataclass(frozen=True)
class Case:
    """Work that shoal and each of its peers do alike."""

    name: str
    title: str
    shape: str = "135m"
    rows: int = 2  # in a step, over all ranks
    tokens: int = 512  # in a row, or at most that many if the rows are uneven
    steps: int = 3  # the first is not timed
    uneven: bool = False
    lora: bool = False
    bf16: bool = False
    ranks: int = 1
    threads: int = 0  # over all ranks; 0 is every core
    device: str = "cpu"

    def peers(self) -> list[str]:
        """Returns the ways in which PyTorch can do this work."""
        if self.ranks > 1:
            return ["fsdp2", "deepspeed"]
        # A compiled model would be compiled again when the length changes.
        return ["eager", "unpadded" if self.uneven else "compile"]

    def settings(self, model: Path, rows: Path) -> Settings:
        """Returns the config, which shoal and the peers both read."""
        settings = {
            "base_model": str(model),
            "datasets": [{"path": str(rows)}],
            "shuffle_merged_datasets": False,
            "curriculum_sampling": True,
            "sequence_len": self.tokens,
            "micro_batch_size": self.rows // self.ranks,
            "max_steps": self.steps,
            "learning_rate": 1e-4,
            "lr_scheduler": "constant",
            "warmup_steps": 0,
            "weight_decay": 0.0,
            "max_grad_norm": 1.0,
            "device": self.device,
            "bf16": self.bf16,
            "logging_steps": 1,
            "save_strategy": "no",
        }
        if self.lora:
            # With one starting adapter for all, every step is comparable and not only the first.
            settings |= LORA | {"lora_model_dir": f"{model}-adapter"}
        if self.ranks > 1:
            settings["deepspeed"] = {"zero_optimization": {"stage": 3}}
        return settings


def full_and_lora(case: Case) -> list[Case]:
    return [
        replace(case, name=f"{case.name}-full", title=f"{case.title}, full"),
        replace(case, name=f"{case.name}-lora", title=f"{case.title}, LoRA", lora=True),
    ]


SUITES = {
    "default": [
        Case("full", "Full fine-tune, fp32"),
        Case("bf16", "Full fine-tune, bf16", bf16=True),
        Case("lora", "LoRA, fp32", lora=True),
        Case("lora-bf16", "LoRA, bf16", lora=True, bf16=True),
        Case("uneven", "Uneven rows, masked prompts", rows=8, tokens=256, uneven=True),
        Case("zero3", "ZeRO-3 on 2 ranks", ranks=2),
    ],
    "shapes": [
        *full_and_lora(Case("qwen", SHAPE_NAMES["0.5b"], shape="0.5b", rows=1, steps=2)),
        *full_and_lora(Case("llama", SHAPE_NAMES["1b"], shape="1b", rows=1, steps=2)),
    ],
    "lengths": [Case(f"row-{n}", f"A row of {n:,} tokens", rows=1, tokens=n, steps=2) for n in (1024, 2048, 4096)],
    "threads": [Case("threads-1", "1 thread", threads=1, steps=2), Case("threads-2", "2 threads", threads=2, steps=2)],
    "gpu": [Case("gpu-full", "On XLA, bf16", shape="1b", rows=4, tokens=1024, steps=20, bf16=True, device="cuda")],
    "start": full_and_lora(Case("start", "Short rows", tokens=32, steps=2)),
}
