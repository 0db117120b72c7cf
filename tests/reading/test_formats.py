import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.reading.rows import stored
from support.caches import make_cache, numbered

META = [{"a": 2**70}, [1, "two"], "text", None]
COLUMNS = {
    "id": pa.array([0, 1, 2, 3], pa.int16()),
    "large": [2**62 + 1, None, 3, 4],
    "score": pa.array([0.5, 1.5, 2.5, 3.5], pa.float32()),
    "flag": [True, False, True, True],
    "text": ["é", "", "c", "dd"],
    "blob": [b"\x00", b"", None, b"d"],
    "pair": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]],
    "ragged": [[1], [], [2, 3], [4]],
    "holes": [[2**62 + 1, None], None, [], [1]],
    "turns": [[{"role": "user", "n": 2**62 + 1}], [], [{"role": None, "n": None}], []],
    "when": pa.array([datetime.datetime(2020, 1, day) for day in range(1, 5)], pa.timestamp("us", "UTC")),
    "price": [decimal.Decimal("1.10")] * 4,
    "nothing": pa.nulls(4),
    "meta": pa.array([value and json.dumps(value) for value in META], pa.json_()),
}
ROWS = [row | {"meta": meta} for row, meta in zip(pa.table(COLUMNS).to_pylist(), META, strict=True)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    table = pa.table(COLUMNS)
    return sw.open_dataset(make_cache(tmp_path_factory.mktemp("cache"), [table[:2], table[2:]]))


def plain(value):
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


ROUTES = {
    "stored": lambda ds: ds,
    "scattered": lambda ds: ds.select([3, 0, 2, 1, 0, 0]),
    "mixed": lambda ds: sw.interleave([ds.skip(2), ds]),
    "mapped": lambda ds: ds.map(lambda row: {"id": row["id"]}),
    "mapped in batches": lambda ds: ds.map(lambda batch: batch, batched=True),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("format", ["python", "numpy", "torch", "pandas", "arrow", "polars"])
def test_no_format_changes_a_value(ds, route, format):
    for batch in ROUTES[route](ds).batches(3, format=format):
        if format == "arrow":
            assert batch.schema == ds.schema
            batch.validate(full=True)
        if format in ("arrow", "polars"):
            batch = batch.to_pydict() if format == "arrow" else batch.to_dict(as_series=False)
            batch["meta"] = [text and json.loads(text) for text in batch["meta"]]
        rows = [ROWS[number] for number in plain(batch["id"])]
        assert {name: plain(batch[name]) for name in batch} == {n: [row[n] for row in rows] for n in COLUMNS}


def test_numbers_become_arrays_that_can_be_written_to(ds):
    for batch in next(ds.batches(2, "numpy")), next(ds.shuffle().batches(2, "numpy")):
        assert (batch["pair"].shape, batch["score"].dtype, batch["text"].dtype) == (
            (2, 2),
            np.float32,
            object,
        )
        batch["pair"][:] = 0
    assert list(ds) == ROWS


def test_arrays_and_tensors_from_a_map_are_stacked(ds):
    import torch

    mapped = ds.map(
        lambda row: {"image": np.ones((2, 3), np.uint8), "noise": torch.zeros(5), "any": object()}
    )
    batch = next(mapped.batches(4, "torch"))
    assert (batch["image"].shape, batch["image"].dtype, batch["noise"].shape) == (
        (4, 2, 3),
        torch.uint8,
        (4, 5),
    )
    with pytest.raises(sw.ShardwrightError, match="column 'any'"):
        next(mapped.batches(4, "arrow"))


def test_map_that_changes_its_argument_changes_the_row_and_not_the_cache(ds):
    grown = ds.map(lambda row: row["ragged"].append(9)).select_columns(["ragged"])
    for _ in range(2):
        assert next(grown.batches(2, "arrow")).to_pydict() == {"ragged": [[1, 9], [9]]}


@pytest.mark.parametrize("result", [{"id": [1]}, {"id": 5}, {"id": "abcd"}, [1, 2, 3, 4]])
def test_batched_map_cannot_make_the_length_untrue(ds, result):
    with pytest.raises(sw.ShardwrightError, match="map returned"):
        list(ds.map(lambda batch: result, batched=True))


def test_mixture_has_every_column_in_a_type_that_holds_it(ds, tmp_path):
    other = sw.open_dataset(make_cache(tmp_path, pa.table({"id": [2**40], "extra": ["x"], "meta": [7]})))
    both = sw.concat([ds.take(1), other]).select_columns(["extra", "id", "meta"])
    assert list(both) == [{"extra": None, "id": 0, "meta": META[0]}, {"extra": "x", "id": 2**40, "meta": 7}]
    assert both.schema == next(both.batches(1, "arrow")).schema


def test_mixture_refuses_to_round_or_retype_a_value(ds, tmp_path):
    floats = sw.open_dataset(make_cache(tmp_path / "floats", pa.table({"large": [0.5]})))
    with pytest.raises(sw.ShardwrightError, match="'large'"):
        list(sw.concat([ds, floats]))
    with pytest.raises(sw.ShardwrightError, match="'text' is string in one dataset and int64"):
        sw.concat([ds, sw.open_dataset(make_cache(tmp_path / "numbers", pa.table({"text": [1]})))])


def test_batch_of_large_rows_is_chunked_below_the_offset_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_OFFSET_LIMIT", 1_000_000)
    monkeypatch.setattr(stored, "_CHUNK_BYTES", 1_000_000)
    ds = sw.open_dataset(make_cache(tmp_path, numbered([4], text_bytes=100_000), block_bytes=100_000))
    for batch in ds.select([3, 3, 0, 1] * 20).batches(40, "arrow"):
        assert [text[:5] for text in batch["text"].to_pylist()] == ["row 3", "row 3", "row 0", "row 1"] * 10
        assert max(chunk.nbytes for chunk in batch["text"].chunks) <= 1_000_000
