"""A remote read fetches only the columns that it is asked for, and checks them."""

import datetime
import decimal
import uuid
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache import column_table, index
from shardwright.reading.storage import remote
from support.caches import make_cache

ROWS = 3000
# A type, and its value in the row of this number.
KINDS = [
    (pa.null(), lambda n: None),
    (pa.bool_(), lambda n: n % 3 == 0),
    (pa.int16(), lambda n: n + 1),
    (pa.string(), lambda n: f"text {n}"),
    (pa.large_binary(), lambda n: b"x" * (n % 5)),
    (pa.binary(3), lambda n: b"%03d" % n),
    (pa.decimal128(9, 2), lambda n: decimal.Decimal(n + 1) / 4),
    (pa.date32(), lambda n: datetime.date(2000 + n, 1, 1)),
    (pa.json_(), lambda n: f"[{n}]"),
    (pa.list_(pa.null()), lambda n: [None] * (n % 3)),
    (pa.list_(pa.list_(pa.string())), lambda n: [[str(n)], None, []]),
    (pa.list_(pa.float32(), 2), lambda n: [n, n + 0.5]),
    (pa.list_view(pa.int32()), lambda n: [n + 1]),
    (pa.map_(pa.string(), pa.int8()), lambda n: [("key", n + 1)]),
    (pa.struct({"a": pa.null(), "b": pa.list_(pa.int64())}), lambda n: {"b": [n + 1]}),
    (pa.struct([]), lambda n: {}),
]


def part_bytes(reads):
    return sum(len(data) for path, data in reads if path.startswith("data/"))


def pictures():
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "image": [rng.bytes(2000) for _ in range(ROWS)],
            "caption": [rng.bytes(400).hex() for _ in range(ROWS)],
            "label": rng.integers(10, size=ROWS),
        }
    )


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("columns", [["label"], ["caption"], ["label", "id"], ["image"]])
def test_little_more_than_the_columns_is_fetched(s3, remote_reads, columns, compression):
    table = pictures()
    make_cache(s3.url, [table[:1000], table[1000:]], options=s3.options, compression=compression)
    ds = sw.open_dataset(s3.url, columns=columns, storage_options=s3.options)
    assert ds.to_arrow().equals(table.select(columns))
    assert part_bytes(remote_reads) < table.select(columns).nbytes + 0.01 * table.nbytes


@pytest.mark.parametrize("loaded_batches", [index.MAX_LOADED_BATCHES, 4])
def test_shuffled_columns_are_those_on_disk_and_are_fetched_once(
    memory_url, tmp_path, remote_reads, monkeypatch, loaded_batches
):
    monkeypatch.setattr(index, "MAX_LOADED_BATCHES", loaded_batches)
    monkeypatch.setattr(column_table, "_PAGE_BYTES", 500)
    table = pictures()
    for where in (memory_url, tmp_path / "local"):
        make_cache(where, [table[:1000], table[1000:]], block_bytes=100_000)
    wanted = list(sw.open_dataset(tmp_path / "local").select_columns(["caption"]).shuffle(1))
    for _ in range(2):
        assert list(sw.open_dataset(memory_url).select_columns(["caption"]).shuffle(1)) == wanted
    assert part_bytes(remote_reads) < 1.2 * table["caption"].nbytes


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=6),
    compression=st.sampled_from(["none", "lz4", "zstd"]),
    nulls=st.booleans(),
    data=st.data(),
)
def test_any_columns_of_any_types_are_read_alone(
    memory_url, remote_reads, monkeypatch, kinds, compression, nulls, data
):
    monkeypatch.setattr(remote, "_GAP_BYTES", 0)
    columns = [
        pa.array([None if nulls and n % 4 == 1 else value(n) for n in range(40)], arrow)
        for arrow, value in kinds
    ]
    names = [f"column {number}" for number in range(len(columns))]
    wanted = data.draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
    rng = np.random.default_rng(0)
    large = pa.array([rng.bytes(10_000) for _ in range(40)])
    table = pa.table(columns, names).add_column(data.draw(st.integers(0, len(names))), "large", large)
    where = make_cache(
        f"{memory_url}/{uuid.uuid4().hex}", table, block_bytes=130_000, compression=compression
    )
    remote_reads.clear()
    assert sw.open_dataset(where, columns=wanted).to_arrow().equals(table.select(wanted))
    assert part_bytes(remote_reads) < 20_000


def test_type_whose_buffers_vary_is_read_whole(memory_url):
    table = pictures()
    table = table.set_column(2, "caption", table["caption"].cast(pa.string_view()))
    make_cache(memory_url, table)
    assert sw.open_dataset(memory_url, columns=["label"]).to_arrow().equals(table.select(["label"]))


def test_changed_byte_is_an_error_or_changes_no_value(memory_url, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_BLOCK_CACHE_GB", "0")
    table = pictures()[:20]
    make_cache(memory_url, table)
    files = fsspec.filesystem("memory")
    (part,) = files.ls(f"{memory_url}/data", detail=False)
    whole, ds, errors = files.cat(part), sw.open_dataset(memory_url, columns=["label"]), set()
    for at in [*range(0, 1000, 7), *range(len(whole) - 1000, len(whole), 3)]:
        files.pipe(part, whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert ds.to_arrow().equals(table.select(["label"]))
        except sw.ShardwrightError as error:
            assert "wrong checksum" in str(error)
            errors.add(at < 1000)
    assert errors == {True, False}  # In the header, and in the column.


def test_repair_of_a_column_is_seen(memory_url):
    make_cache(memory_url, table := pictures()[:100])
    files = fsspec.filesystem("memory")
    (part,) = files.ls(f"{memory_url}/data", detail=False)
    whole = files.cat(part)
    files.pipe(part, whole.replace(table["caption"][5].as_py().encode(), b"-" * 800))
    with pytest.raises(sw.ShardwrightError, match=f"{Path(part).name} is damaged"):
        sw.open_dataset(memory_url, columns=["caption"]).to_arrow()
    files.pipe(part, whole)
    assert sw.open_dataset(memory_url, columns=["caption"]).to_arrow().equals(table.select(["caption"]))


def test_part_without_a_column_table_is_read_whole(memory_url, monkeypatch):
    monkeypatch.setattr(column_table, "first_buffers", lambda schema: None)
    make_cache(memory_url, [(table := pictures())[:100], table[100:]], block_bytes=100_000)
    assert sw.open_dataset(memory_url, columns=["label"]).to_arrow().equals(table.select(["label"]))


def test_other_readers_pass_over_the_column_table(tmp_path):
    make_cache(tmp_path, table := pictures())
    (part,) = (tmp_path / "data").iterdir()
    assert pa.ipc.open_file(part).read_all().equals(table)
    assert pa.ipc.open_stream(part.read_bytes()[8:]).read_all().equals(table)
    assert pl.read_ipc(part).equals(pl.from_arrow(table))
