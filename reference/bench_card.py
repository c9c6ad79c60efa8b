"""What a card can do, and what a step asks of it."""

from dataclasses import dataclass

from bench_cases import LORA, SHAPES, Case

# NVIDIA's figures for dense bfloat16 products, in TFLOP/s, by the name that the driver gives.
RATED = {
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A100 80GB PCIe": 312,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200": 989,
}


@dataclass
class Card:
    """A GPU, or the CPU in a rehearsal."""

    name: str
    memory_bytes: int
    measured_flops: float  # a second, in a large product of bfloat16 matrices

    @property
    def peak_flops(self) -> float:
        return RATED[self.name] * 1e12 if self.name in RATED else self.measured_flops

    def describe_peak(self) -> str:
        measured = f"a large bf16 product in torch reached {self.measured_flops / 1e12:.3g} TFLOP/s"
        if self.name in RATED:
            return f"The peak of the {self.name} is its rated {RATED[self.name]} TFLOP/s in dense bf16; {measured}"
        return f"The peak of the {self.name} is measured: {measured}"


@dataclass
class Weights:
    """The numbers of weights that multiply each token."""

    frozen: int
    trained: int

    @classmethod
    def of(cls, case: Case) -> "Weights":
        shape = SHAPES[case.shape]
        width, inner, layers = shape["hidden_size"], shape["intermediate_size"], shape["num_hidden_layers"]
        kv_width = width * shape["num_key_value_heads"] // shape["num_attention_heads"]
        outputs = [width, kv_width, kv_width, width, inner, inner, inner]  # each matrix's other side is `width`
        base = width * (layers * sum(outputs) + shape["vocab_size"])
        adapters = layers * LORA["lora_r"] * sum(width + output for output in outputs)
        return cls(base, adapters) if case.lora else cls(0, base)


def model_flops(case: Case, lengths: list[int]) -> int:
    """Returns the operations that training on documents of these lengths needs, with nothing computed twice.

    A weight takes a multiply-add a token forward, one backward, and one for its gradient if it trains. Attention takes
    two forward and four backward, across the model's width, for each query and each key that it sees.
    """
    shape, weights = SHAPES[case.shape], Weights.of(case)
    pairs = sum(length * (length + 1) // 2 for length in lengths)
    attention: int = 6 * pairs * shape["hidden_size"] * shape["num_hidden_layers"]
    return 2 * (sum(lengths) * (2 * weights.frozen + 3 * weights.trained) + attention)


def peer_bytes(case: Case) -> int:
    """Returns a low estimate of the memory that PyTorch needs in eager mode, for a case in bfloat16."""
    shape, weights = SHAPES[case.shape], Weights.of(case)
    layer = 8 * shape["intermediate_size"] + 30 * shape["hidden_size"]
    token: int = 10 * shape["vocab_size"] + shape["num_hidden_layers"] * layer
    return 2 * weights.frozen + 16 * weights.trained + case.micro_batch_size * case.tokens * token
