"""Whoever reads a record batch checks it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.index import ENTRY
from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from support.caches import ids_of, make_cache, numbered
from support.damage import flip, to_format_1

READS = {
    "rows": list,
    "index": lambda ds: ds[777],
    "column": lambda ds: ds.select_columns("text")[777],
    "shuffle": lambda ds: list(ds.shuffle().batches(64, "arrow")),
    "lanes": lambda ds: list(ds.shuffle(buffer_size=100)),
    "mixture": lambda ds: list(sw.concat([ds, ds])),
    "workers": lambda ds: list(sw.Loader(ds, 100, num_workers=1)),
}


@pytest.fixture
def store(tmp_path):
    return open_store(make_cache(tmp_path / "cache", numbered([1000], text_bytes=400), block_bytes=50_000))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("read", READS)
def test_flipped_bit_reaches_no_reader(store, read, remote):
    path = flip(store, read_manifest(store).parts[0].path, b"row 777")
    ds = sw.open_dataset(f"local://{store.location}" if remote else store.location)
    with pytest.raises(sw.ShardwrightError, match=f"{path} is damaged.*`shardwright verify "):
        READS[read](ds)
    assert ds[0]["id"] == 0


def test_flipped_bit_in_another_column_is_an_error_unless_that_is_never_fetched(store):
    path = flip(store, read_manifest(store).parts[0].path, b"row 777")
    with pytest.raises(sw.ShardwrightError, match=f"{path} is damaged"):
        sw.open_dataset(store.location, columns=["id"])[777]
    assert ids_of(sw.open_dataset(f"local://{store.location}", columns=["id"])) == list(range(1000))


def test_damaged_copy_on_the_node_is_fetched_again(store, alone):
    rows = list(sw.open_dataset(url := f"local://{store.location}"))
    for block in (blocks := list(alone.glob("*.block"))):
        flip(open_store(alone), block.name)
    assert blocks and list(sw.open_dataset(url)) == rows


@pytest.fixture(scope="module", params=["none", "lz4", "zstd"])
def small(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    make_cache(folder, numbered([9, 5]), block_bytes=80, compression=request.param)
    return folder, list(sw.open_dataset(folder))


@settings(max_examples=80)
@given(st.data())
def test_no_flipped_bit_in_any_file_changes_a_row(small, data):
    folder, rows = small
    path = data.draw(st.sampled_from(sorted(folder.glob("*/*.*"))))
    whole = path.read_bytes()
    at, bit = divmod(data.draw(st.integers(0, 8 * len(whole) - 1)), 8)
    path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
    try:
        assert list(sw.open_dataset(folder)) == rows
        assert path.suffix == ".arrow"  # Nobody reads a part's own schema and footer.
    except sw.ShardwrightError as error:
        assert path.name in str(error)
    finally:
        path.write_bytes(whole)


def test_neither_compression_nor_the_format_changes_a_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr("shardwright.reading.dataset._BUFFER_BYTES", 30_000)
    monkeypatch.setattr("shardwright.cache.parts.PART_BYTES", 100_000)
    tables, orders = numbered([1500, 500], text_bytes=100), []
    for name, compression in {"old": "none", "plain": "none", "lz4": "lz4", "zstd": "zstd"}.items():
        store = open_store(make_cache(tmp_path / name, tables, block_bytes=3000, compression=compression))
        if name == "old":
            to_format_1(store)
        orders.append(ids_of(sw.open_dataset(store.location).shuffle()))
        files = [pa.ipc.open_file(store.local_path(part.path)) for part in read_manifest(store).parts]
        assert pa.concat_tables(file.read_all() for file in files) == pa.concat_tables(tables)
    assert orders == orders[:1] * 4


def rewrite(store, part=None, entries=None):
    """Change the manifest's first part or its index entries, with checksums to match."""
    manifest = json.loads(store.read("manifest.json")) | {"checksum": ""}
    manifest["splits"]["train"][0].update(part or {})
    table = np.frombuffer(store.read(manifest["index"][0]), ENTRY).copy()
    for name, changes in (entries or {}).items():
        table[name][: len(changes)] += changes
    manifest["index"] = [f"index/{xxhash.xxh3_128_hexdigest(table.tobytes())}.index"]
    store.replace(manifest["index"][0], table.tobytes())
    manifest["checksum"] = xxhash.xxh3_128_hexdigest(json.dumps(manifest).encode())
    store.replace("manifests/00000001.json", json.dumps(manifest).encode())


@pytest.mark.parametrize(
    "changes",
    [
        {"part": {"index": 1}},
        {"part": {"index": -1}},
        {"part": {"batches": 0}},
        {"part": {"batches": 3}},
        {"part": {"rows": 999}},
        {"part": {"offset": 2**64}},
        {"part": {"offset": 2**20}},
        {"part": {"decoded_bytes": 2**70}},
        {"entries": {"bytes": [10**9]}},
        {"entries": {"bytes": [2**62] * 4}},
        {"entries": {"bytes": [-(10**6), 10**6]}},
        {"entries": {"rows": [1, -1]}},
    ],
    ids=str,
)
def test_index_that_lies_with_the_right_checksums_is_an_error(store, changes):
    rewrite(store)
    assert len(list(sw.open_dataset(store.location))) == 1000
    rewrite(store, **changes)
    with pytest.raises(sw.ShardwrightError, match="damaged"):
        list(sw.open_dataset(store.location).shuffle())


def test_missing_index_is_named(store):
    Path(store.location, path := read_manifest(store).index[0]).unlink()
    with pytest.raises(sw.ShardwrightError, match=f"{path} is missing"):
        sw.open_dataset(store.location)
