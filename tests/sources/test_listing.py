import errno
import functools
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.cache.filesystems import open_filesystem
from shardwright.errors import BadFile, JobError, ShardwrightError, TransientError
from shardwright.job.source import Source
from shardwright.sources.discovery.listing import has_changed
from shardwright.sources.io import storage
from support.jobs import build, rows_of, write_jsonl
from support.sources import listed, load, write


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(folder, *names):
    for name in names:
        write(folder / name, '{"a": 1}\n')


def names(paths, **settings):
    return [file.name for file in listed(paths, **settings).files]


def test_folder_gives_its_data_by_name_and_accounts_for_every_other_file(tmp_path):
    data = ["d/B.JSONL.GZ", "d/_early.jsonl", "d/a [1] b.jsonl", "d/sub/deep/c.csv"]
    rest = [
        "d/.hidden.jsonl",
        "d/README.md",
        "d/LICENSE.txt",
        "d/_SUCCESS",
        "d/job.yaml",
        "d/steps.py",
        "d/notes.txt",
        "d/metadata.json",
        "d/x.bin",
    ]
    make(tmp_path, *data, *rest, "d/.git/a.json", "d/_temporary/a.jsonl", "d/out/manifest.json")
    os.mkfifo("d/pipe.jsonl")
    os.symlink("..", "d/sub/up")
    listing = listed("d", output=tmp_path / "d/out")
    assert [file.name for file in listing.files] == data
    assert set(listing.left_out) == {*rest, "d/.git/", "d/_temporary/", "d/out/", "d/pipe.jsonl", "d/sub/up/"}


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("v[1]/*.jsonl", ["v[1]/A.JSONL", "v[1]/b.jsonl"]),
        ("v[1]/[b-z].jsonl", ["v[1]/b.jsonl"]),
        ("v[1]/**/*.jsonl", ["v[1]/A.JSONL", "v[1]/b.jsonl", "v[1]/s/c.jsonl"]),
        ("*/s", ["v[1]/s/c.jsonl"]),
        ("v*/*.md", ["v[1]/essay.md"]),
        ("v[1]/.d.jsonl", ["v[1]/.d.jsonl"]),
        (["v[1]/b.jsonl", "v[1]/*.jsonl"], ["v[1]/A.JSONL", "v[1]/b.jsonl"]),
    ],
)
def test_pattern_matches_what_it_says_and_each_file_once(tmp_path, pattern, wanted):
    make(tmp_path / "v[1]", "A.JSONL", "b.jsonl", "s/c.jsonl", ".d.jsonl", "essay.md", "README.md")
    assert names(pattern) == wanted


@pytest.mark.parametrize("pattern", ["d/*.csv", "missing", "d/a.jsonl/x", "docs", "missing/**"])
def test_path_that_matches_no_data_is_an_error_also_beside_one_that_does(tmp_path, pattern):
    make(tmp_path, "d/a.jsonl", "docs/README.md")
    with pytest.raises(JobError, match="matches no"):
        listed(["d", pattern])


def test_format_picks_its_files_and_admits_those_with_no_ending(tmp_path):
    make(tmp_path, "a.csv", "b.jsonl", "part-0", "steps.py")
    assert names(".", format="jsonl") == ["b.jsonl", "part-0"]


def test_splits_keep_the_jobs_order(tmp_path):
    make(tmp_path, "a.jsonl", "b.jsonl")
    files = listed({"test": "b.jsonl", "train": "*.jsonl"}).files
    assert [(file.split, file.name) for file in files] == [
        ("test", "b.jsonl"),
        ("train", "a.jsonl"),
        ("train", "b.jsonl"),
    ]


def test_broken_link_is_missing_data_and_not_passed_over(tmp_path):
    make(tmp_path, "a.jsonl")
    os.symlink("elsewhere", "b.jsonl")
    with pytest.raises(BadFile, match=r"b\.jsonl.* link"):
        load(".")


def test_rewritten_or_deleted_file_counts_as_changed(tmp_path):
    make(tmp_path, "a.jsonl", "b.jsonl", "c.jsonl")
    files = listed(".").files
    os.utime("b.jsonl", ns=(1, 1))
    os.remove("c.jsonl")
    assert [has_changed(file, Source(paths=".")) for file in files] == [False, True, True]


@pytest.mark.parametrize("source", [".", "*", "**/*"])
def test_second_run_reads_neither_its_own_output_nor_a_cache_below_the_source(tmp_path, source):
    make(tmp_path, "a.jsonl")
    build({"source": "a.jsonl", "output": "caches/other"})
    assert [build({"source": source, "output": "out"}, force=True).rows for _ in range(2)] == [1, 1]


def make_cache(tmp_path, output="first"):
    rows = [{"n": n, "v": [1, "x", {"k": None}][n % 3]} for n in range(30)]
    paths = {
        "train": write_jsonl(tmp_path / "a.jsonl", rows),
        "test": write_jsonl(tmp_path / "b.jsonl", rows[:2]),
    }
    build({"source": {"paths": paths}, "output": output, "run": {"shard_size": 100}})
    return rows


def test_cache_as_a_source_keeps_its_splits_order_and_json(tmp_path):
    rows = make_cache(tmp_path)
    assert build({"source": "first", "output": "second"}).splits == {"train": 30, "test": 2}
    assert rows_of("second") == rows
    assert build({"source": {"paths": {"train": "first"}}, "output": "third"}).splits == {"train": 30}
    with pytest.raises(JobError, match="no split 'dev', only train, test"):
        listed({"dev": "first"})


def test_save_to_disk_folder_gives_its_splits_and_not_the_leftovers_of_a_map(tmp_path):
    datasets = pytest.importorskip("datasets")
    train, test = (datasets.Dataset.from_dict({"n": values}) for values in ([1, 2, 3], [4]))
    datasets.DatasetDict(train=train, test=test).save_to_disk("saved", num_shards={"train": 2, "test": 1})
    datasets.load_from_disk("saved").map(lambda row: {"n": 0})
    assert build({"source": "saved", "output": "out"}).splits == {"train": 3, "test": 1}
    assert load("saved/train").rows == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_bucket_is_listed_cut_and_watched_like_a_folder(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(storage, "_REQUEST_BYTES", 100)
    rows = [{"n": n} for n in range(90)]
    write_jsonl(tmp_path / "d/a.jsonl", rows[:80])
    write(tmp_path / "d/sub/_SUCCESS", "")
    pq.write_table(pa.Table.from_pylist(rows[80:]), "d/sub/b.parquet", row_group_size=5)
    filesystem, root = open_filesystem(s3.url, s3.options)
    filesystem.put("d", f"{root}/d", recursive=True)
    for pattern in ("d", "d/*", "**/*.*"):
        assert load(f"{s3.url}/{pattern}", shard_size=400, storage_options=s3.options).rows == rows
    files = listed(f"{s3.url}/d/", storage_options=s3.options).files
    assert [file.name for file in files] == [f"{s3.url}/d/a.jsonl", f"{s3.url}/d/sub/b.parquet"]
    filesystem.pipe_file(f"{root}/d/a.jsonl", b" " * files[0].size)
    assert [has_changed(file, Source(paths="x", storage_options=s3.options)) for file in files] == [
        True,
        False,
    ]


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, or fails with the status in its file `status`."""

    def send_head(self):
        status = Path(self.directory, "status")
        return self.send_error(int(status.read_text())) if status.exists() else super().send_head()


@pytest.mark.parametrize(("status", "fault"), [(503, OSError), (403, TransientError), (404, TransientError)])
def test_server_in_trouble_is_left_for_a_retry_and_not_taken_for_a_missing_file(tmp_path, web, status, fault):
    make(tmp_path, "a.jsonl")
    [file] = listed(f"http://{web}/a.jsonl").files
    write(tmp_path / "status", str(status))
    with pytest.raises(fault):
        list(storage.read_stored(file, Source(paths=file.url)))


@pytest.fixture
def web(tmp_path):
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_web_server_without_ranges_serves_files_and_caches_and_no_secret_is_kept(tmp_path, web):
    rows = make_cache(tmp_path)
    pq.write_table(pa.table({"n": [1]}), "c.parquet")
    signed = f"http://user:hunter2@{web}/a.jsonl?token=hunter2"
    assert load(signed, shard_size=10).rows == rows
    assert names(signed) == [f"http://{web}/a.jsonl"]
    assert load(f"http://{web}/c.parquet").rows == [{"n": 1}]
    assert build({"source": f"http://{web}/first", "output": "second"}).splits == {"train": 30, "test": 2}
    with pytest.raises(JobError, match="matches no file") as refusal:
        listed(signed.replace("a.jsonl", "missing.jsonl"))
    assert "hunter2" not in str(refusal.value)


def test_planning_local_files_imports_no_heavy_library(tmp_path):
    make(tmp_path, "a.jsonl")
    script = """
import pathlib, sys
from shardwright.job.source import Source
from shardwright.sources import cutting
from shardwright.sources.discovery import listing
source = Source(paths=".", types={"a": "int8"})
cutting.cut(listing.list_files(source, pathlib.Path.cwd(), "/out", int).files[0], source, 100)
print(sorted({"pyarrow", "fsspec", "numpy"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("failing", ["a.jsonl", "folder"])
@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO])
def test_file_that_the_disk_fails_on_is_not_taken_for_removed(tmp_path, monkeypatch, failing, number):
    def stat(path, **options):
        if str(path) == f"{tmp_path}/{failing}":
            raise OSError(number, os.strerror(number), path)
        return real(path, **options)

    for name in ("a.jsonl", "b.jsonl", "folder/c.jsonl"):
        write_jsonl(tmp_path / name, [{"id": 1}])
    real = os.stat
    monkeypatch.setattr(os, "stat", stat)
    with pytest.raises(ShardwrightError, match=f"{failing} cannot be listed: {os.strerror(number)}"):
        load(tmp_path)
