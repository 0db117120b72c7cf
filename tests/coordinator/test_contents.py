"""A file with a new mtime or ETag is built again only if its bytes differ."""

import gzip
import json
import os
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.cache.maintenance import collect_garbage
from shardwright.cache.store import open_store
from shardwright.sources.io import checksum, storage
from support.archives import tarred, zipped
from support.jobs import build, rows_of, write_jsonl

ROWS = [{"text": f"row {number:04}"} for number in range(300)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def parquet():
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.Table.from_pylist(ROWS), sink := pa.BufferOutputStream(), 50, **options)
    return sink.getvalue().to_pybytes()


def stored(data):
    return gzip.compress(data, 0, mtime=0)


FILES = {
    "a.jsonl": lambda edit: edit(LINES),
    "marked.jsonl": lambda edit: b"\xef\xbb\xbf" + edit(LINES),
    "a.jsonl.gz": lambda edit: stored(edit(LINES)),
    "a.csv": lambda edit: edit("\n".join(["text", *(row["text"] for row in ROWS)]).encode()),
    "a.zip": lambda edit: zipped({"a.jsonl": edit(LINES)}, zipfile.ZIP_STORED),
    "a.tar": lambda edit: tarred({"a.jsonl": edit(LINES)}),
    "a.parquet": lambda edit: edit(parquet()),
}


@pytest.mark.parametrize("shard_size", [2000, "1GB"])
@pytest.mark.parametrize("name", FILES)
def test_same_bytes_are_reused_and_one_other_byte_is_not(project, name, shard_size):
    def run_with(edit, mtime):
        path.write_bytes(FILES[name](edit))
        os.utime(path, (mtime, mtime))
        return build(job)

    path, job = project.write(f"data/{name}", ""), project.job(run={"shard_size": shard_size})
    run_with(bytes, 1)
    touched = run_with(bytes, 2)
    assert (touched.version, touched.shards["built"]) == (1, 0)
    for row in (0, 150, 299):
        run_with(lambda data, row=row: data.replace(b"row %04d" % row, b"ROW %04d" % row), 3 + row)
        assert project.rows() == [*ROWS[:row], {"text": f"ROW {row:04}"}, *ROWS[row + 1 :]]
    assert run_with(bytes, 1000).shards["built"] == 0
    assert project.rows() == ROWS


@pytest.mark.parametrize("shard_size", [100, "1GB"])
def test_file_is_read_once_to_build_and_once_after_a_touch(project, monkeypatch, shard_size):
    def read_stored(*given):
        for chunk in storage.read_stored(*given):
            reads.append(chunk)
            yield chunk

    reads = []
    monkeypatch.setattr(checksum, "read_stored", read_stored)
    project.data(1)
    total = build(job := project.job(run={"shard_size": shard_size})).shards["total"]
    assert not reads
    os.utime("data/0.jsonl", (1, 1))
    build(job)
    build(job)
    assert len(reads) == total


def test_other_bytes_under_the_first_mtime_are_built(project):
    for text, mtime in (("old", 1), ("old", 2), ("new", 1), ("old", 3), ("new", 4)):
        os.utime(write_jsonl("data/a.jsonl", [{"text": text}]), (mtime, mtime))
        build(project.job())
        assert project.rows() == [{"text": text}]


def test_copy_of_a_project_is_up_to_date_after_gc_too(project, monkeypatch, tmp_path_factory):
    project.data()
    job = project.mapping("def step(row): pass")
    build(job)
    for path in project.cache.rglob("*"):
        os.utime(path, (0, 0))
    collect_garbage(open_store("cache"), 1, lambda: None)
    copy = tmp_path_factory.mktemp("copy") / "project"
    monkeypatch.chdir(shutil.copytree(project.folder, copy, copy_function=shutil.copyfile))
    assert build(job).version == 1
    write_jsonl("data/3.jsonl", [{"id": 0, "text": "new"}])
    assert build(job).shards["built"] == 1


def test_copy_of_a_project_follows_its_own_hidden_imports(project, monkeypatch, tmp_path_factory):
    project.data(1, 1)
    name = f"hidden_{project.folder.name}"
    project.write(f"{name}.py", "N = 1")
    job = project.mapping(f"def step(row): return {{'n': __import__({name!r}).N}}")
    build(job)
    monkeypatch.chdir(copy := shutil.copytree(project.folder, tmp_path_factory.mktemp("copy") / "project"))
    assert build(job).shards["built"] == 0
    (copy / f"{name}.py").write_text("N = 2")
    assert build(job).shards["built"] == 1


def test_moved_files_are_reused_and_reported_under_their_new_names(project):
    project.data(2)
    project.write("data/2.jsonl", '{"id": 20, "text": "x"}\n{oops\n')
    run = {"on_bad_row": "skip", "max_bad_rows": 1}
    build(project.job(run=run))
    rows = project.rows()
    for old, new in (("data", "moved"), ("moved", "again")):
        os.rename(old, new)
        result = build(project.job(source=new, run=run))
        assert (result.shards["built"], project.rows()) == (0, rows)
        assert [rejects.file for rejects in result.report.rejects] == [f"{new}/2.jsonl"]


def test_files_alike_in_name_size_and_mtime_are_told_apart_when_they_move(project):
    def run_with(**texts):
        shutil.rmtree("data", ignore_errors=True)
        for folder, text in texts.items():
            os.utime(write_jsonl(f"data/{folder}/a.jsonl", [{"text": text}]), (1, 1))
        built = build(project.job()).shards["built"]
        assert [row["text"] for row in project.rows()] == list(texts.values())
        return built

    assert run_with(p="x", q="y") == 2
    assert run_with(r="y", s="z", t="x", u="x") == 1


def test_moved_file_is_built_again_where_its_rows_hold_its_name(project):
    project.data(1, 1)
    build(project.job(source={"paths": "data", "origin": True}))
    build(project.job())
    os.rename("data", "moved")
    assert build(project.job(source="moved")).shards["built"] == 0
    build(project.job(source={"paths": "moved", "origin": True}))
    assert project.rows()[0]["_file"] == "moved/0.jsonl"


def test_folder_of_files_is_reused_after_a_touch_and_not_after_an_edit_or_a_new_name(project):
    def built(mtime):
        for path in project.folder.glob("data/*"):
            os.utime(path, (mtime, mtime))
        return build(project.job(source={"paths": "data", "format": "files"})).shards["built"]

    for name in "abc":
        project.write(f"data/{name}.bin", name)
    assert built(1) and not built(2)
    project.write("data/c.bin", "x")
    assert built(3) and project.rows()[2]["bytes"] == b"x"
    os.rename("data/c.bin", "data/d.bin")
    assert built(4) and project.rows()[2]["path"].endswith("d.bin")


def test_each_named_source_is_compared_by_its_content(project):
    job = {"sources": {name: {"paths": name} for name in "ab"}, "output": "cache"}
    for mtime, (texts, built) in enumerate([("xy", 2), ("xy", 0), ("xx", 1)], start=1):
        for name, text in zip("ab", texts, strict=True):
            os.utime(write_jsonl(f"{name}/0.jsonl", [{"text": text}]), (mtime, mtime))
        assert build(job).shards["built"] == built
        assert [row["text"] for row in project.rows()] == list(texts)


def test_shards_of_a_failed_run_survive_a_touch(project):
    project.data()
    project.write("data/2.jsonl", "{oops\n")
    with pytest.raises(sw.ShardwrightError):
        build(project.job())
    os.remove("data/2.jsonl")
    os.utime("data/0.jsonl", (1, 1))
    assert build(project.job()).shards["built"] == 0


def test_new_upload_of_the_same_bytes_is_reused(project, s3):
    url = f"{s3.url}/data/a.jsonl"
    job = project.job(source={"paths": url, "storage_options": s3.options})
    s3.fs.pipe_file(url, LINES)
    build(job)
    before = s3.fs.info(url)["ETag"]
    bucket, key, _ = s3.fs.split_path(url)
    place = {"Bucket": bucket, "Key": key}
    place["UploadId"] = s3.fs.call_s3("create_multipart_upload", **place)["UploadId"]
    part = {"PartNumber": 1, "ETag": s3.fs.call_s3("upload_part", **place, PartNumber=1, Body=LINES)["ETag"]}
    s3.fs.call_s3("complete_multipart_upload", **place, MultipartUpload={"Parts": [part]})
    assert s3.fs.info(url)["ETag"] != before
    assert build(job).version == 1
    s3.fs.pipe_file(url, LINES.replace(b"row 0299", b"ROW 0299"))
    assert rows_of(build(job).output)[-1] == {"text": "ROW 0299"}
