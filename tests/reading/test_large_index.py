"""A split whose index is too large to load."""

import pickle

import numpy as np
import pytest

import shardwright as sw
from shardwright.cache import index
from shardwright.cache.store import LocalStore, open_store
from shardwright.cache.versions import read_manifest
from shardwright.export.exporting import export
from shardwright.reading.storage import block_table
from shardwright.reading.storage.blocks import Blocks
from support.caches import ids_of, made_up_cache, make_cache, numbered
from support.damage import to_format_1

SIZES = [300, 1, 150, 40, 2, 7, 500]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_LOADED_BATCHES", 100)
    monkeypatch.setattr(index, "_SMALL_FILE_BATCHES", 4)
    monkeypatch.setattr(block_table, "_KEPT_SECTIONS", 2)
    return make_cache(tmp_path / "cache", numbered(SIZES), block_bytes=100)


@pytest.fixture
def reads(monkeypatch):
    paths, read = [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda *given: paths.append(given[1]) or read(*given))
    return paths


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_every_row_comes_once_in_any_order(cache, protocol):
    ds, every = pickle.loads(pickle.dumps(sw.open_dataset(protocol + cache))), list(range(sum(SIZES)))
    assert ds._order.has_runs and ids_of(ds) == every
    assert ds[[999, 0, 300, 301]]["id"] == [999, 0, 300, 301]
    shuffled = ids_of(ds.skip(5).shuffle(buffer_size=64))
    assert sorted(shuffled) == every[5:] != shuffled


def test_export_has_every_row(cache, tmp_path):
    [file] = export(cache, tmp_path / "out", "jsonl").files
    assert (tmp_path / "out" / file).read_text().count("\n") == sum(SIZES)


def test_one_row_needs_one_index_file(cache, reads):
    ds = sw.open_dataset(cache)
    assert reads == ["manifests/00000001.json"]
    assert ds[700]["id"] == 700
    assert len(reads) == 2 < len(read_manifest(open_store(cache)).index)


def test_state_from_format_1_is_refused_where_the_order_differs(cache):
    ds = sw.open_dataset(cache).shuffle(buffer_size=64)
    to_format_1(open_store(cache))
    old = sw.open_dataset(cache).shuffle(buffer_size=64)
    with pytest.raises(sw.ShardwrightError, match="another order"):
        sw.Loader(ds).load_state_dict(sw.Loader(old).state_dict())


def test_first_shuffled_batch_loads_only_its_own_blocks(cache, monkeypatch):
    loads, load = [], Blocks.load
    monkeypatch.setattr(Blocks, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    next(sw.open_dataset(cache).shuffle().batches(4))
    assert 1 <= len(loads) <= 4


def test_terabyte_has_a_small_manifest_and_a_shuffle_that_never_changes(tmp_path, reads):
    made_up_cache(tmp_path, parts=2100, blocks=500, block_rows=500)
    assert (tmp_path / "manifest.json").stat().st_size < 2100 * 200
    reads.clear()
    order = sw.open_dataset(tmp_path).shuffle(7)._order
    ids = order.ids(np.arange(100_000_000, 100_000_384), 1)
    assert ids[:4].tolist() == [267721004, 350042201, 516080120, 228291868]
    assert len(set(ids // 250_000)) > 330  # Of the parts.
    assert reads == ["manifests/00000001.json"]


def test_new_part_at_the_start_rewrites_few_index_files(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_FILE_BATCHES", 8)
    tables = numbered([2] * 120)
    before = read_manifest(open_store(make_cache(tmp_path, tables[1:]))).index
    after = read_manifest(open_store(make_cache(tmp_path, tables))).index
    assert len(set(after) - set(before)) <= 3 < len(before) // 3
