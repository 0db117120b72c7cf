"""What each release stored still opens, and gives the same rows in the same order."""

import json
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.cache.maintenance import verify
from shardwright.cache.store import open_store

RELEASES = sorted(folder for folder in (Path(__file__).parent / "released").iterdir() if folder.is_dir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def stored(release):
    return json.loads((release / "expected.json").read_text())


def test_cache_opens_whole(release):
    assert not verify(open_store(release / "cache"), None, lambda: None).faults
    for split, rows in stored(release)["rows"].items():
        assert list(sw.open_dataset(release / "cache", split)) == rows


def test_rejects_are_listed(release, project):
    assert project.json_lines("rejects", release / "cache") == stored(release)["rejects"]


@pytest.mark.parametrize("name", ["shuffled", "windowed", "mixed"])
def test_loader_state_resumes_with_the_same_rows(release, name):
    train, test = (sw.open_dataset(release / "cache", split) for split in ("train", "test"))
    datasets = {
        "shuffled": train.shuffle(1),
        "windowed": train.shuffle(2, buffer_size=16),
        "mixed": sw.interleave([train.shuffle(3), test.repeat(4)], [0.7, 0.3], seed=4),
    }
    checkpoint = stored(release)["checkpoints"][name]
    loader = sw.Loader(datasets[name], batch_size=5, rank=0, world_size=1)
    loader.load_state_dict(checkpoint["state"])
    assert [number for batch in loader for number in batch["id"]] == checkpoint["remaining_ids"]
