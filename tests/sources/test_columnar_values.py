"""Values that Parquet and Arrow files hold in unusual ways."""

import json
import struct
from datetime import datetime
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.errors import BadFile
from shardwright.sources.formats import parquet, parquet_batches
from support.jobs import build, rows_of, write_jsonl
from support.sources import blocks_of, load
from support.steps import job_of

NEVER, FIRST, USUAL = datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), datetime(2021, 5, 4)
FINE = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))


def as_int96(path, columns, **options):
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False, **options
    )
    return path


@pytest.mark.parametrize("shard_size", [1, 1 << 30])
def test_int96_dates_never_wrap_wherever_the_far_one_lies(tmp_path, shard_size):
    times = [USUAL] * 40 + [NEVER, None, FIRST] + [USUAL] * 40
    columns = {"n": range(83), "until": times, "spans": [[{"to": when}] for when in times]}
    as_int96(tmp_path / "a.parquet", columns, row_group_size=30)
    as_int96(tmp_path / "b.parquet", {"until": [USUAL]})
    with blocks_of(500):
        rows = load(tmp_path, shard_size).rows
    assert rows == [*pa.table(columns).to_pylist(), {"n": None, "until": USUAL, "spans": None}]


def test_int96_keeps_its_nanoseconds_beside_a_column_of_far_dates(tmp_path):
    loaded = load(as_int96(tmp_path / "a.parquet", {"seen": FINE, "until": [NEVER], "usual": [USUAL]}))
    assert loaded.rows == [{"seen": FINE[0].as_py(), "until": NEVER, "usual": USUAL}]
    assert list(loaded.types.values()) == ["timestamp[ns]", "timestamp[us]", "timestamp[ns]"]


@pytest.mark.parametrize("in_one_value", [False, True])
def test_nanoseconds_and_far_dates_in_one_column_are_refused_until_its_type_is_declared(
    tmp_path, in_one_value
):
    (data := tmp_path / "data").mkdir()
    path = as_int96(data / "a.parquet", {"t": [NEVER]}, compression="none")
    if in_one_value:
        last = 86_400 * 10**9 - 1
        path.write_bytes(path.read_bytes().replace(struct.pack("<q", last - 999), struct.pack("<q", last)))
    else:
        as_int96(data / "b.parquet", {"t": FINE})
    with pytest.raises(sw.ShardwrightError, match=r"column 't'.*timestamp\[us\] in source.types"):
        build({"source": data, "output": tmp_path / "cache"})
    assert load(data, types={"t": "timestamp[us]"}).rows[0] == {"t": NEVER}


def nulls(arrow):
    return pa.nulls(2, arrow)


@pytest.mark.parametrize(
    ("empty", "values"),
    [
        (nulls(pa.float64()), pa.array(["late"])),
        (nulls(pa.float64()), pa.array([2**60 + 1])),
        (nulls(pa.string()), pa.array([USUAL])),
        (nulls(pa.int32()), pa.array([[{"a": True}]])),
        (nulls(pa.json_()), pa.array([1])),
        (nulls(pa.struct({"a": pa.int8()})), pa.array(["x"])),
        (nulls(pa.string()).dictionary_encode(), pa.array([0.5], pa.float32())),
        (pa.array([[], [None]], pa.list_(pa.float64())), pa.array([["x"]])),
        (
            pa.array([[None]], pa.list_(pa.float64(), 1)),
            pa.array([[{"a": 1}]], pa.list_(pa.struct({"a": pa.int8()}), 1)),
        ),
        (pa.array([{"a": None}], pa.struct({"a": pa.float64()})), pa.array([{"a": "x"}])),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_column_of_only_nulls_takes_the_type_of_the_other_files(tmp_path, empty, values, order):
    columns = [empty, values][::order]
    result = build(job_of(tmp_path, [pa.table({"x": column}) for column in columns]))
    assert sw.open_dataset(result.output).schema.types == [values.type]
    assert [row["x"] for row in rows_of(result.output)] == [
        v for column in columns for v in column.to_pylist()
    ]
    assert result.notes == []


def test_column_that_never_has_a_value_keeps_its_type_if_the_files_agree(tmp_path):
    pq.write_table(pa.table({"a": nulls(pa.float32()), "b": nulls(pa.int8())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"a": nulls(pa.float32()), "b": nulls(pa.string())}), tmp_path / "b.parquet")
    assert load(tmp_path).types == {"a": "float32", "b": "null"}


def test_integers_of_any_format_widen_to_the_decimals_beside_them(tmp_path):
    pq.write_table(pa.table({"x": [Decimal("4.25")]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [-(2**63)]}), tmp_path / "b.parquet")
    write_jsonl(tmp_path / "c.jsonl", [{"x": 2**63 - 1}])
    (tmp_path / "d.csv").write_text("x\n7\n")
    loaded = load(tmp_path)
    assert [row["x"] for row in loaded.rows] == [Decimal("4.25"), -(2**63), 2**63 - 1, 7]
    assert loaded.types == {"x": "decimal128(21, 2)"}
    pq.write_table(pa.table({"x": pa.array([2**64 - 1], pa.uint64())}), tmp_path / "e.parquet")
    assert load(tmp_path).rows[-1] == {"x": 2**64 - 1}


def save(table, path, layout):
    if layout == "parquet":
        pq.write_table(table, path, row_group_size=7)
    else:
        with (pa.ipc.new_file if layout == "file" else pa.ipc.new_stream)(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=7)
    return path


each_layout = pytest.mark.parametrize("layout", ["parquet", "file", "stream"])


@each_layout
def test_named_range_index_becomes_a_column_however_the_file_is_cut(tmp_path, layout):
    frame = pd.DataFrame({"n": range(20)}, pd.RangeIndex(100, 40, -3, name="doc_id"))
    path = save(pa.Table.from_pandas(frame), tmp_path / "a", layout)
    loaded = load(path, shard_size=1)
    assert (loaded.rows, loaded.notes) == (frame.reset_index().to_dict("records"), [])
    assert load(path, columns=["doc_id"]).rows == [{"doc_id": number} for number in frame.index]


@each_layout
def test_range_index_is_not_made_up_where_it_is_unnamed_a_column_or_for_other_rows(tmp_path, layout):
    frame = pd.DataFrame({"n": range(9)})
    for plain in (frame, frame.rename_axis("n")):
        loaded = load(save(pa.Table.from_pandas(plain), tmp_path / "a", layout))
        assert (loaded.types, loaded.notes) == ({"n": "int64"}, [])
    loaded = load(save(pa.Table.from_pandas(frame.rename_axis("id"))[2:], tmp_path / "a", layout))
    assert loaded.types == {"n": "int64"}
    assert "index 'id' is left out" in loaded.notes[0]


@pytest.mark.parametrize("axes", [[0, 1, 2], [0, 2, 1], [2, 0, 1]])
def test_tensor_keeps_its_shape_at_any_depth(tmp_path, axes):
    stored = np.arange(72, dtype="f4").reshape(3, 2, 3, 4)
    flat = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    tensors = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=axes).wrap_array(flat)
    grids = np.stack([grid.transpose(axes) for grid in stored])
    table = pa.table(
        {
            "grid": tensors,
            "gaps": tensors.take([0, None, 2]),
            "in": pa.StructArray.from_arrays([tensors], ["grid"]),
        }
    )
    (tmp_path / "data").mkdir()
    pq.write_table(table, tmp_path / "data/a.parquet")
    dataset = sw.open_dataset(build({"source": tmp_path / "data", "output": tmp_path / "cache"}).output)
    np.testing.assert_array_equal(next(iter(dataset.batches(3, format="numpy")))["grid"], grids, strict=True)
    assert [row["gaps"] for row in dataset] == [grids[0].tolist(), None, grids[2].tolist()]
    assert [row["in"]["grid"] for row in dataset] == grids.tolist()


class OverflowingReader:
    """Arrow's reader, but that a nested column overflows at 1,000 bytes in place of 2 GiB."""

    def __init__(self, reader):
        self.reader = reader

    def __getattr__(self, name):
        return getattr(self.reader, name)

    def iter_batches(self, *arguments, **options):
        for batch in self.reader.iter_batches(*arguments, **options):
            if len(json.dumps(batch["x"].to_pylist())) > 1000:
                raise pa.ArrowInvalid("offset overflow while concatenating arrays")
            yield batch


def load_overflowing(path, sizes):
    def opened(*arguments, real=parquet_batches._open):
        file = real(*arguments)
        file.reader = OverflowingReader(file.reader)
        return file

    rows = [{"n": number, "x": ["x" * size]} for number, size in enumerate(sizes)]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=50)
    with mock.patch.object(parquet_batches, "_open", opened):
        assert load(path).rows == rows


def test_rows_that_are_too_large_only_together_are_all_read(tmp_path):
    load_overflowing(tmp_path / "a.parquet", [1] * 70 + [600] * 5 + [1] * 40 + [600] * 2)


def test_row_that_arrow_cannot_hold_is_called_too_large_and_not_invalid(tmp_path):
    with pytest.raises(BadFile, match="line 71: the row is larger than the limit"):
        load_overflowing(tmp_path / "a.parquet", [1] * 70 + [2000, 1])


def test_revised_format_is_read_again_and_no_other(tmp_path, monkeypatch):
    job = job_of(tmp_path, [[{"n": 1}]])
    pq.write_table(pa.table({"n": [2]}), tmp_path / "data/a.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(parquet.Parquet, "revision", 0)
        build(job)
    assert build(job).shards == {"total": 2, "built": 1, "reused": 1}
