"""A cache from someone else, or from a failing disk."""

import json
import os
import random
from contextlib import suppress

import psutil
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.cache.store import open_store
from shardwright.columns.type_names import decode_schema
from support.caches import make_cache, numbered
from support.damage import to_format_1


@pytest.fixture
def cache(tmp_path):
    make_cache(tmp_path / "cache", numbered([2000], text_bytes=100), block_bytes=50_000)
    return tmp_path / "cache"


@pytest.fixture
def part(cache):
    return next((cache / "data").iterdir())


def edit_part_entry(cache, **changes):
    to_format_1(open_store(cache))  # Format 2 would refuse any edit for its checksum.
    path = next((cache / "manifests").iterdir())
    manifest = json.loads(path.read_text())
    entry = manifest["splits"]["train"][0]
    entry.update({key: change(entry[key]) for key, change in changes.items()})
    path.write_text(json.dumps(manifest))


def test_missing_part_is_named(cache, part):
    ds = sw.open_dataset(cache)
    part.unlink()
    with pytest.raises(sw.ShardwrightError, match=f"{part.name} is missing"):
        list(ds)


def test_part_cut_after_it_was_mapped_is_named_and_kills_nothing(cache, part):
    ds = sw.open_dataset(cache)
    last, batch = ds[-1], next(ds.shuffle().batches(100, "arrow"))
    os.truncate(part, 100)
    for read in lambda: ds[-1], lambda: list(ds), lambda: list(ds.shuffle()):
        with pytest.raises(sw.ShardwrightError, match=f"{part.name} is cut short"):
            read()
    assert (last["id"], len(batch.to_pylist())) == (1999, 100)


@pytest.mark.parametrize("linked", ["data", "manifests", "index", "part"])
def test_link_out_of_the_cache_is_not_followed(cache, part, tmp_path, linked):
    path = part if linked == "part" else cache / linked
    path.symlink_to(path.rename(tmp_path / "cache-outside"))
    with pytest.raises(sw.ShardwrightError, match="outside the cache"):
        list(sw.open_dataset(cache))


def test_link_to_the_cache_itself_is_fine(cache, tmp_path):
    (tmp_path / "latest").symlink_to(cache)
    assert sw.open_dataset(tmp_path / "latest")[5]["id"] == 5


def test_named_pipe_in_the_place_of_a_part_does_not_hang(cache, part):
    part.unlink()
    os.mkfifo(part)
    with pytest.raises(sw.ShardwrightError, match="not a regular file"):
        list(sw.open_dataset(cache))


@pytest.mark.parametrize(
    "changes",
    [
        {"path": lambda path: f"../cache/{path}"},
        {"offset": lambda offset: offset + 8},
        {"offset": lambda offset: 2**64},
        {"batch_bytes": lambda sizes: [*sizes[:-1], 10**9]},
        {"batch_rows": lambda rows: [rows[0] + 1, rows[1] - 1, *rows[2:]]},
    ],
)
def test_manifest_that_lies_is_an_error(cache, changes):
    edit_part_entry(cache, **changes)
    with pytest.raises(sw.ShardwrightError, match="damaged"):
        list(sw.open_dataset(cache).shuffle())


def test_corrupt_bytes_give_rows_or_an_error(tmp_path):
    table = pa.table(
        {
            "text": ["a", "bb", "ccc"],
            "input_ids": pa.array([[1], [2, 3], []], pa.list_(pa.uint16())),
            "turns": [[{"role": "a"}], None, []],
            "meta": pa.array(["1", "[2]", None], pa.json_()),
        }
    )
    make_cache(tmp_path, table)
    (part,) = (tmp_path / "data").iterdir()
    whole, chance, errors = part.read_bytes(), random.Random(0), 0
    for place in range(0, len(whole), 5):
        part.write_bytes(whole[:place] + bytes([chance.choice([0, 0x7F, 0xFF])]) + whole[place + 1 :])
        try:
            assert len(list(sw.open_dataset(tmp_path).select([2, 0, 1]))) == 3
        except sw.ShardwrightError:
            errors += 1
        with suppress(sw.ShardwrightError):
            list(sw.open_dataset(part))
    assert errors > 30


class Watched(pa.ExtensionType):
    calls = 0

    def __init__(self):
        super().__init__(pa.int64(), "tests.watched")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, data):
        cls.calls += 1
        return cls()


@pytest.mark.parametrize("opened", ["cache", "file"])
def test_no_registered_extension_type_is_handed_the_caches_metadata(tmp_path, monkeypatch, opened):
    column = pa.ListArray.from_arrays([0, 1], Watched().wrap_array(pa.array([7])))
    make_cache(tmp_path, pa.table({opened: column}))
    decode_schema.cache_clear()
    pa.register_extension_type(Watched())
    try:
        monkeypatch.setattr(Watched, "calls", 0)
        path = tmp_path if opened == "cache" else next((tmp_path / "data").iterdir())
        assert list(sw.open_dataset(path)) == [{opened: [7]}]
        assert Watched.calls == 0
    finally:
        pa.unregister_extension_type("tests.watched")


def test_shuffle_of_many_parts_holds_no_descriptors(tmp_path):
    ds = sw.open_dataset(make_cache(tmp_path, numbered([4] * 100, text_bytes=10_000)))
    before, batches = psutil.Process().num_fds(), ds.shuffle().batches(200)
    next(batches)
    assert psutil.Process().num_fds() <= before
