"""Zip and tar archives, read as folders."""

import gzip
import io
import json
import random
import re
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import BadFile, DataError, JobError
from shardwright.sources import content, limits
from shardwright.sources.formats.archive import selection, tar
from shardwright.sources.suggest import suggest_job
from support.archives import packed, tarred, zipped
from support.jobs import build, rows_of
from support.sources import blocks_of, listed, load, scratch, write

KINDS = ["d.zip", "d.tar", "d.tar.gz", "d.tar.xz"]


def lines(*numbers):
    return "".join(f'{{"n": {number}}}\n' for number in numbers)


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


MIXED = {
    "README.md": "# Data",
    "__MACOSX/._a.csv": b"\0\5\26\7",
    "a notes.txt": "not rows",
    "a.csv": "n,code\n1,007\n2,12\n",
    "b/c.jsonl.gz": gzip.compress(lines(3).encode()),
    "b/d.parquet": parquet(n=[4]),
    "b/empty.jsonl": "",
    "b/é.json": '{"data": [{"n": 5.5}]}',
    "logo.png": b"\x89PNG",
}


@pytest.mark.parametrize("name", KINDS)
def test_archive_gives_the_rows_and_types_of_its_folder(tmp_path, name):
    for member, data in MIXED.items():
        write(tmp_path / "d" / member, data)
    folder, archive = load(tmp_path / "d"), load(packed(tmp_path / name, MIXED))
    assert (archive.rows, archive.types) == (folder.rows, folder.types)
    assert [row["n"] for row in archive.rows] == [1, 2, 3, 4, 5.5]
    assert archive.counts == {"archive_members_left_out": 4}
    assert "'a notes.txt' (text beside files of rows)" in archive.notes[-1]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_of_any_method_is_read_whatever_its_name(tmp_path, method):
    path = write(tmp_path / "download", zipped({"b.jsonl": lines(2), "a.jsonl": lines(1)}, method))
    assert load(path).rows == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    ("paths", "numbers"),
    [
        ("zip://a/*.jsonl::d.zip", [1, 2]),
        ("tar://a/*.jsonl::file://d.tar.gz", [1, 2]),
        ("tar://*.jsonl::gzip://::d.tar.gz", [4]),
        ("zip://::d.zip", [1, 2, 3, 4]),
        ("zip://**/y.jsonl::*.zip", [2, 3]),
        ("d.zip/a", [1, 2, 3]),
        ("d.tar.gz/_hidden/z.jsonl", [0]),
        (["d.zip/a/x.jsonl", "zip://a/*.jsonl::d.zip"], [1, 2]),
        (["d.zip/a/x.jsonl", "d.zip"], [1, 2, 3, 4]),
        ("unpacked.zip/*.jsonl", [9]),
    ],
)
def test_path_leads_into_an_archive(tmp_path, monkeypatch, paths, numbers):
    monkeypatch.chdir(tmp_path)
    names = ["_hidden/z.jsonl", "a/x.jsonl", "a/y.jsonl", "a/z/y.jsonl", "top.jsonl"]
    for archive in ("d.zip", "d.tar.gz"):
        packed(tmp_path / archive, {f"./{name}": lines(n) for n, name in enumerate(names)})
    if "unpacked" in paths:
        write(tmp_path / "unpacked.zip/a.jsonl", lines(9))
    assert [row["n"] for row in load(paths).rows] == numbers


def test_path_that_finds_nothing_is_an_error(tmp_path):
    path = packed(tmp_path / "d.zip", {"a.jsonl": lines(1)})
    with pytest.raises(BadFile, match="matches no data file in the archive"):
        load(f"zip://*.csv::{path}")
    with pytest.raises(BadFile, match=r"no data file. Left out: 'README.md' \(not data\)"):
        load(packed(tmp_path / "e.tar", {"README.md": "a"}))
    with pytest.raises(JobError, match="two archives"):
        load(f"zip://a.csv::zip://in.zip::{path}")


def test_splits_come_from_one_archive_and_a_test_file_in_train_is_noted(tmp_path):
    path = packed(tmp_path / "d.zip", {"train.jsonl": lines(1), "test.jsonl": lines(2)})
    paths = {split: f"zip://{split}.jsonl::{path}" for split in ("train", "test")}
    assert not build({"source": {"paths": paths}, "output": str(tmp_path / "out")}).notes
    assert rows_of(tmp_path / "out", "test") == [{"n": 2}]
    assert re.match(r"'test.jsonl': named as test data.* set source.paths", load(path).notes[0])


def test_archive_beside_other_data_stays_left_out(tmp_path):
    packed(tmp_path / "d.zip", {"a.jsonl": lines(1)})
    assert load(tmp_path).rows == [{"n": 1}]
    write(tmp_path / "a.jsonl", lines(1))
    assert list(listed(tmp_path, base=tmp_path).left_out) == ["d.zip"]


def test_tar_gz_is_read_once_and_nothing_is_unpacked(tmp_path, monkeypatch):
    reads, read_stored = [], content.read_stored
    monkeypatch.setattr(
        content, "read_stored", lambda file, *rest: reads.append(file) or read_stored(file, *rest)
    )
    monkeypatch.chdir(write(tmp_path / "here/keep", "").parent)
    members = {f"{n}.json": json.dumps({"data": [{"n": n}]}) for n in range(50)}
    members |= {"../up.jsonl": lines(50), f"{tmp_path}/absolute.jsonl": lines(51)}
    assert [row["n"] for row in load(packed(tmp_path / "d.tar.gz", members)).rows] == list(range(52))
    assert len(reads) == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["d.tar.gz", "here", "keep"]


def test_reader_looks_ahead_in_a_member_that_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HEAD_BYTES", 200)
    monkeypatch.setattr(tar, "_REPLAY_BYTES", 600)
    rows = [{"n": n} for n in range(300)]
    members = {"a.json": json.dumps({"data": rows}), "b.jsonl": lines(*range(300))}
    with blocks_of(256):
        assert load(packed(tmp_path / "d.tar.gz", members)).rows == rows * 2


def test_member_that_comes_too_late_to_be_judged_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "LOOK_AHEAD_BYTES", 1500)
    texts = {f"{name}.txt": name for name in "abc"}
    assert [row["text"] for row in load(packed(tmp_path / "d.tar", texts)).rows] == ["a", "b", "c"]
    path = packed(tmp_path / "d.tar", texts | {"d.jsonl": lines(1)})
    with pytest.raises(BadFile, match=r"'d.jsonl' changes how the members before it are read"):
        load(path)
    assert load(f"{path}/*.jsonl").rows == [{"n": 1}]


def test_joined_tars_are_all_read_and_links_and_repeats_are_noted(tmp_path):
    link = tarfile.TarInfo("link.jsonl")
    link.type, link.linkname = tarfile.SYMTYPE, "a.jsonl"
    joined = tarred({"a.jsonl": lines(1)}) + link.tobuf() + tarred({"a.jsonl": lines(2)})
    loaded = load(write(tmp_path / "d.tar", joined))
    assert loaded.rows == [{"n": 1}, {"n": 2}]
    assert loaded.notes == [
        "these members were left out: 'link.jsonl' (a link).",
        "'a.jsonl' is in the archive 2 times, and each was read.",
    ]


def test_archive_in_an_archive_is_read_to_a_limit(tmp_path):
    data = zipped({"a.csv": "n\n1\n"})
    path = write(tmp_path / "d.zip", zipped({"one.csv.zip": data, "two.csv.zip": data}))
    assert [(row["_file"], row["_line"]) for row in load(path, origin=True).rows] == [
        (f"{path}/{name}.csv.zip/a.csv", 2) for name in ("one", "two")
    ]
    for _ in range(3):
        data = zipped({"in.zip": data})
    with pytest.raises(BadFile, match="nested deeper"):
        load(write(path, data))


THREE = {f"{name}.jsonl": lines(*random.Random(name).sample(range(10**6), 60)) for name in "abc"}
WHOLE = {"d.zip": zipped(THREE), "d.tar": tarred(THREE), "d.tar.gz": gzip.compress(tarred(THREE), mtime=0)}


@pytest.mark.parametrize("name", WHOLE)
def test_archive_cut_short_is_an_error(tmp_path, name):
    data = WHOLE[name]
    end = len(data.rstrip(b"\0")) + 512 if name == "d.tar" else len(data)
    for size in {*range(2, end, 97), *range(512, end, 512), end - 1}:
        with pytest.raises(BadFile):
            load(write(tmp_path / name, data[:size]), skip=True)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(["d.zip", "d.tar.gz"]), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_changed_byte_gives_an_error_or_the_same_rows(name, place, mask):
    data = bytearray(WHOLE[name])
    data[int(place * len(data))] ^= mask
    with scratch() as folder:
        try:
            loaded = load(write(folder / name, bytes(data)))
        except DataError:
            return
    expected = [json.loads(line) for text in THREE.values() for line in text.splitlines()]
    assert loaded.rows == expected


def test_name_that_is_corrupt_in_a_zips_list_does_not_leave_its_member_out(tmp_path):
    before, _, after = WHOLE["d.zip"].rpartition(b"b.jsonl")
    with pytest.raises(BadFile, match="the zip archive is corrupt"):
        load(write(tmp_path / "d.zip", before + b"b.jsonx" + after))


@pytest.mark.parametrize("damage", [b"x" * 20, bytes(512)])
def test_corrupt_tar_header_is_not_taken_for_the_end(tmp_path, damage):
    data = WHOLE["d.tar"]
    at = data.index(b"b.jsonl")
    with pytest.raises(BadFile, match="the tar archive is corrupt at byte"):
        load(write(tmp_path / "d.tar", data[:at] + damage + data[at + len(damage) :]))


@pytest.mark.parametrize("name", ["d.zip", "d.tar.gz"])
def test_limit_on_a_row_holds_in_an_archive(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(BadFile, match="larger than the limit"):
        load(packed(tmp_path / name, {"a.txt": "a" * (6 << 20)}))


def test_member_that_is_no_data_is_named(tmp_path):
    with pytest.raises(BadFile, match=r"in 'b.parquet', the file is not valid Parquet"):
        load(packed(tmp_path / "d.zip", {"a.jsonl": lines(1), "b.parquet": parquet(n=[1])[:-9]}))


def test_other_members_of_a_built_archive_are_built_and_the_same_are_not(tmp_path):
    path = packed(tmp_path / "d.tar.gz", {"a.jsonl": lines(1), "b.jsonl": lines(2)})
    jobs = [{"source": f"{path}/{name}.jsonl", "output": str(tmp_path / "out")} for name in "aab"]
    assert [build(job).shards["built"] for job in jobs] == [1, 0, 1]
    assert rows_of(tmp_path / "out") == [{"n": 2}]
    assert "n: int64" in suggest_job(str(path), "out")
