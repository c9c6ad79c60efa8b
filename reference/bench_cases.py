"""What the benchmarks run: the shapes of models, the rows, and the cases of each suite."""

import json
import random
import shutil
import string
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

Settings = dict[str, Any]
Rows = list[dict[str, list[int]]]

MASKED = -100
# In each packed row. A fixed number keeps the shapes fixed, so that no side compiles twice.
DOCUMENTS = 8
# It gives each ASCII character one token.
TOKENIZER = Path(__file__).resolve().parents[1] / "internal/config/starter/files/from-scratch/tiny-llama"
# For GRPO: about as many as a chat template and a short question take.
PROMPT_TOKENS = 48
# It differs between any two completions, so no side can skip a group.
REWARD = "bench_reward.mean_id"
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
    "tiny": llama(257, 64, 128, 10, 4, 2, True),
    "135m": llama(49152, 576, 1536, 30, 9, 3, True),
    "0.5b": llama(151936, 896, 4864, 24, 14, 2, True) | {"model_type": "qwen2"},
    "1b": llama(128256, 2048, 8192, 16, 32, 8, True),
    "8b": llama(128256, 4096, 14336, 32, 32, 8, False),
    # The widths of Granite 3.1 1B-A400M and of Qwen3.5-0.8B, with fewer layers and SmolLM2's vocabulary.
    "experts": llama(49152, 1024, 512, 6, 16, 8, True)
    | {"model_type": "granitemoe", "num_local_experts": 32, "num_experts_per_tok": 8},
    "hybrid": llama(49152, 1024, 3584, 8, 8, 2, True) | {"model_type": "qwen3_5_text", "linear_num_value_heads": 16},
}
SHAPE_NAMES = {"135m": "SmolLM2-135M", "0.5b": "Qwen2.5-0.5B", "1b": "Llama-3.2-1B", "8b": "Llama-3-8B"}


@dataclass(frozen=True)
class Case:
    """Work that shoal and each of its peers do alike."""

    name: str
    title: str
    shape: str = "135m"
    rows: int = 2  # in a step, over all ranks
    tokens: int = 512  # in a row, or at most that many if the rows are uneven
    steps: int = 3
    uneven: bool = False
    packed: bool = False  # each row is filled with documents
    pairs: bool = False  # each row is a prompt with two answers, each an eighth of its tokens, for DPO
    samples: int = 0  # for GRPO, the completions of each prompt; a row is then a completion of that many tokens
    # How many packed rows are done at a time. The steps are the same whatever it is, so results stay comparable.
    micro_rows: int = field(default=2, compare=False)
    lora: bool = False
    bf16: bool = False
    ranks: int = 1
    threads: int = 0  # over all ranks; 0 is every core
    device: str = "cpu"

    @property
    def micro_batch_size(self) -> int:
        return self.micro_rows if self.packed else self.samples or self.rows // self.ranks

    @property
    def untimed_steps(self) -> int:
        """Returns how many steps are left for compiling and warming up."""
        return max(1, self.steps // 4)

    def peers(self) -> list[str]:
        """Returns the ways in which PyTorch can do this work."""
        if self.pairs or self.samples:
            return ["trl"]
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
            "sample_packing": self.packed,
            "micro_batch_size": self.micro_batch_size,
            "gradient_accumulation_steps": self.rows // self.ranks // self.micro_batch_size,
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
        if self.pairs:
            settings |= {"rl": "dpo", "tokenizer_config": str(TOKENIZER), "learning_rate": 1e-6}
        if self.samples:
            trl = {"num_generations": self.samples, "max_completion_length": self.tokens, "reward_funcs": [REWARD]}
            settings |= {"rl": "grpo", "trl": trl, "tokenizer_config": str(TOKENIZER), "learning_rate": 1e-6}
            settings["sequence_len"] = PROMPT_TOKENS + self.tokens
        if self.ranks > 1:
            settings["deepspeed"] = {"zero_optimization": {"stage": 3}}
        return settings


def draw_row(rng: random.Random, case: Case) -> list[tuple[int, int]]:
    """Returns the length of each document in a row, and that of its prompt, which bears no loss."""
    if case.packed:
        # Each has at least two tokens, since shoal drops a document without a label.
        spare = case.tokens - DOCUMENTS
        cuts = [0, *sorted(rng.sample(range(1, spare), DOCUMENTS - 1)), spare]
        return [(1 + end - start, 0) for start, end in pairwise(cuts)]
    if case.uneven:
        length = rng.randint(case.tokens // 8, case.tokens)
        return [(length, rng.randint(length // 4, 3 * length // 4))]
    return [(case.tokens, 0)]


def draw_pair(rng: random.Random, tokens: int) -> dict[str, str]:
    answer = tokens // 8  # with the token that ends it
    lengths = {"prompt": tokens - 2 * answer, "chosen": answer - 1, "rejected": answer - 1}
    return {column: "".join(rng.choices(string.ascii_letters, k=length)) for column, length in lengths.items()}


def write_rows(path: Path, case: Case) -> list[list[int]]:
    """Writes documents of random tokens, and returns the lengths of those in each step."""
    rng, vocabulary = random.Random(1), SHAPES[case.shape]["vocab_size"]
    if case.pairs:
        path.write_text("".join(json.dumps(draw_pair(rng, case.tokens)) + "\n" for _ in range(case.steps * case.rows)))
        return [[case.tokens] * case.rows] * case.steps
    if case.samples:
        groups = case.rows // case.samples
        prompts = ("".join(rng.choices(string.ascii_letters, k=PROMPT_TOKENS)) for _ in range(case.steps * groups))
        path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
        shutil.copy(Path(__file__).with_name("bench_reward.py"), path.parent)  # shoal looks beside its config
        return [[PROMPT_TOKENS] * groups + [case.tokens] * case.rows] * case.steps
    steps: list[list[int]] = [[] for _ in range(case.steps)]
    with path.open("w") as file:
        for row in range(case.steps * case.rows):
            for length, prompt in draw_row(rng, case):
                ids = [rng.randrange(vocabulary) for _ in range(length)]
                print(json.dumps({"input_ids": ids, "labels": [MASKED] * prompt + ids[prompt:]}), file=file)
                steps[row // case.rows].append(length)
    return steps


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
        Case("dpo", "DPO", pairs=True),
        Case("grpo", "GRPO", rows=32, tokens=64, samples=8),
    ],
    "shapes": [
        *full_and_lora(Case("qwen", SHAPE_NAMES["0.5b"], shape="0.5b", rows=1, steps=2)),
        *full_and_lora(Case("llama", SHAPE_NAMES["1b"], shape="1b", rows=1, steps=2)),
    ],
    "families": [
        Case("experts", "Mixture of experts, full", shape="experts"),
        Case("hybrid", "Delta-rule hybrid, full", shape="hybrid"),
    ],
    "lengths": [Case(f"row-{n}", f"A row of {n:,} tokens", rows=1, tokens=n, steps=2) for n in (1024, 2048, 4096)],
    "threads": [Case("threads-1", "1 thread", threads=1, steps=2), Case("threads-2", "2 threads", threads=2, steps=2)],
    "gpu": full_and_lora(
        Case("gpu", "Packed, bf16", shape="1b", rows=4, tokens=4096, steps=20, packed=True, bf16=True, device="cuda")
    ),
    "start": full_and_lora(Case("start", "Short rows", tokens=32, steps=2)),
}
