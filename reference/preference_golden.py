"""Write internal/data/dataset/testdata: model-written rows of preference data, and the ids that TRL gives them."""

import json
import tempfile
from pathlib import Path
from typing import Any

import datasets
import transformers
import trl

OUTPUT = Path("internal/data/dataset/testdata")
CHAT = Path("internal/text/chat")

Row = dict[str, Any]


def say(role: str, content: str) -> Row:
    """Return a message."""
    return {"role": role, "content": content}


TALK = [say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello"), say("user", "When is high tide?")]
GOOD, BAD = say("assistant", "At noon, café time."), say("assistant", "At night.")
PAIRS: list[Row] = [
    {"prompt": "When is high tide?", "chosen": " At noon.", "rejected": " At night.</s>"},
    {"prompt": "It is the assist", "chosen": "ant", "rejected": "!"},  # one answer's first token spans the prompt's end
    {"chosen": "High tide is at noon.", "rejected": "High tide is late."},
    {"chosen": "A café", "rejected": "A cafè"},
    {"chosen": "At noon", "rejected": "At noon, or later"},
    {"prompt": TALK, "chosen": [GOOD], "rejected": [BAD]},
    {"chosen": [*TALK, GOOD], "rejected": [*TALK, BAD]},
]
VERDICTS: list[Row] = [
    {"prompt": "It is the assist", "completion": "ant", "label": True},
    {"prompt": TALK, "completion": [BAD], "label": False},
]


def prepare(name: str, row: Row, tokenizer: object) -> Row:
    """Return a row as the trainer of that name prepares it."""
    config = transformers.LlamaConfig(hidden_size=8, num_attention_heads=1, num_hidden_layers=1, num_labels=1)
    config.vocab_size, config.intermediate_size = 400, 8
    models: Row = {"model": transformers.LlamaForSequenceClassification(config)}
    if name != "Reward":
        models = {key: transformers.LlamaForCausalLM(config) for key in ("model", "ref_model")}
    with tempfile.TemporaryDirectory() as folder:
        args = getattr(trl, f"{name}Config")(folder, use_cpu=True, bf16=False, report_to=[])
        rows = datasets.Dataset.from_list([row, row])
        trainer = getattr(trl, f"{name}Trainer")(**models, args=args, train_dataset=rows, processing_class=tokenizer)
    prepared: Row = trainer.train_dataset[0]
    return prepared


def main() -> None:
    """Write the golden file, a case to a line."""
    datasets.disable_progress_bars()
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(CHAT / "testdata", pad_token="<unk>")
    tokenizer.chat_template = (CHAT / "templates/chatml.jinja").read_text()
    lines = []
    for name, rows, sides in [
        ("DPO", PAIRS, ["chosen", "rejected"]),
        ("Reward", PAIRS, ["chosen", "rejected"]),
        ("KTO", VERDICTS, ["completion"]),
    ]:
        for row in rows:
            prepared = prepare(name, row, tokenizer)
            answers = [prepared[f"{side}_ids"] for side in sides]
            case = {"trainer": name, "row": row, "prompt": prepared.get("prompt_ids", []), "answers": answers}
            lines.append(json.dumps(case, separators=(",", ":")))
    OUTPUT.mkdir(exist_ok=True)
    (OUTPUT / "trl.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
