"""What each release stored still opens, and gives the same rows in the same order."""

import json
from pathlib import Path

import fsspec
import pytest

import shardwright as sw
from shardwright.cache import index
from shardwright.cache.maintenance import verify
from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from shardwright.reading.storage import remote

RELEASED = Path(__file__).parent / "released"
FORMAT_2 = RELEASED / "format-2"
every_release = pytest.mark.parametrize(
    "release", sorted(folder for folder in RELEASED.iterdir() if folder.is_dir()), ids=lambda path: path.name
)


def stored(release):
    return json.loads((release / "expected.json").read_text())


def assert_resumes(dataset, checkpoint):
    loader = sw.Loader(dataset, batch_size=5, rank=0, world_size=1)
    loader.load_state_dict(checkpoint["state"])
    assert [number for batch in loader for number in batch["id"]] == checkpoint["remaining_ids"]


def mixture(release, probabilities):
    train, test = (sw.open_dataset(release / "cache", split) for split in ("train", "test"))
    return sw.interleave([train.shuffle(3), test.repeat(4)], probabilities, seed=4)


@pytest.mark.parametrize(
    "cache", sorted(RELEASED.glob("*/cache*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_cache_opens_whole(cache):
    assert not verify(open_store(cache), None, lambda: None).faults
    for split, rows in stored(cache.parent)["rows"].items():
        assert list(sw.open_dataset(cache, split)) == rows


@every_release
def test_rejects_are_listed(release, project):
    assert project.json_lines("rejects", release / "cache") == stored(release)["rejects"]


@every_release
@pytest.mark.parametrize("name", ["shuffled", "windowed", "mixed"])
def test_loader_state_resumes_with_the_same_rows(release, name):
    train = sw.open_dataset(release / "cache")
    datasets = {
        "shuffled": train.shuffle(1),
        "windowed": train.shuffle(2, buffer_size=16),
        "mixed": mixture(release, [0.7, 0.3]),
    }
    assert_resumes(datasets[name], stored(release)["checkpoints"][name])


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_loader_state_resumes_on_a_compressed_cache(compression):
    cache = FORMAT_2 / f"cache-{compression}"
    manifest = read_manifest(open_store(cache))
    assert (manifest.format_version, manifest.compression) == (2, compression)
    dataset = sw.open_dataset(cache).shuffle(2, buffer_size=16)
    assert_resumes(dataset, stored(FORMAT_2)["checkpoints"][compression])


def test_column_tables_let_a_remote_read_fetch_some_columns(monkeypatch, memory_url, remote_reads):
    monkeypatch.setattr(remote, "_SMALL_BLOCK_BYTES", 0)
    monkeypatch.setattr(remote, "_GAP_BYTES", 0)
    release = RELEASED / "0.2.0"
    fsspec.filesystem("memory").put(str(release / "cache"), memory_url, recursive=True)
    rows = [{"id": row["id"], "meta": row["meta"]} for row in stored(release)["rows"]["train"]]
    assert list(sw.open_dataset(memory_url, columns=["id", "meta"])) == rows
    assert remote_reads and "é row".encode() not in b"".join(data for _, data in remote_reads)


def test_state_of_a_remixed_epoch_resumes():
    checkpoint = stored(FORMAT_2)["checkpoints"]["remixed"]
    assert checkpoint["state"]["version"] == 2
    assert_resumes(mixture(FORMAT_2, [0.4, 0.6]), checkpoint)


def test_stored_state_is_remixed_as_it_was_when_it_was_saved():
    checkpoints = stored(FORMAT_2)["checkpoints"]
    loader = sw.Loader(mixture(FORMAT_2, [0.4, 0.6]), batch_size=5, rank=0, world_size=1)
    loader.load_state_dict(checkpoints["mixed"]["state"], remix=True)
    # The remixed state was saved two batches later.
    assert [number for batch in loader for number in batch["id"]][10:] == checkpoints["remixed"][
        "remaining_ids"
    ]


def test_state_of_a_split_that_is_shuffled_in_runs_resumes(monkeypatch):
    monkeypatch.setattr(index, "MAX_LOADED_BATCHES", 8)
    dataset = sw.open_dataset(FORMAT_2 / "cache").shuffle(2, buffer_size=16)
    assert_resumes(dataset, stored(FORMAT_2)["checkpoints"]["runs"])
