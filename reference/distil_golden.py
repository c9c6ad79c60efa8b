"""Distils tiny models with PyTorch, and records the logs that package train must reproduce.

Run from the repository root, after train_golden.py: python reference/distil_golden.py
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

TESTDATA = Path("train/testdata")
OUT = TESTDATA / "distil"
LLAMA, GEMMA = "llama/base", "distil/gemma"

# The Llama has 31 rows for these 28 tokens, and the Gemma has 34.
SPECIAL = ["<user>", "<bot>", "<end>"]
LETTERS = "abcdefghijklmnopqrstuvwxy"
TEMPLATE = (
    "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<bot>{% endif %}"
)
TRAINING_ROWS, VALIDATION_ROWS = 8, 2
GENERATED_AT = 0.8  # the temperature of the log-probabilities in the rows

Row = dict[str, Any]
Settings = dict[str, Any]

COMMON: Settings = {
    "kd_trainer": True,
    "kd_alpha": 0.7,
    "kd_ce_alpha": 0.3,
    "kd_temperature": 2.0,
    "max_steps": 4,
    "batch_size": 4,
    "optimizer": "sgd",
    "learning_rate": 0.3,
    "weight_decay": 0.0,
    "max_grad_norm": 1.0,
    "val_set_size": VALIDATION_ROWS,
    "eval_steps": 4,
}
# For each case: the student, the teacher if the rows do not stand for it, and the settings.
CASES: dict[str, tuple[str, str | None, Settings]] = {
    "teacher": (LLAMA, GEMMA, {}),
    "teacher with fewer rows": (GEMMA, LLAMA, {"kd_temperature": 1.0, "kd_ce_alpha": 0.0}),
    "top tokens": (LLAMA, None, {}),
    "normalized": (LLAMA, None, {"kd_normalize_topk": True}),
    "reverse": (LLAMA, None, {"kd_normalize_topk": True, "kd_beta": 1.0}),
    "Jensen-Shannon": (LLAMA, None, {"kd_beta": 0.3}),
}


def write_gemma() -> Any:
    """Writes a model with capped logits and its tokenizer, which it returns."""
    torch.manual_seed(2)
    config = transformers.AutoConfig.for_model(
        "gemma2",
        vocab_size=34,
        hidden_size=12,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=4,
        final_logit_softcapping=3.0,
        pad_token_id=None,
        bos_token_id=None,
        eos_token_id=2,
    )
    factory: Any = transformers.AutoModelForCausalLM
    model = factory.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.3 * torch.randn_like(weight)
    model.save_pretrained(TESTDATA / GEMMA)
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate([*SPECIAL, *LETTERS])}, []))
    letters.add_special_tokens(SPECIAL)
    wrapper: Any = transformers.PreTrainedTokenizerFast
    tokenizer = wrapper(tokenizer_object=letters, eos_token="<end>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(TESTDATA / GEMMA)
    return tokenizer


def load(name: str) -> Any:
    """Returns a model of the test data."""
    factory: Any = transformers.AutoModelForCausalLM
    return factory.from_pretrained(TESTDATA / name, attn_implementation="eager")


def answer_logits(model: Any, row: Row) -> Any:
    """Returns the logits that predict each token of a row's answer."""
    return model(input_ids=torch.tensor([row["prompt"] + row["answer"]])).logits[0, len(row["prompt"]) - 1 : -1]


def make_rows(tokenizer: Any) -> list[Row]:
    """Returns conversations with their ids, and with two to four of the Gemma's likeliest tokens at each label."""
    rng, teacher, rows = random.Random(2), load(GEMMA), []
    for _ in range(TRAINING_ROWS + VALIDATION_ROWS):
        question, answer = ("".join(rng.choices(LETTERS, k=rng.randint(1, 4))) for _ in range(2))
        row: Row = {
            "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}],
            "prompt": tokenizer.encode(f"<user>{question}<end><bot>"),
            "answer": tokenizer.encode(f"{answer}<end>"),
        }
        logprobs = (answer_logits(teacher, row) / GENERATED_AT).log_softmax(-1)[:, : len(tokenizer)]
        tops = [each.topk(rng.randint(2, 4)) for each in logprobs]
        row["logprobs"] = [[round(x, 3) for x in top.values.tolist()] for top in tops]
        row["target_token_ids"] = [top.indices.tolist() for top in tops]
        rows.append(row)
    return rows


def divergence(p: Any, q: Any) -> Any:
    """Returns KL(p ‖ q) along the last dimension, from log-probabilities."""
    return (p.exp() * (p - q)).sum(-1)


def from_teacher(logits: Any, teacher: Any, rows: list[Row], heat: float) -> Any:
    """Returns each label's divergence over the tokens that both models have."""
    theirs = torch.cat([answer_logits(teacher, row) for row in rows]).detach()
    shared = min(logits.shape[1], theirs.shape[1])
    return divergence((theirs[:, :shared] / heat).log_softmax(-1), (logits[:, :shared] / heat).log_softmax(-1))


def from_top_tokens(logits: Any, rows: list[Row], settings: Settings) -> Any:
    """Returns each label's divergence over its listed tokens, as axolotl defines it."""
    heat, beta = settings["kd_temperature"], settings.get("kd_beta", 0.0)
    listed = [pair for row in rows for pair in zip(row["target_token_ids"], row["logprobs"], strict=True)]
    terms = []
    for logprobs, (ids, given) in zip((logits / heat).log_softmax(-1), listed, strict=True):
        theirs = (torch.tensor(given) * GENERATED_AT / heat).log_softmax(-1)
        ours = logprobs[ids].log_softmax(-1) if settings.get("kd_normalize_topk") else logprobs[ids]
        if beta in (0, 1):
            terms.append(divergence(ours, theirs) if beta else divergence(theirs, ours))
        else:
            mixture = (beta * theirs.exp() + (1 - beta) * ours.exp()).log()
            terms.append(beta * divergence(theirs, mixture) + (1 - beta) * divergence(ours, mixture))
    return torch.stack(terms)


def measure(student: Any, teacher: Any, rows: list[Row], settings: Settings) -> dict[str, Any]:
    """Returns the loss and its two terms, as means over the rows' labels."""
    heat, logits = settings["kd_temperature"], torch.cat([answer_logits(student, row) for row in rows])
    plain = torch.nn.functional.cross_entropy(logits, torch.tensor([label for row in rows for label in row["answer"]]))
    kl = (from_teacher(logits, teacher, rows, heat) if teacher else from_top_tokens(logits, rows, settings)).mean()
    loss = settings["kd_ce_alpha"] * plain + settings["kd_alpha"] * heat**2 * kl
    return {"loss": loss, "kl": kl, "cross_entropy": plain}


def train(student: Any, teacher: Any, rows: list[Row], settings: Settings) -> list[dict[str, float]]:
    """Returns the entries that metrics.jsonl should have."""

    def evaluate(step: int) -> dict[str, float]:
        measures = measure(student, teacher, rows[TRAINING_ROWS:], settings)
        return {"step": step} | {f"eval_{name}": value.item() for name, value in measures.items()}

    optimizer, size = torch.optim.SGD(student.parameters(), settings["learning_rate"]), settings["batch_size"]
    log = [evaluate(0)]
    for step in range(settings["max_steps"]):
        first = step * size % TRAINING_ROWS
        measures = measure(student, teacher, rows[first : first + size], settings)
        measures["loss"].backward()
        measures["grad_norm"] = torch.nn.utils.clip_grad_norm_(student.parameters(), settings["max_grad_norm"])
        log.append({"step": step + 1} | {name: value.item() for name, value in measures.items()})
        optimizer.step()
        optimizer.zero_grad()
    return [*log, evaluate(settings["max_steps"])]


def main() -> None:
    """Writes the Gemma, the rows, and the settings and the log of each case."""
    shutil.rmtree(OUT, ignore_errors=True)
    rows = make_rows(write_gemma())
    columns = ("messages", "logprobs", "target_token_ids")
    (OUT / "rows.jsonl").write_text("".join(json.dumps({name: row[name] for name in columns}) + "\n" for row in rows))
    golden = {}
    for name, (student, teacher, own) in CASES.items():
        settings = COMMON | own | {"base_model": f"testdata/{student}", "tokenizer_config": f"testdata/{GEMMA}"}
        dataset: Settings = {"path": "testdata/distil/rows.jsonl", "type": "chat_template"}
        if teacher:
            settings["kd_teacher_model"] = f"testdata/{teacher}"
        else:
            dataset |= {"type": "axolotl.integrations.kd.chat_template", "temperature": GENERATED_AT}
        log = train(load(student), teacher and load(teacher), rows, settings)
        golden[name] = {"settings": settings | {"datasets": [dataset]}, "log": log}
    (OUT / "golden.json").write_text(json.dumps(golden, indent=1) + "\n")


if __name__ == "__main__":
    main()
