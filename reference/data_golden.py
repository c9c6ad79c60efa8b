"""Write the golden files of internal/format/parquet: one table in many encodings, one with JSON, and their rows."""

import datetime
import json
import random
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

TESTDATA = Path("internal/format/parquet/testdata")
ROWS = 40

CALL = pa.struct([("name", pa.string()), ("args", pa.list_(pa.int64()))])
SCHEMA = pa.schema(
    [
        pa.field("id", pa.int32(), nullable=False),
        ("text", pa.string()),
        ("input_ids", pa.list_(pa.int64())),
        ("messages", pa.list_(pa.struct([("role", pa.string()), ("train", pa.bool_()), ("calls", pa.list_(CALL))]))),
        ("grid", pa.list_(pa.list_(pa.int32()))),
        ("scores", pa.map_(pa.string(), pa.float64())),
        ("share", pa.float32()),
        ("big", pa.uint64()),
        ("day", pa.date32()),
    ]
)

SMALL_PAGES = {"row_group_size": 25, "data_page_size": 64, "write_batch_size": 8}
DELTAS = {
    "id": "DELTA_BINARY_PACKED",
    "text": "DELTA_BYTE_ARRAY",
    "input_ids.list.element": "DELTA_BINARY_PACKED",
    "messages.list.element.role": "DELTA_LENGTH_BYTE_ARRAY",
    "share": "BYTE_STREAM_SPLIT",
    "big": "DELTA_BINARY_PACKED",
}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "plain": {"compression": "none", "use_dictionary": False, "use_compliant_nested_type": False},
    "gzip": {"compression": "gzip", "write_page_checksum": True, **SMALL_PAGES},
    "brotli": {"compression": "brotli"},
    "lz4": {"compression": "lz4"},
    "zstd_v2": {"compression": "zstd", "data_page_version": "2.0", **SMALL_PAGES},
    "delta_v2": {"compression": "none", "data_page_version": "2.0", "use_dictionary": False, "column_encoding": DELTAS},
}


def make_row(i: int, rng: random.Random) -> dict[str, Any]:
    """Return a row with nulls and empty lists at every level."""

    def maybe(value: object) -> object:
        return None if rng.random() < 0.2 else value

    def few() -> range:
        return range(rng.randrange(4))

    def message() -> object:
        calls = [{"name": maybe("f"), "args": maybe([maybe(n) for n in few()])} for _ in few()]
        role = rng.choice(["user", "assistant"])
        return maybe({"role": role, "train": maybe(rng.random() < 0.5), "calls": maybe(calls)})

    return {
        "id": i * i - 500,
        "text": maybe(rng.choice(["", f'row "{i}"\n', f"row é{i}\U0001f41f"])),
        "input_ids": maybe([rng.randrange(-100, 70000) for _ in range(rng.randrange(24))]),
        "messages": maybe([message() for _ in few()]),
        "grid": maybe([maybe(list(few())) for _ in few()]),
        "scores": maybe({f"k{n}": maybe(n / 2) for n in few()}),
        "share": maybe(i / 8),
        "big": maybe(rng.randrange(2**64)),
        "day": maybe(datetime.date(1969, 12, 1) + datetime.timedelta(i)),
    }


def without_null_fields(value: object) -> object:
    """Drop the null fields of structs, as the reader does."""
    if isinstance(value, list):
        return [without_null_fields(item) for item in value]
    if isinstance(value, dict):
        return {key: without_null_fields(item) for key, item in value.items() if item is not None}
    return value


def write_json_columns() -> None:
    """Save a table with JSON at each depth as datasets does, and again with only its types or only its features."""
    rows = [
        {
            "tools": [{"name": "tide/\u00e9", "needs": {"port": None}}, None, "plain"],
            "extra": {"depth": 1.5},
            "turns": [{"content": '{"kept": "as text"}', "calls": [{"arguments": {"knots": [1, 2]}}]}],
        },
        {"tools": [], "extra": None, "turns": [{"content": "[]", "calls": [{"arguments": [True]}]}]},
    ]
    turn = {"content": datasets.Value("string"), "calls": datasets.LargeList({"arguments": datasets.Json()})}
    features = {"tools": datasets.List(datasets.Json()), "extra": datasets.Json(), "turns": datasets.List(turn)}
    written = datasets.Dataset.from_list(rows, features=datasets.Features(features))
    written.to_parquet(TESTDATA / "json.parquet")
    (TESTDATA / "json.jsonl").write_text("".join(json.dumps(row) + "\n" for row in written), encoding="utf-8")
    table = pq.read_table(TESTDATA / "json.parquet")
    pq.write_table(table, TESTDATA / "json_by_type.parquet", store_schema=False)
    strings = pa.Table.from_pylist(table.to_pylist(), metadata=table.schema.metadata)
    pq.write_table(strings, TESTDATA / "json_by_features.parquet")


def main() -> None:
    """Save each variant, and the rows that all of them hold."""
    TESTDATA.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    rows = [make_row(i, rng) for i in range(ROWS)]
    table = pa.Table.from_pylist(rows, SCHEMA)
    for name, options in VARIANTS.items():
        pq.write_table(table, TESTDATA / f"{name}.parquet", store_schema=False, **options)
    with (TESTDATA / "rows.jsonl").open("w", encoding="utf-8") as out:
        for row in rows:
            row["messages"] = without_null_fields(row["messages"])
            print(json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=str), file=out)
    zeros = pa.table({"input_ids": pa.ListArray.from_arrays([0, 1 << 21], pa.repeat(0, 1 << 21))})
    pq.write_table(zeros, TESTDATA / "huge_row.parquet", store_schema=False)
    write_json_columns()


if __name__ == "__main__":
    main()
