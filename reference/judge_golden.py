"""Scores some samples with a tiny reward model, as TRL's GRPOTrainer has transformers do it.

Run from the repository root: python reference/judge_golden.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

OUT = Path("internal/run/judge/testdata")
# It ends with the EOS, which is passed over where that is also the padding.
TEMPLATE = (
    "{{ bos_token }}{{ style }}"
    "{% for m in messages %}{{ m.name or m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "name": "Ann", "content": "2+2?"}]
SAMPLES: list[dict[str, Any]] = [
    {"prompt": "The sky is", "completion": " blue."},
    {"prompt": "a", "completion": ""},
    {"messages": QUESTION, "completion": "4"},
    {"messages": QUESTION, "completion": ""},
    {"messages": QUESTION[1:], "completion": " <think>five</think> é"},
]


def score(model: Any, tokenizer: Any) -> list[float]:
    """Returns the score of each sample, from one padded batch."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.config.pad_token_id = tokenizer.pad_token_id
    texts = [
        tokenizer.apply_chat_template(
            [*s["messages"], {"role": "assistant", "content": s["completion"]}], tokenize=False, style="!"
        )
        if "messages" in s
        else s["prompt"] + s["completion"]
        for s in SAMPLES
    ]
    batch = tokenizer(texts, return_tensors="pt", padding=True, padding_side="right", add_special_tokens=False)
    with torch.inference_mode():
        return list(model(**batch).logits[:, 0].tolist())


def main() -> None:
    """Writes the model, whose tokenizer has no padding, another tokenizer that has, and the scores with each."""
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained("internal/config/starter/files/from-scratch/tiny-llama")
    tokenizer.chat_template = TEMPLATE
    shape = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_labels=1, max_position_embeddings=96, initializer_range=0.3, **shape
    )
    model = transformers.LlamaForSequenceClassification(config).eval()
    model.save_pretrained(OUT / "model")
    scores = {}
    for folder, padding in (("model", None), ("padded", "~")):
        tokenizer.pad_token = padding
        tokenizer.save_pretrained(OUT / folder)
        scores[folder] = score(model, tokenizer)
    (OUT / "golden.json").write_text(json.dumps({"samples": SAMPLES, "scores": scores}) + "\n")


if __name__ == "__main__":
    main()
