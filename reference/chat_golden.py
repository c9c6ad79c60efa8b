"""Write internal/text/chat/testdata: a small tokenizer, and the ids that transformers gives some conversations.

Every built-in template is rendered, and some that use the corners of Jinja. The conversations are model-written.
"""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

OUTPUT = Path("internal/text/chat/testdata")
TEMPLATES = Path("internal/text/chat/templates")
SPECIAL = ["<s>", "</s>", "<unk>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>", "<|end|>"]
KWARGS = {"style": "terse", "limit": 3}
ARGUMENTS = {"when": "noon", "n": 12, "ratio": 1.0, "tiny": 1e-7, "at": {"z": None, "a": [True, "caf\u00e9 <\"&'>\n"]}}
TOOL = {"type": "function", "function": {"name": "tide", "description": "High tide", "parameters": {"type": "object"}}}
CORNERS = {
    "white space": (
        "  {% for m in messages %}\r\n\t{# a comment with {{ and ' #}\r\n"
        "  {{ m.role }} {{- ': ' -}}  {{ m.content }}\r\n"
        "    {%+ if loop.last +%}\r\n{{ eos_token }}{% endif -%}  \r\n{% endfor %}\r\n"
        "{% raw %} {{ __kept }} {% for %}{% endraw %}\n\n"
    ),
    "loop controls and generation": (
        "{% for m in messages %}{% if m.role == 'system' %}{{ m.content }}{% continue %}{% endif %}"
        "{% if loop.index > 50 %}{% break %}{% endif %}{{ m.role | upper }}\n"
        "{% generation %}\n{{ m.content.replace('e', '}}').strip() }}{{ eos_token }}{% endgeneration %}\n{% endfor %}"
    ),
    "variables": (
        "{{ bos_token }}{{ unk_token }}{{ pad_token is defined }} {{ documents }} {{ tools is none }} {{ style }}"
        "{{ limit + 1 }} {{ strftime_now('%Y') | length }} {{ range(5, 0, -2) | join('-') }}"
        "{% set a, b = 1, -2 %}{{ a if b > 0 else b }}{% set ns = namespace(n=0) %}"
        "{% for m in messages %}{% set ns.n = ns.n + 1 %}{{ ns.n }}{{ m.content }}{{ eos_token }}{% endfor %}"
    ),
    "sorted keys": (
        "{% set d = {'b': 1, 'C': 2, 'a': 3} %}{% for items in [d | dictsort, d | dictsort(true, reverse=true)] %}"
        "{% for key, value in items %}{{ key }}{{ value }}{% endfor %}{% endfor %}"
        "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    ),
    "macros and JSON": (
        "{% macro show(value, depth=2) %}{{ value | tojson(indent=depth) | indent(1) }}{% endmacro %}"
        "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}{{ show(call.function) }}"
        "{% for key, value in call.function.arguments | items %}{{ key }}={{ value }};{% endfor %}{% endfor %}"
        "{{ eos_token }}{% endfor %}{{ (tools or []) | map(attribute='function') | list | tojson(sort_keys=true) }}"
    ),
}


def say(role: str, content: str, **more: object) -> Json:
    """Return a message."""
    return {"role": role, "content": content} | more


def rows() -> list[Json]:
    """Return the conversations. The last has tool calls."""
    calls = [
        {"type": "function", "function": {"name": "tide", "arguments": arguments}, "id": f"call0000{i}"}
        for i, arguments in enumerate([ARGUMENTS, {}])
    ]
    results = [say("tool", "12:40", tool_call_id=call["id"]) for call in calls]
    question, answer = say("user", " When is\u00a0high tide?\n"), say("assistant", "\nAt noon. \U0001f30a ")
    return [
        {"messages": [question, answer]},
        {"messages": [say("system", "Be brief."), question, answer, say("user", "Say yes"), say("assistant", "yes")]},
        {"messages": [question, say("assistant", "<think>\nmoon\n</think>\n\nNoon.")] * 2},
        {"messages": [question, say("assistant", "", tool_calls=calls), *results, answer], "tools": [TOOL]},
    ]


def make_tokenizer() -> PreTrainedTokenizerFast:
    """Return a byte-level tokenizer that adds no special tokens itself."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([json.dumps(row) for row in rows()], trainer)
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    (OUTPUT / "tokenizer.json").write_text(tokenizer.to_str() + "\n")
    (OUTPUT / "tokenizer_config.json").write_text(json.dumps(names) + "\n")
    wrap: Any = PreTrainedTokenizerFast
    wrapped: PreTrainedTokenizerFast = wrap(tokenizer_object=tokenizer, **names)
    return wrapped


def encode(tokenizer: PreTrainedTokenizerFast, template: str, row: Json) -> list[int] | None:
    """Return the ids of a row, or None if the template refuses it or cannot show its calls, tools or reasoning."""
    if "tools" in row and "tool_calls" not in template:
        return None
    apply: Any = tokenizer.apply_chat_template
    try:
        ids = list(apply(row["messages"], tools=row.get("tools"), chat_template=template, **KWARGS)["input_ids"])
    except Exception as error:
        if type(error).__name__ != "TemplateError":  # what raise_exception raises
            raise
        return None
    lost = any(text in json.dumps(row) and text not in tokenizer.decode(ids) for text in ["High tide", "moon"])
    return None if lost else ids


def read_template(name: str) -> str:
    """Return a built-in template, with any that it includes."""
    text = (TEMPLATES / f"{name}.jinja").read_text()
    return re.sub(r'\{%- include "(\w+)" %}\n', lambda line: read_template(line[1]), text)


def main() -> None:
    """Write the golden file, a template to a line."""
    OUTPUT.mkdir(exist_ok=True)
    tokenizer = make_tokenizer()
    built_in = {path.stem: read_template(path.stem) for path in sorted(TEMPLATES.glob("*.jinja"))}
    cases = [
        {"name": name, "jinja": CORNERS.get(name), "ids": [encode(tokenizer, template, row) for row in rows()]}
        for name, template in (built_in | CORNERS).items()
    ]
    head = json.dumps({"kwargs": KWARGS, "rows": rows()}, separators=(",", ":"))
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (OUTPUT / "golden.json").write_text(f'{head[:-1]},"cases":[\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
