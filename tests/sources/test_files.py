"""Folders of images, audio and documents."""

import datetime
import gzip

import pytest
import yaml

from shardwright.errors import BadFile, JobError
from shardwright.sources.discovery import bundles
from shardwright.sources.formats.archive import selection
from shardwright.sources.suggest import suggest_job
from support.archives import packed
from support.jobs import build, rows_of
from support.sources import listed, load, write

IMAGES = {"_DSC1.JPG": b"\xff\xd8one", "cats/2.png": gzip.compress(b"two", mtime=0), "cats/é.png": b""}
CSV = "file_name,code,n,path\ncats\\2.png,007,2,x\n./_DSC1.JPG,12,1,y\ngone.png,3,3,z\n"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path):
    def store(files, name="d"):
        if "." in name:
            packed(tmp_path / name, files)
        for path, data in () if "." in name else files.items():
            write(tmp_path / name / path, data)
        return name

    return store


@pytest.mark.parametrize("name", ["d", "d.zip", "d.tar.gz"])
@pytest.mark.parametrize("format", [None, "files"])
def test_each_file_is_a_row_of_its_stored_bytes(stored, name, format):
    loaded = load(stored(IMAGES | {"README.md": "a", ".DS_Store": "b"}, name), format=format)
    assert loaded.rows == [{"path": f"{name}/{path}", "bytes": data} for path, data in IMAGES.items()]
    assert (loaded.pieces, loaded.types) == (1, {"path": "string", "bytes": "binary"})


@pytest.mark.parametrize("name", ["d", "d.zip", "d.tar.gz"])
@pytest.mark.parametrize("shard_size", [5, 1000])
def test_metadata_is_joined_and_what_has_no_partner_is_counted(stored, name, shard_size):
    loaded = load(stored(IMAGES | {"metadata.csv": CSV}, name), shard_size, format="files")
    assert [(row["code"], row["n"], row["path_2"]) for row in loaded.rows] == [
        ("12", 1, "y"),
        ("007", 2, "x"),
        (None, None, None),
    ]
    assert loaded.counts == {"files_without_metadata": 1, "metadata_rows_without_a_file": 1}
    assert any(f"{name}/gone.png" in note for note in loaded.notes)


def test_nearest_metadata_counts_also_under_a_glob_and_takes_types(stored):
    inner = '{"file_name": "2.png", "day": "2024-05-01"}\n{"file_name": "2.png", "day": "2024-05-02"}\n'
    stored(IMAGES | {"metadata.csv": CSV, "cats/metadata.jsonl": inner})
    rows = load("d/**/*.png", format="files", types={"day": "date32"}, columns=["path", "day"]).rows
    assert [row["day"] for row in rows] == [datetime.date(2024, 5, 1), datetime.date(2024, 5, 2), None]


@pytest.mark.parametrize(
    ("metadata", "error", "message"),
    [
        ({"metadata.csv": "name,n\na,1\n"}, BadFile, "d/metadata.csv has 1 row with no file_name"),
        ({"metadata.jsonl": '{"file_name": "a"}\n{oops\n'}, BadFile, "d/metadata.jsonl, line 2: not valid"),
        ({"metadata.jsonl": "", "metadata.csv": ""}, JobError, "describe one folder"),
    ],
)
def test_bad_metadata_is_named(stored, metadata, error, message):
    with pytest.raises(error, match=message):
        load(stored(IMAGES | metadata), format="files", skip=True)


def test_metadata_too_far_into_a_tar_is_an_error(stored, monkeypatch):
    monkeypatch.setattr(selection, "LOOK_AHEAD_BYTES", 1500)
    with pytest.raises(BadFile, match="Put it first"):
        load(stored(IMAGES | {"metadata.csv": CSV}, "d.tar"))
    assert load(stored({"metadata.csv": CSV} | IMAGES, "d.tar"), format="files").rows[1]["n"] == 2


def test_folder_with_metadata_gives_that_table_as_before_and_init_joins_it(stored):
    stored(IMAGES | {"metadata.csv": CSV})
    assert load("d").rows[2]["file_name"] == "gone.png"
    assert "format: files" in listed("d").notes[0][1]
    suggested = suggest_job("d", "out")
    assert "3 files" in suggested
    assert yaml.safe_load(suggested)["source"] == {"paths": "d", "format": "files"}


def test_files_share_shards_and_a_change_builds_only_its_own(stored, monkeypatch):
    monkeypatch.setattr(bundles, "_MEAN_BYTES", 30 * bundles._BYTES_PER_FILE)
    table = "file_name,n\n" + "".join(f"{n:03}.png,{n}\n" for n in range(200))
    stored({f"{n:03}.png": bytes([n]) for n in range(0, 200, 2)} | {"metadata.csv": table})
    job = {"source": {"paths": "d", "format": "files"}, "output": "out"}
    assert 2 < build(job).shards["built"] < 12
    assert load("d", format="files").counts == {"metadata_rows_without_a_file": 100}
    assert build(job).shards["built"] == 0
    stored({"101.png": bytes([101])})
    assert build(job).shards["built"] == 1
    stored({"metadata.csv": table.replace(",0\n", ",-1\n")})
    build(job)
    assert [row["n"] for row in rows_of("out")] == sorted([-1, 101, *range(2, 200, 2)])


def test_splits_and_partitions_come_from_the_folders(stored):
    stored({"train/kind=a/1.png": "1", "train/kind=b/2.png": "2", "test/kind=a/3.png": "3"})
    build({"source": {"paths": "d", "splits": "auto", "partitions": True}, "output": "out"})
    assert [(row["bytes"], row["kind"]) for row in rows_of("out")] == [(b"1", "a"), (b"2", "b")]
    assert [row["bytes"] for row in rows_of("out", "test")] == [b"3"]
