"""A flipped bit is never copied under a fresh checksum. A run builds the file again; all else says how to."""

import shutil
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.cache import parts
from shardwright.cache.maintenance import verify
from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from shardwright.coordinator import repair
from shardwright.display.card import card
from shardwright.export.exporting import export
from shardwright.shard.rejects import read_rejects
from shardwright.steps.dedup import comparison
from shardwright.steps.dedup.shuffle import WorkLimits
from support.damage import flip, to_format_1
from support.jobs import build, rows_of, write_jsonl

both_formats = pytest.mark.parametrize("format_version", [1, 2])


def faults(store):
    return verify(store, None, lambda: None).faults


def built(job, format_version=2):
    build(job)
    store = open_store(job["output"])
    if format_version == 1:
        to_format_1(store)
    return store


def flip_row(store, number):
    text = b"row %d" % number
    return flip(store, next(path for path in store.list("data") if text in store.read(path)), text)


@both_formats
def test_widening_builds_a_damaged_part_again(project, format_version):
    rows = project.data()
    store = built(job := project.job(), format_version)
    damaged = flip_row(store, 17)
    write_jsonl("data/3.jsonl", [{"id": 30, "text": "row 30", "new": 1}])
    result = build(job)
    assert [row["text"] for row in project.rows()] == [*(row["text"] for row in rows), "row 30"]
    assert not faults(store)
    assert sum(damaged in line and "Building it again" in line for line in result.log) == 1
    assert result.shards["built"] == 4


@both_formats
def test_later_stage_builds_each_damaged_part_again_once(project, format_version):
    rows = project.data()
    store = built(project.job({"dedup": {}}), format_version)
    damaged = [flip_row(store, 7), flip_row(store, 27)]
    result = build(project.job({"dedup": {}}, {"filter": "id > 0"}))
    assert project.rows() == rows[1:]
    assert [line for line in result.log if "load, dedup: reusing" in line][1:] == [
        "load, dedup: reusing 2 of 3 shards"
    ] * 2
    assert verify(store, 1, lambda: None).faults.keys().isdisjoint(damaged)
    assert not store.list("work/damaged")


@pytest.mark.parametrize("limits", [WorkLimits(), WorkLimits(4096, 4, 0)], ids=["one task", "many tasks"])
def test_no_damaged_work_file_changes_which_rows_dedup_removes(project, monkeypatch, limits):
    monkeypatch.setattr(comparison, "LIMITS", limits)
    texts = [" ".join(f"w{number}x{word}" for word in range(12)) for number in range(22)]
    write_jsonl("data/a.jsonl", [{"text": text} for text in texts[:20]])
    write_jsonl("data/b.jsonl", [{"text": text} for text in texts[:21]])
    store = built(project.job({"dedup": {"method": "near"}}))
    shutil.copytree("cache", "whole")
    write_jsonl("data/c.jsonl", [{"text": texts[20].upper()}, {"text": texts[21]}])
    job, repairs = project.job({"dedup": {"method": "near"}}, {"add": {"one": "1"}}), 0
    for path in [*store.list("work/blobs"), *store.list("data")]:
        shutil.rmtree("cache")
        shutil.copytree("whole", "cache")
        flip(store, path)
        result = build(job)
        assert [row["text"] for row in project.rows()] == texts, path
        repairs += any(path in line for line in result.log)
    assert repairs >= 8  # The digests, signatures, lines and rows of both shards.


def test_damaged_part_on_s3_is_built_again(project, s3):
    rows, store = project.data(2), open_store(s3.url, s3.options)
    build(job := project.job(output={"path": s3.url, "storage_options": s3.options}))
    flip_row(store, 17)
    with pytest.raises(sw.ShardwrightError, match=f"the source .* `shardwright verify {s3.url}`"):
        build({"source": {"paths": s3.url, "storage_options": s3.options}, "output": "copy"})
    build(job | {"output": job["output"] | {"compression": "lz4"}})
    build({"source": {"paths": s3.url, "storage_options": s3.options}, "output": "copy"})
    assert rows_of("copy") == rows


def test_disk_that_damages_every_write_ends_the_run(project, monkeypatch):
    project.data(1)
    close = parts.PartWriter.close

    def failing(writer):
        return [part for part in close(writer) if flip(open_store("cache"), part.path, b"row 7")]

    monkeypatch.setattr(parts.PartWriter, "close", failing)
    with pytest.raises(sw.ShardwrightError, match="also after it was built again"):
        build(project.job({"dedup": {}}, {"filter": "id > 0"}))
    assert not Path("cache/manifest.json").exists()


def test_advice_for_more_damage_than_a_run_repairs_works(project, monkeypatch):
    monkeypatch.setattr(repair, "_MOST_REPAIRS", 1)
    rows, store = project.data(), built(project.job({"dedup": {}}))
    for number in 7, 17, 27:
        flip_row(store, number)
    with pytest.raises(sw.ShardwrightError, match=f"`shardwright verify {project.cache}` and then its job"):
        build(job := project.job({"dedup": {}}, {"filter": "id > 0"}))
    assert faults(store)
    build(job)
    assert project.rows() == rows[1:]


@both_formats
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_export_of_a_damaged_cache_writes_nothing(project, format_version, format):
    project.data()
    store = built(project.job(), format_version)
    assert export("cache", "whole", format).rows == 30
    with pytest.raises(sw.ShardwrightError, match=f"{flip_row(store, 27)} is damaged"):
        export("cache", "out", format)
    assert not Path("out").exists()


@both_formats
def test_damaged_source_cache_is_not_set_aside_and_its_repair_is_seen(project, format_version):
    rows, store = project.data(), built(project.job(), format_version)
    copying = {"source": "cache", "output": "copy", "run": {"on_bad_file": "skip", "on_bad_row": "skip"}}
    with pytest.raises(sw.ShardwrightError, match=f"{flip_row(store, 27)} is damaged.*verify"):
        build(copying)
    assert faults(store)
    build(project.job())
    build(copying)
    assert rows_of("copy") == rows


@pytest.mark.parametrize("source", ["cache", "cache/data", "cache/data/*.arrow", "cache/**/*.arrow"])
@pytest.mark.parametrize("text", [b"row 7", b"A"], ids=["row", "first byte"])
def test_part_is_checked_however_a_source_names_it(project, source, text):
    rows, store = project.data(1), built(project.job())
    job = {"source": source, "run": {"on_bad_file": "skip", "shard_size": 256}}
    build(job | {"output": "whole"})
    assert rows_of("whole") == rows
    [part] = store.list("data")
    with pytest.raises(sw.ShardwrightError, match=f"{flip(store, part, text)} is damaged.*verify"):
        build(job | {"output": "copy"})


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_part_that_is_opened_by_its_own_path_is_checked(project, protocol):
    rows, store = project.data(1), built(project.job())
    [part] = store.list("data")
    path = protocol + store.local_path(part)
    assert list(sw.open_dataset(path)) == rows
    with pytest.raises(sw.ShardwrightError, match=f"{flip_row(store, 7)} is damaged.*verify"):
        sw.open_dataset(path)


def test_other_programs_file_that_is_named_like_a_part_is_read(project):
    rows, store = project.data(1), built(project.job())
    [part] = store.list("data")
    Path("theirs/data").mkdir(parents=True)
    shutil.copy(store.local_path(part), path := f"theirs/data/{'a' * 32}.arrow")
    for number in range(2):
        build({"source": "theirs/data", "output": f"copy{number}"})
        assert rows_of(f"copy{number}") == list(sw.open_dataset(path)) == rows
        project.write("theirs/manifest.json", '{"files": []}')


@both_formats
def test_copy_without_its_history_is_still_a_cache_as_a_source(project, format_version):
    rows = project.data()
    build(project.job())
    store = built(project.job({"filter": "id > 4"}), format_version)
    shutil.rmtree("cache/manifests")
    shutil.rmtree("cache/work")
    build({"source": "cache", "output": "copy"})
    assert rows_of("copy") == rows[5:]  # And none from the first version's parts.
    flip(store, "manifest.json", b'"train')
    with pytest.raises(sw.ShardwrightError, match="its checksum is wrong"):
        build({"source": "cache", "output": "copy"})


def test_missing_part_of_a_source_cache_is_named_and_not_set_aside(project):
    project.data()
    store = built(project.job())
    store.delete([part := min(store.list("data"))])
    with pytest.raises(sw.ShardwrightError, match=f"{part}: the file no longer exists"):
        build({"source": "cache", "output": "copy", "run": {"on_bad_file": "skip"}})


def test_emptied_manifest_does_not_bring_back_the_version_before(project):
    rows = project.data(1)
    build(project.job())
    store = built(job := project.job({"filter": "id > 4"}))
    store.replace("manifests/00000003.json", b"")  # A commit under way, on a disk without hard links.
    assert project.rows() == rows[5:]
    store.replace(path := "manifests/00000002.json", b"")
    with pytest.raises(sw.ShardwrightError, match=f"{path} is damaged"):
        sw.open_dataset("cache")
    assert list(faults(store)) == [path]
    build(job)
    assert project.rows() == rows[5:]


def test_format_version_flipped_to_0_does_not_turn_the_check_off(project):
    project.data(1)
    store, path = built(project.job()), "manifests/00000001.json"
    store.replace(path, store.read(path).replace(b'"format_version":2', b'"format_version":0'))
    with pytest.raises(sw.ShardwrightError, match="its checksum is wrong"):
        sw.open_dataset("cache")


@both_formats
def test_split_renamed_by_a_flip_in_the_manifest_is_not_copied(project, format_version):
    project.data()
    flip(built(project.job(), format_version), "manifests/00000001.json", b'"train')
    for copy in lambda: export("cache", "out", "jsonl"), lambda: build({"source": "cache", "output": "out"}):
        with pytest.raises(sw.ShardwrightError, match="its checksum is wrong"):
            copy()


def test_info_and_rejects_show_nothing_that_is_damaged(project):
    project.data(1)
    project.write("data/1.jsonl", "{oops\n")
    store = built(project.job(run={"on_bad_row": "skip"}))
    manifest = read_manifest(store)
    with pytest.raises(sw.ShardwrightError, match=flip_row(store, 7)):
        card(store, manifest)
    with pytest.raises(sw.ShardwrightError, match=flip(store, manifest.report.rejects[0].path, b"oops")):
        read_rejects(manifest.report.rejects, store, lambda: None)


def test_damaged_checkpoint_is_not_resumed_from(project):
    rows = project.data()
    project.code("def step(row): return {'copy': row['text'].upper()}")
    slow = {"map": {"fn": "steps.py:step", "checkpoint": True}}
    store = built(project.job(slow, {"filter": "id < 5"}))
    damaged = flip_row(store, 27)
    assert any(damaged in line for line in build(project.job(slow, {"filter": "id > 5"})).log)
    assert project.rows() == [row | {"copy": row["text"].upper()} for row in rows[6:]]


def test_damaged_manifest_of_a_copy_without_its_history_is_replaced(project):
    rows = project.data()
    flip(built(project.job()), "manifest.json", b'"train')
    shutil.rmtree("cache/manifests")
    build(project.job())
    assert project.rows() == rows
