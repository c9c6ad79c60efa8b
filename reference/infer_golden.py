"""Write the golden file of internal/infer: how transformers continues a prompt with each tiny model."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

MODELS = Path("internal/model/family/testdata")
GOLDEN = Path("internal/infer/testdata/golden.json")
PROMPT = [1, 17, 5, 30, 8, 21, 3, 33, 12]
NEW_TOKENS = 24


def describe(folder: Path) -> dict[str, Any]:
    """Return the greedy tokens with their log-probabilities, and the loss and the right guesses over the whole text."""
    # Other implementations of attention leave out Gemma 2's cap on the scores, and those of experts need wider ones.
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", experts_implementation="eager")
    model.generation_config.update(eos_token_id=None, pad_token_id=0)
    prompt = torch.tensor([PROMPT])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        use_cache=False,  # with its cache, transformers leaves out Mamba-2's time_step_limit
        output_logits=True,
        return_dict_in_generate=True,
    )
    text = output.sequences[0]
    logits = model(text[None]).logits[0, :-1]
    return {
        "tokens": text[len(PROMPT) :].tolist(),
        "logprobs": [round(float(step.log_softmax(-1).max()), 6) for step in output.logits],
        "loss": float(torch.nn.functional.cross_entropy(logits, text[1:], reduction="sum")),
        "correct": int((logits.argmax(-1) == text[1:]).sum()),
    }


def main() -> None:
    """Write a line for each model."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    folders = sorted(path.parent for path in MODELS.glob("*/config.json"))
    lines = [json.dumps({"model": folder.name, "prompt": PROMPT} | describe(folder)) for folder in folders]
    GOLDEN.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
