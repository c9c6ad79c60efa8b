"""Write internal/text/tokenizer/testdata/golden.json: what tokenizers and transformers make of some awkward texts.

Two small vocabularies, byte-level and SentencePiece, are trained on the texts without splitting them, so their merges
cross every kind of boundary and a wrong split shows as wrong ids. Each case then replaces some parts of a
tokenizer.json. The texts are model-written.
"""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

Json = dict[str, Any]

OUTPUT = Path("internal/text/tokenizer/testdata/golden.json")
LIMIT = 6  # max_length for the truncated encodings
MARK = "\u2581"  # SentencePiece's space
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
TEXTS = [
    "",
    " ",
    "It's 1234567 o'clock; we'RE  sure,   they'll've  \n\n gone'\u017f. ",
    "for i in range(10):\r\n\tx -= a--b  # \u00bd \u0663\u0664 \u2167\n",
    "\u65e5\u672c\u8a9e\u3000\ud55c \u1112\u1161\u11ab \u0939\u093f\u0902\u0926\u0940 \U0001f469\u200d\U0001f4bb",
    "a\u00a0b\u0085\u2028 \u200b\ufeffc\x00\x1c\x0b d",
    "cafe\u0301 caf\u00e9 \ufb01n \u212b a\u0323\u0307\u0323 \u32ff",
    "e" + "\u0301\u0323" * 17 + "x",
    "a\U00010940's \U00010940a",
    "<s>a <l> <r>  b<l><r> word sword word_ <s><s>x</s> \ufb01x fix whole",
]
FRAGMENTS = [" ", "  ", "\n", "\t", "-", "--", "a", "the", "'s", "'T", "7", "42", "!", "\u00e9", "<s>", "<r>", "word"]


def texts() -> list[str]:
    """Return the fixed texts and some seeded mixtures of fragments."""
    rng = random.Random(0)
    return TEXTS + ["".join(rng.choices(FRAGMENTS, k=10)) for _ in range(8)]


def train() -> Json:
    """Return the tokenizer.json that the cases start from. Its last token is one that no merge makes."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=520, max_token_length=5, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts(), trainer)
    base: Json = json.loads(tokenizer.to_str())
    base["model"]["vocab"]["\u0120whole"] = len(base["model"]["vocab"])
    base["pre_tokenizer"] = byte_level()
    return base


def sentencepiece_model() -> Json:
    """Return a BPE model that falls back to bytes. Some of its merges join a word to the next, as Gemma's do."""
    tokenizer = Tokenizer(models.BPE())
    byte_tokens = [f"<0x{b:02X}>" for b in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=400, max_token_length=5, special_tokens=["<unk>", *byte_tokens], show_progress=False
    )
    marked = [text.encode("ascii", "ignore").decode().replace(" ", MARK) for text in texts()]
    tokenizer.train_from_iterator(marked, trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    return model | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}


def byte_level(*, prefix: bool = False, regex: bool = True) -> Json:
    """Return a ByteLevel component."""
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def steps(*members: Json) -> Json:
    """Return the part that pre-tokenises by the members in turn."""
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(members)}}


def split(pattern: Json, behavior: str, *, invert: bool = False) -> Json:
    """Return the part that splits by a pattern alone."""
    return steps({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}, byte_level(regex=False))


def added(content: str, *options: str) -> Json:
    """Return an added token with the named options on. The library assigns its id."""
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {flag: flag in options for flag in flags}


def template(first: int, *pieces: str) -> Json:
    """Return the parts that add <s> and </s>, whose ids start at first, as the pieces say."""
    single = [{"Sequence" if p == "A" else "SpecialToken": {"id": p, "type_id": 0}} for p in pieces]
    tokens = {t: {"id": t, "ids": [first + i], "tokens": [t]} for i, t in enumerate(["<s>", "</s>"])}
    processor = {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}
    return {
        "added_tokens": [added(t, "special") for t in tokens],
        "post_processor": {"type": "Sequence", "processors": [byte_level(), processor]},
    }


def variants(model: Json) -> dict[str, Json]:
    """Return the parts that each case replaces. Those under "model" replace single fields of it."""
    size = len(model["vocab"])
    digits = {"type": "Digits", "individual_digits": True}
    few = {"vocab": {"a": 0, "t": 1, "e": 2, "?": 3, "te": 4, "a?": 5}, "merges": [["t", "e"], ["a", "?"]]}
    cases: dict[str, Json] = {
        "gpt2": {"model": {"merges": [" ".join(pair) for pair in model["merges"]]}},
        "smollm2": steps(digits, byte_level()),
        "llama3": split({"Regex": LLAMA3_PATTERN}, "Isolated")
        | template(size, "<s>", "A")
        | {"model": {"ignore_merges": True}},
        "bos and eos": template(size, "<s>", "A", "</s>"),
        "digit runs, prefix space": steps(digits | {"individual_digits": False}, byte_level(prefix=True)),
        "digits after bytes": steps(byte_level(), digits),
        "digits from the right": split({"Regex": r"\d{1,3}(?=(?:\d{3})*\b)"}, "Isolated"),
        "word boundaries": split({"Regex": r".\b"}, "MergedWithPrevious"),
        "punctuation": steps({"type": "Punctuation", "behavior": "Contiguous"}, byte_level(regex=False)),
        "empty matches": split({"Regex": "-*"}, "MergedWithNext"),
        "lines": split({"Regex": r"^\s|.$"}, "Isolated"),
        "missing characters": {"model": few, "decoder": None},
        "unk": {"model": few | {"unk_token": "?"}},
        "fused unk": {"model": few | {"unk_token": "?", "fuse_unk": True}},
        "added tokens": {
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]},
            "added_tokens": [
                added("<s>", "special"),
                added("<s><s>"),
                added("<l>", "lstrip"),
                added("<r>", "rstrip", "special"),
                added("word", "single_word"),
                added("fix", "normalized"),
                added("  ", "normalized"),
                added("\t"),
            ],
        },
    }
    for behavior in BEHAVIORS:
        cases[behavior] = split({"String": "-"}, behavior)
        cases[f"{behavior}, inverted"] = split({"Regex": r"\s|\d"}, behavior, invert=True)
    for form in ["NFC", "NFD", "NFKC", "NFKD"]:
        cases[form] = {"normalizer": {"type": form}}
    return cases


def sentencepiece_variants(model: Json) -> dict[str, Json]:
    """Return the parts of the cases that start from the SentencePiece model."""
    mark = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
    unmark = [
        {"type": "Replace", "pattern": {"String": MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    bare: Json = template(len(model["vocab"]), "<s>", "A") | {
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": [*unmark, strip]},
    }
    llama2 = bare | {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARK}, mark]}}
    metaspace: Json = {"type": "Metaspace", "replacement": MARK}
    some_bytes = {"a": 0, "<unk>": 1, "<0x0A>": 2, "<0xC3>": 3, "<0x65>": 4}
    cases: dict[str, Json] = {
        "llama2": llama2,
        "mistral": bare | {"pre_tokenizer": metaspace | {"prepend_scheme": "first", "split": False}},
        "phi3": llama2 | {"added_tokens": [*bare["added_tokens"], added("<r>", "rstrip"), added("word", "normalized")]},
        "gemma": bare
        | {
            "normalizer": mark,
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"String": " "},
                "behavior": "MergedWithPrevious",
                "invert": False,
            },
            "decoder": {"type": "Sequence", "decoders": unmark},
        },
        "missing bytes": {"pre_tokenizer": None, "decoder": None, "model": {"vocab": some_bytes, "merges": []}},
    }
    schemes: dict[str, Json] = {
        "always": {"prepend_scheme": "always", "split": True},
        "never": {"prepend_scheme": "never", "split": True},
        "older": {"add_prefix_space": True},
    }
    for name, fields in schemes.items():
        cases[f"Metaspace {name}"] = bare | {"pre_tokenizer": metaspace | fields, "decoder": metaspace | fields}
    return cases


def folders(size: int) -> dict[str, tuple[Json, Json]]:
    """Return, for each case that transformers loads, the parts it replaces and the files beside tokenizer.json."""
    fast = {"tokenizer_class": "PreTrainedTokenizerFast"}
    names = fast | {"bos_token": "<s>", "eos_token": "</s>"}
    left = {"content": "<l>", "lstrip": True, "rstrip": False, "normalized": False, "single_word": False}
    listed = {"added_tokens_decoder": {str(size + 2): left | {"special": True}}}
    token_map = {"special_tokens_map.json": {"eos_token": left, "pad_token": "<r>"}}
    bos = template(size, "<s>", "A")
    return {
        "add_bos_token true": ({}, {"tokenizer_config.json": names | {"add_bos_token": True, "add_eos_token": True}}),
        "add_bos_token false": (bos, {"tokenizer_config.json": names | {"add_bos_token": False}}),
        "token map wins": (bos, {"tokenizer_config.json": names} | token_map),
        "listed tokens win": (bos, {"tokenizer_config.json": names | listed} | token_map),
        "objects and extras": (
            {},
            {
                "tokenizer_config.json": fast
                | {"bos_token": None, "eos_token": left | {"__type": "AddedToken"}, "extra_special_tokens": ["<r>"]}
            },
        ),
    }


def apply(base: Json, parts: Json) -> str:
    """Return the text of base with some parts replaced."""
    return json.dumps(base | parts | {"model": base["model"] | parts.get("model", {})})


def library_case(base: Json, name: str, parts: Json) -> Json:
    """Return what the tokenizers library does with a case."""
    tokenizer = Tokenizer.from_str(apply(base, parts))
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts()]
    tokenizer.enable_truncation(LIMIT)
    inputs = [tokenizer.encode(text).ids for text in texts()]
    return {
        "name": name,
        "parts": parts,
        "ids": ids,
        "inputs": inputs,
        "decoded": [tokenizer.decode(row, skip_special_tokens=False) for row in inputs],
        "skipped": [tokenizer.decode(row, skip_special_tokens=True) for row in inputs],
    }


def transformers_case(base: Json, name: str, parts: Json, files: Json) -> Json:
    """Return what AutoTokenizer does with a folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(apply(base, parts))
        for file, content in files.items():
            Path(folder, file).write_text(json.dumps(content))
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(texts(), truncation=True, max_length=LIMIT)["input_ids"]
    return {
        "name": name,
        "parts": parts,
        "files": files,
        "ids": tokenizer(texts(), add_special_tokens=False)["input_ids"],
        "inputs": inputs,
        "decoded": [tokenizer.decode(row) for row in inputs],
        "skipped": [tokenizer.decode(row, skip_special_tokens=True) for row in inputs],
        "named": [tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id],
    }


def main() -> None:
    """Write the golden file, a case to a line."""
    base = train()
    cases = [library_case(base, name, parts) for name, parts in variants(base["model"]).items()]
    cases += [transformers_case(base, name, *case) for name, case in folders(len(base["model"]["vocab"])).items()]
    pieces = base | {"model": sentencepiece_model()}
    for name, parts in sentencepiece_variants(pieces["model"]).items():
        cases.append(library_case(pieces, name, parts) | {"sentencepiece": True})
    starts = {"base": base, "sentencepiece": pieces["model"]}
    head = json.dumps({"limit": LIMIT, "texts": texts()} | starts, separators=(",", ":"))
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(f'{head[:-1]},"cases":[\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
