"""A cache gets the present format, or another compression, with no step run again."""

from pathlib import Path

import pytest

import shardwright as sw
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from support.damage import flip, to_format_1
from support.jobs import build, write_jsonl

COUNTING = """
    def step(row):
        with open(HERE / "calls", "a") as file:
            file.write("x")
        return {"long": row["text"] * 200}
"""
# On a busy machine, `auto` would take it for a slow step and keep its parts.
MAP, DEDUP = {"map": {"fn": "steps.py:step", "checkpoint": False}}, {"dedup": {}}
pipelines = pytest.mark.parametrize(
    "steps", [[MAP], [MAP, DEDUP], [DEDUP, MAP]], ids=["map", "map, dedup", "dedup, map"]
)


def tick():
    pass


def calls():
    return Path("calls").stat().st_size


@pytest.fixture
def store(project):
    project.data()
    write_jsonl("data/3.jsonl", [{"id": 0, "text": "row 0"}, {"id": 30, "text": "row 30"}])
    project.code(COUNTING)
    return open_store("cache")


@pipelines
def test_run_on_format_1_adds_a_version_of_the_same_parts_and_states_go_on(project, store, steps):
    build(job := project.job(*steps))
    to_format_1(store)
    old, files, before = store.read("manifests/00000001.json"), store.list("data"), calls()
    loader = sw.Loader(sw.open_dataset("cache").shuffle(buffer_size=8), 4)
    next(batches := iter(loader))
    state, rest = loader.state_dict(), list(batches)

    result = build(job)
    assert (result.version, result.shards["built"], calls()) == (2, 0, before)
    assert [read_manifest(store, version).format_version for version in (1, 2)] == [1, 2]
    assert (store.read("manifests/00000001.json"), store.list("data")) == (old, files)
    assert build(job)._was_up_to_date
    assert collect_garbage(store, 2, tick).files_removed == 0
    for version in 1, 2:
        assert not verify(store, version, tick).faults
        loader = sw.Loader(sw.open_dataset("cache", version=version).shuffle(buffer_size=8), 4)
        loader.load_state_dict(state)
        assert list(loader) == rest
    assert collect_garbage(store, 1, tick).versions_removed == [1]
    assert not verify(store, None, tick).faults


def test_damage_in_format_1_gets_no_fresh_checksum(project, store):
    part = build(job := project.job())._manifest.parts[1]
    rows = project.rows()
    to_format_1(store)
    flip(store, part.path, b"row 17")
    assert build(job).shards["built"] == 1
    assert project.rows() == project.rows(version=1) == rows


@pipelines
def test_other_compression_runs_no_step_and_gc_frees_the_old_parts(project, store, steps):
    plain = build(job := project.job(*steps))._manifest.parts
    rows, before = project.rows(), calls()
    for compression in "zstd", "lz4":
        parts = build(job | {"output": {"path": "cache", "compression": compression}})._manifest.parts
        assert sum(part.bytes for part in parts) < sum(part.bytes for part in plain) / 2
        assert (project.rows(), calls()) == (rows, before)
    collect_garbage(store, 1, tick)
    assert store.list("data").keys().isdisjoint(part.path for part in plain)
    assert [part.decoded_bytes for part in build(job)._manifest.parts] == [p.decoded_bytes for p in plain]
    assert (project.rows(), calls()) == (rows, before)
    assert not verify(store, None, tick).faults


def test_compressed_job_writes_each_part_once(project, store):
    output = {"path": "cache", "compression": "zstd"}
    parts = build(project.job(MAP, output=output))._manifest.parts
    assert store.list("data").keys() == {part.path for part in parts}
    assert all(part.bytes < part.decoded_bytes for part in parts)
