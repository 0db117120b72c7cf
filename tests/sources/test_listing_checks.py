"""Names of files and folders show rows that come twice, stay away, or land in the wrong split."""

import os

import pytest

from shardwright.cache.filesystems import open_filesystem
from shardwright.cli.job_commands import plan
from shardwright.display.summary import run_summary
from support.jobs import build
from support.sources import listed, write

ICEBERG = "metadata/00001-1b4e28ba-2fa1-11d2-883f-0016d3cca427.metadata.json"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(tmp_path, names):
    for name in names.split():
        write(tmp_path / "d" / name.replace("+", " "), '{"a": 1}\n')


def said(paths="d", **settings):
    return [f"{place}: {note}" for place, note in listed(paths, **settings).notes]


@pytest.mark.parametrize(
    ("names", "paths", "wanted"),
    [
        (
            "data/train-00000-of-00001.parquet data/test-00000-of-00001.parquet",
            "d",
            "1.parquet: named as test",
        ),
        ("train.csv dev.csv", "d/*.csv", "dev.csv: named as validation"),
        ("train.csv test.csv", ["d/train.csv", "d/test.csv"], "test.csv: named as test"),
        ("train/a.txt Test/a.txt", ["d/train", "d/Test"], "Test/a.txt: named as test"),
        ("all.jsonl val2017.jsonl", {"train": "d"}, "val2017.jsonl: named as validation"),
        ("drugsTrain_raw.csv drugsTest_raw.csv", "d", "drugsTest_raw.csv: named as test"),
        ("eng.train.txt eng.testb.txt", "d", "testb.txt: named as test"),
        ("train.csv validate.csv", "d", "validate.csv: named as validation"),
        ("batch_1.csv batch_2.csv batch_4.csv", "d", "number 3 is missing"),
        ("my_testset.jsonl.gz", "d", "named as test"),
        (
            "p-00000-of-00003.jsonl p-00002-of-00003.jsonl",
            "d",
            "only 2 of 3 numbered files are here: number 1 is",
        ),
        ("p-00000-of-00003.jsonl p-00001-of-00003.jsonl", "d/p-*-of-00003.jsonl", "number 2 is missing"),
        ("p-2-of-3.jsonl p-3-of-3.jsonl", "d", "number 1 is missing"),
        ("p_1of3.jsonl p_2of3.jsonl", "d", "number 0 or 3 is missing"),
        ("0-of-3.csv 2-of-3.csv", ["d/0-of-3.csv", "d/2-of-3.csv"], "number 1 is missing"),
        ("p-0-of-999999999.csv", "d", "only 1 of 999,999,999"),
        ("shard_00.jsonl shard_01.jsonl shard_03.jsonl", "d", "number 2 is missing"),
        ("p-0-of-1.csv p-0-of-2.csv p-1-of-2.csv", "d", "two uploads"),
        ("p-0-of-1-0a1b2c3d4e5f6071.csv p-0-of-1-9f8e7d6c5b4a3921.csv", "d", "two uploads"),
        ("a.jsonl a.jsonl.gz", "d", "d/a.jsonl.gz: named like a copy of 'd/a.jsonl'"),
        ("a.json.gz a.json.zst", "d", "copy of"),
        ("a.csv a.parquet", "d", "copy of"),
        ("a.csv a+(1).csv", "d", "d/a (1).csv: named like a copy of 'd/a.csv'"),
        ("a.csv a+-+Copy.csv", "d", "copy of"),
        (
            "a.csv b.csv",
            {"train": "d", "test": "d/b.csv"},
            "b.csv: its rows come twice, in the splits train and test",
        ),
        ("t/a.parquet t/_delta_log/0.json", "d", "d/t: this Delta Lake table"),
        ("a.parquet _delta_log/0.json", "d/*.parquet", "Delta Lake table"),
        ("k=1/a.parquet _delta_log/0.json", "d/k=1", "Delta Lake table"),
        (f"data/a.parquet {ICEBERG}", "d", "d: this Iceberg table"),
        ("data/a.parquet metadata/v2.metadata.json", "d/data/*.parquet", "Iceberg table"),
        ("a.parquet .hoodie/hoodie.properties", "d", "Hudi table"),
    ],
)
def test_listing_that_may_give_wrong_rows_gets_one_note(tmp_path, names, paths, wanted):
    make(tmp_path, names)
    [note] = said(paths)
    assert wanted in note
    assert "source.paths" in note


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        ("latest.csv contest.csv HumanEval.jsonl devices.csv train_val.csv eval/train.csv", "d"),
        ("test/a.csv test/b.csv", "d/test"),
        ("test.csv", "d/test.csv"),
        ("train-0.csv test-0.csv", "d/test-*.csv"),
        ("train.csv test.csv", {"train": "d/train.csv", "test": "d/test.csv"}),
        ("train.csv test.csv", {"train": ["d/train.csv", "d/test.csv"]}),
        ("a-0-of-2.csv a-1-of-2.csv b-1-of-2.csv b-2-of-2.csv x/a-0-of-1.csv", "d"),
        ("p-0-of-1.en.csv p-0-of-1.fi.csv", "d"),
        ("p-0-of-2-0a1b2c3d4e5f6071.csv p-1-of-2-9f8e7d6c5b4a3921.csv", "d"),
        ("p-00-of-20.csv p-01-of-20.csv", "d/p-0[01]-of-*"),
        ("p-00-of-20.csv p-01-of-20.csv", ["d/p-00-of-20.csv", "d/p-01-of-20.csv"]),
        ("p-0-of-2.csv p-1-of-2.csv", {"train": "d/p-0*", "test": "d/p-1*"}),
        ("top-10-of-2020.csv data_2019.csv data_2021.csv 2024-01-01.csv 2024-01-03.csv", "d"),
        ("part-00000-0a1b2c3d-c000.parquet part-00002-0a1b2c3d-c000.parquet", "d"),
        ("a.csv x/a.csv a.1.csv b+(1).csv", "d"),
        ("a.parquet _delta_log/0.json", "d/a.parquet"),
        ("a.parquet t/_delta_log/0.json", "d"),
        ("data/a.parquet metadata/b.parquet", "d"),
    ],
)
def test_clean_listing_or_deliberate_choice_gets_no_note(tmp_path, names, paths):
    make(tmp_path, names)
    assert said(paths) == []


def test_file_reached_twice_by_a_link_is_named_but_files_that_only_look_alike_are_not(tmp_path):
    make(tmp_path, "v2/a.csv v2/b.csv")
    for name in "ab":
        os.utime(f"d/v2/{name}.csv", ns=(1, 1))
    assert said() == []
    os.link("d/v2/b.csv", "d/v2/c.csv")
    [note] = said()
    assert note.startswith("d/v2/c.csv: a link makes it the same file as 'd/v2/b.csv'")
    os.symlink("v2", "d/latest")
    assert len(said()) == 4


def test_plan_gives_the_notes_before_anything_is_built(tmp_path, capsys):
    make(tmp_path, "a.csv a.csv.gz")
    plan(str(write(tmp_path / "job.yaml", "source: d\noutput: cache")))
    assert "named like a copy" in capsys.readouterr().err


def test_icebergs_own_files_are_no_rows(tmp_path):
    make(tmp_path, f"data/a.parquet {ICEBERG} metadata/snap-1.avro metadata/version-hint.text")
    assert [file.name for file in listed("d").files] == ["d/data/a.parquet"]


def test_bucket_gets_the_notes_of_a_folder(tmp_path, s3):
    make(tmp_path, "k=1/train.parquet k=1/test.parquet _delta_log/0.json")
    filesystem, root = open_filesystem(s3.url, s3.options)
    filesystem.put("d", f"{root}/d", recursive=True)
    for path in ("", "/k=1/*"):
        wanted = [note.replace("d", f"{s3.url}/d", 1) for note in said(f"d{path}")]
        assert said(f"{s3.url}/d{path}", storage_options=s3.options) == wanted
        assert len(wanted) == 2


def test_note_follows_the_folder_and_the_job_even_when_there_is_nothing_to_build(tmp_path):
    make(tmp_path, "train.jsonl test.jsonl")
    paths = ["d/train.jsonl", "d/test.jsonl"]
    build({"source": paths, "output": "cache"})
    again = build({"source": paths, "output": "cache"})
    assert (again.rows, again.shards["built"]) == (2, 0)
    assert "d/test.jsonl: named as test data" in run_summary(again)
    assert build({"source": {"paths": {"train": paths}}, "output": "cache"}).notes == []


@pytest.mark.parametrize("glob", ["d/**/*.py", "d/*/*.py", "d/**/*.p[yx]"])
def test_glob_for_code_reads_names_with_an_underscore_but_not_sparks_leftovers(tmp_path, glob):
    make(tmp_path, "_internal/test_b.py pkg/__init__.py pkg/train.py _temporary/a.py .venv/a.py")
    listing = listed(glob, format="text", options={"sample_by": "document"})
    assert [file.name for file in listing.files] == [
        "d/_internal/test_b.py",
        "d/pkg/__init__.py",
        "d/pkg/train.py",
    ]
    assert listing.notes == []


@pytest.mark.parametrize("glob", ["d/**/*.jsonl", "d/**/*.json*", "d/**/*", "d/**/*.*"])
def test_glob_for_rows_still_leaves_out_folders_with_an_underscore(tmp_path, glob):
    make(tmp_path, "a.jsonl _old/a.jsonl _SUCCESS")
    assert [file.name for file in listed(glob).files] == ["d/a.jsonl"]
