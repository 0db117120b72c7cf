"""Run by test_nanoseconds.py, in an empty folder and with the import of pandas blocked."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.cache.store import open_store
from shardwright.display.card import card
from shardwright.export.exporting import export
from support.jobs import build

COUNT, TEXT = 1_700_000_000_123_456_789, "2023-11-14T22:13:20.123456789"
NANOS = pa.timestamp("ns")
TABLE = pa.table(
    {
        "seen": pa.array([COUNT, 1000, -1, None], NANOS),
        "zoned": pa.array([COUNT] * 4, pa.timestamp("ns", "Europe/Oslo")),
        "took": pa.array([1_000_000_001, -1, 0, None], pa.duration("ns")),
        "clock": pa.array([1, 2, 3, None], pa.time64("ns")),
        "events": pa.array([[{"at": COUNT}], [], [None], None], pa.list_(pa.struct({"at": NANOS}))),
        "by_name": pa.array([[("a", COUNT)], [], None, None], pa.map_(pa.string(), NANOS)),
        "input_ids": [[1], [2], [3], [4]],
    }
)


def built(*steps, **source):
    job = {"source": {"paths": "a.parquet", **source}, "steps": list(steps), "output": "cache"}
    build(job)
    return pa.concat_tables(sw.open_dataset("cache").batches(9, format="arrow"))


with pytest.raises(ModuleNotFoundError):
    import pandas  # noqa: F401
pq.write_table(TABLE, "a.parquet")

for format in ("python", "numpy", "arrow", "polars"):
    assert built({"map": {"fn": lambda batch: batch, "batched": True, "format": format}}) == TABLE
copied = built({"map": lambda row: {f"{name}2": row[name] for name in TABLE.column_names[:5]}})
assert copied.columns[7:] == TABLE.columns[:5]
later = built({"map": lambda row: {"zoned": row["zoned"] + timedelta(seconds=1), "year": row["zoned"].year}})
assert (later["zoned"][0].value, later["year"][0].as_py()) == (COUNT + 10**9, 2023)
assert built({"filter": lambda row: row["zoned"] > datetime(2023, 1, 1, tzinfo=UTC)}) == TABLE
assert built({"filter": f"seen = '{TEXT}'"}, {"dedup": {"column": "by_name"}}) == TABLE[:1]
declared = built(types={"seen": "string", "events": "list<struct<at: timestamp[ns], n: int8>>"})
assert (declared["seen"][0].as_py(), declared["events"][0][0]["at"].value) == (TEXT, COUNT)

manifest = build({"source": "a.parquet", "output": "cache"})._manifest
assert TEXT[11:] in "".join(card(open_store("cache"), manifest))
dataset = sw.open_dataset("cache")
assert dataset[0]["seen"].isoformat() == next(iter(dataset))["events"][0]["at"].isoformat() == TEXT
for format in ("python", "numpy", "polars"):
    assert len(next(iter(dataset.batches(9, format=format)))["zoned"]) == 4
assert (
    next(iter(dataset.map(lambda row: {"copy": row["seen"]}).batches(9, format="arrow")))["copy"]
    == TABLE["seen"]
)

for format in ("parquet", "jsonl", "npy", "megatron"):
    assert export("cache", format, format).rows == 4
assert pq.read_table("parquet/data") == TABLE
first = {
    "seen": TEXT,
    "zoned": "2023-11-14T23:13:20.123456789+01:00",
    "took": "PT1.000000001S",
    "clock": "00:00:00.000000001",
    "events": [{"at": TEXT}],
    "by_name": [["a", TEXT]],
    "input_ids": [1],
}
assert json.loads(next(Path("jsonl/data").iterdir()).read_text().splitlines()[0]) == first

Path("job.yaml").write_text("{source: a.parquet, output: cache}")
shown = subprocess.check_output([sys.executable, "-m", "shardwright", "preview", "job.yaml", "--json"])
assert json.loads(shown.splitlines()[0]) == first
