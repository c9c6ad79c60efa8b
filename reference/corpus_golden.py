"""Write the golden file of internal/data/corpus: folders of data files, and the rows that datasets finds in each."""

import json
import tempfile
from pathlib import Path
from typing import Any

import datasets

GOLDEN = Path("internal/data/corpus/testdata/folders.jsonl")

# Each file of these folders holds one row, whose text is the file's name.
LAYOUTS = [
    "a.jsonl b.jsonl deep/c.jsonl",
    "train.jsonl test.jsonl",
    "train.jsonl valid.jsonl eval.jsonl extra.jsonl",
    "training.csv dev.csv testing.csv",
    "test_train.jsonl",
    "test_train.jsonl test_test.jsonl",
    "train_val.jsonl test.jsonl",
    "a_train.jsonl train.jsonl training-2.jsonl b.val.jsonl",
    "train1.jsonl train2.jsonl 2test.jsonl",
    "sft_train.jsonl eval_set.jsonl raw.jsonl",
    "pretrain.jsonl contest.jsonl trainer.jsonl",
    "test.jsonl",
    "data.jsonl test.jsonl",
    "data.jsonl data_test.jsonl",
    "train.jsonl Train_old.jsonl test.jsonl",
    "train/a.jsonl train/test.jsonl test/b.jsonl",
    "en/train/a.jsonl fr/train_2/b.jsonl en/my-dev/c.jsonl test.jsonl",
    "train/test/a.jsonl train/b.jsonl",
    "data/train-00000-of-00002.jsonl data/train-00001-of-00002.jsonl data/test-00000-of-00001-ab.jsonl",
    "data/train_sft-00000-of-00001.jsonl data/train-00000-of-00001.jsonl test.jsonl",
    "en/train-00000-of-00001.jsonl en/validation-00000-of-00001.jsonl",
    "train.csv test.csv a.json b.json c.json",
    "train.jsonl a.txt b.txt",
    "train.jsonl train.csv",
    "train.jsonl __old__/train.jsonl .hidden/train.jsonl",
    "train.txt test.txt vocab.txt",
    "wiki.train.txt wiki.valid.txt wiki.test.txt",
    "train_part1.txt train_part2.txt test.txt",
    "train/pos/1.txt train/neg/2.txt test/pos/3.txt unsup/4.txt",
    "train.tsv dev.tsv",
]

PROSE = "one\r\ntwo\r\n\r\nthree\r\n\r\n\r\nfour\r\n"

# The parameters of a card's only configuration, and the files that they apply to.
CARDS: list[tuple[str, dict[str, str]]] = [
    ("sample_by: paragraph", {"a.txt": PROSE, "b.txt": "five\n\n\n\nsix"}),
    ("sample_by: document", {"a.txt": PROSE, "b.txt": "five"}),
    ("keep_linebreaks: true", {"a.txt": "one\r\ntwo"}),
    ("features: [{name: line, dtype: string}]", {"a.txt": "one\n"}),
    ("field: data", {"a.json": '{"about": [{"text": "no"}], "data": [{"text": "a"}, {"text": "b"}], "z": [{}]}'}),
    ("field: data", {"a.json": '{"data": ["a", "b"]}'}),
    ("field: data\nsample_by: document", {"a.csv": "text\na\nb\n"}),
    ("sep: ';'", {"a.csv": "text;b,c,d\na, b;c\n"}),
    ("delimiter: '~'", {"a.csv": "id~text\nx~a,b\n"}),
    ("sep: '\\t'", {"a.csv": "id\ttext\nx\ta,b\n"}),
    ("column_names: [id, text]", {"a.csv": "x,a\ny,text\n"}),
    ("names: [id, text]\nheader: 0", {"a.csv": "key,body\nx,a\n"}),
    ("header: null", {"a.csv": "x,a\ny,b\n"}),
    ("header: 1", {"a.csv": "key,body\n\nid,text\nx,a\n"}),
    ("skiprows: 2", {"a.csv": "key,body\n\nid,text\nx,a\n"}),
    ("quoting: 3", {"a.tsv": 'id\ttext\nx\t"a"\ny\t"b\n'}),
    ("skipinitialspace: true\nencoding: utf-8\nquotechar: '\"'", {"a.csv": "id,text\nx, a\n"}),
    ("data_dir: test_runs", {"test_runs/a.txt": "a", "b.txt": "b"}),
    ("data_dir: en", {"en/data/hard-00000-of-00001.txt": "a", "en/data/train-00000-of-00001.txt": "b"}),
]


def one_row(name: str) -> str:
    """Return the content of a file whose only row is its name."""
    if name.endswith(".txt"):
        return name
    return json.dumps({"text": name}) if ".json" in name else f"text\n{name}\n"


def card(parameters: str) -> str:
    """Return a README.md with one configuration."""
    return "---\nconfigs:\n- config_name: default\n  " + parameters.replace("\n", "\n  ") + "\n---\n"


def load(files: dict[str, str], **options: Any) -> dict[str, Any]:
    """Return the files with each split's rows."""
    with tempfile.TemporaryDirectory() as root:
        for name, content in files.items():
            path = Path(root, "set", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode())
        splits = datasets.load_dataset(f"{root}/set", cache_dir=f"{root}/cache", **options)
        return {"files": files, **options, "splits": {str(name): rows.to_list() for name, rows in splits.items()}}


def main() -> None:
    """Save a line for each folder."""
    datasets.disable_progress_bars()
    folders = [load({name: one_row(name) for name in layout.split()}) for layout in LAYOUTS]
    folders += [load({"README.md": card(parameters), **files}) for parameters, files in CARDS]
    documents = {"README.md": card("sample_by: document"), "a.txt": "a\nb", "c.txt": "c"}
    folders.append(load(documents, data_files=["a.txt"]))
    GOLDEN.parent.mkdir(exist_ok=True)
    GOLDEN.write_text("".join(json.dumps(folder) + "\n" for folder in folders), encoding="utf-8")


if __name__ == "__main__":
    main()
