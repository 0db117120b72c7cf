import contextlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwright as sw
from shardwright.cache.leases import hold_lease
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.store import open_store
from shardwright.cache.versions import list_versions, publish, read_manifest
from support.jobs import build, rows_of, write_jsonl


def tick():
    pass


def flip_byte(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)


@pytest.fixture(params=["local", "s3"])
def output(request, project):
    """A job's `output`, and its store."""
    if request.param == "local":
        return {"path": "cache"}, open_store("cache")
    s3 = request.getfixturevalue("s3")
    return {"path": f"{s3.url}/cache", "storage_options": s3.options}, open_store(
        f"{s3.url}/cache", s3.options
    )


def test_verify_finds_one_flipped_byte_and_the_next_run_repairs_it(project, output):
    rows, (where, store) = project.data(), output
    job = project.job(output=where)
    part = build(job)._manifest.parts[1]
    assert not verify(store, None, tick).faults
    store.replace(part.path, store.read(part.path).replace(b"row 12", b"row 13"))
    assert list(verify(store, None, tick).faults) == [part.path]
    assert build(job).shards["built"] == 1
    assert not verify(store, None, tick).faults
    assert build(job).shards["built"] == 0
    assert rows_of(where["path"], storage_options=where.get("storage_options")) == rows


def test_no_damaged_or_missing_file_survives_verify_and_a_run(project):
    rows = project.data(2, 5)
    project.write("data/2.jsonl", '{oops\n{"id": 0, "text": "row 0"}\n')
    job = project.job({"dedup": {}}, {"add": {"id": "id"}}, run={"on_bad_row": "skip"})
    build(job)
    store = open_store("cache")
    for path in [path for path in project.cache.rglob("*") if path.is_file()]:
        for damage in (flip_byte, os.remove):
            if path.exists():
                damage(path)
            with contextlib.suppress(sw.ShardwrightError):
                verify(store, None, tick)
            build(job)
            assert not verify(store, None, tick).faults, path
            assert project.rows() == rows


def test_any_flipped_byte_in_a_manifest_is_found_and_gc_still_works(project):
    project.data(1)
    build(project.job())
    path, store = project.cache / "manifests/00000001.json", open_store("cache")
    for at in range(path.stat().st_size):
        flip_byte(path, at)
        with contextlib.suppress(sw.ShardwrightError):
            assert verify(store, None, tick).faults, at
        flip_byte(path, at)
    flip_byte(path, 0)
    assert build(project.job()).version == 2
    assert collect_garbage(store, 2, tick).versions_kept == [2]


def test_racing_publishers_each_get_a_version_of_their_own(project):
    project.data()
    manifest, store = build(project.job())._manifest, open_store("cache")
    with ThreadPoolExecutor(4) as pool:
        published = list(pool.map(lambda _: publish(store, manifest, always=True), range(8)))
    assert sorted(done.version for done in published) == list(range(2, 10))
    assert json.loads(store.read("manifest.json"))["version"] == 9


def test_commit_never_overwrites_a_version(output):
    _, store = output
    assert [store.create("manifests/00000001.json", data) for data in (b"first", b"second")] == [True, False]
    assert store.read("manifests/00000001.json") == b"first"


def test_gc_frees_what_no_kept_version_needs_and_nothing_else(project, output):
    rows, (where, store) = project.data(), output
    job = project.job(output=where)
    old = build(job)._manifest.parts[0].path
    write_jsonl("data/0.jsonl", rows[:1])
    build(job)
    options = {"storage_options": where.get("storage_options")}
    assert rows_of(where["path"], version=1, **options) == rows
    strangers = ["notes.txt", "data/mine.arrow", "work/tmp/mine", "manifests/mine.json"]
    unpublished = f"data/{'0' * 32}.arrow"
    for path in [*strangers, unpublished]:
        store.replace(path, b"keep")
    assert collect_garbage(store, 1, tick).versions_removed == [1]
    assert old not in store.list("data")
    assert [store.read(path) for path in [*strangers, unpublished]] == [b"keep"] * 5
    with pytest.raises(sw.ShardwrightError, match="no version 1"):
        rows_of(where["path"], version=1, **options)
    write_jsonl("data/3.jsonl", rows[:1])
    assert build(job).shards["built"] == 1


def test_gc_frees_unpublished_files_after_a_day(project):
    project.data()
    build(project.job())
    os.utime(left := project.write(f"cache/data/{'0' * 32}.arrow", "x"), (0, 0))
    collect_garbage(open_store("cache"), 1, tick)
    assert not left.exists()


def test_gc_removes_nothing_while_a_run_is_at_work(project):
    project.data()
    build(project.job())
    build(project.job(), force=True)
    store = open_store("cache")
    with hold_lease(store, "run"):
        assert collect_garbage(store, 1, tick).run_at_work
    assert list_versions(store) == [1, 2]


def test_reader_sees_only_whole_versions_while_runs_and_gc_race(project):
    write_jsonl("data/a.jsonl", [{"n": 0}])
    write_jsonl("other/a.jsonl", [{"n": 1}] * 2)
    write_jsonl("other/b.jsonl", [{"n": 1}])
    build(project.job())
    store, over = open_store("cache"), threading.Event()

    def keep_building(source):
        for _ in range(15):
            build({"source": source, "output": "cache"})

    def keep_collecting():
        while not over.wait(0.01):
            collect_garbage(store, 1, tick)

    with ThreadPoolExecutor(3) as pool:
        collecting = pool.submit(keep_collecting)
        runs = [pool.submit(keep_building, source) for source in ("data", "other")]
        seen = set()
        try:
            while not all(run.done() for run in runs):
                manifest = read_manifest(store)
                present = store.list("data")
                whole = all(part.path in present for part in manifest.parts)
                assert whole or manifest.version not in list_versions(store)
                seen.add(manifest.split_rows["train"])
        finally:
            over.set()
        for future in [collecting, *runs]:
            future.result()
    assert seen == {1, 3}
    assert not verify(store, None, tick).faults


def test_manifest_from_a_later_format_is_refused_by_name(project):
    project.data()
    build(project.job())
    project.write("cache/manifests/00000002.json", '{"format_version": 99, "anything": []}')
    for action in (
        project.rows,
        lambda: build(project.job()),
        lambda: collect_garbage(open_store("cache"), 1, tick),
    ):
        with pytest.raises(sw.ShardwrightError, match="format version 99"):
            action()


def test_someone_elses_manifest_json_is_never_overwritten(project):
    project.data()
    theirs = project.write("cache/manifest.json", '{"mine": true}')
    with pytest.raises(sw.ShardwrightError, match="no shardwright manifest"):
        build(project.job())
    assert theirs.read_text() == '{"mine": true}'
