import datetime
import json
import math
import signal
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.errors import JobError
from shardwright.export import tables
from shardwright.export.exporting import export
from support.caches import make_cache, numbered, token_table

TOKENS = [[5, 65535, 7], [], [9], [1, 2]]


@pytest.fixture
def cache(tmp_path):
    splits = {"train": numbered([30, 70]), "held-out": numbered([5], first=100), "none": numbered([0])}
    return make_cache(tmp_path / "cache", splits, block_bytes=200)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exports" / "out"


@pytest.fixture
def load(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda folder: datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "datasets"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_datasets_finds_every_split_with_equal_rows(cache, out, load, monkeypatch, format):
    monkeypatch.setattr(tables, "FILE_BYTES", 700)
    monkeypatch.setattr(tables, "ROW_GROUP_BYTES", 300)
    result = export(cache, str(out), format)
    assert {name: list(rows) for name, rows in load(out).items()} == {
        "train": list(sw.open_dataset(cache)),
        "held_out": list(sw.open_dataset(cache, "held-out")),
    }
    assert (result.rows, result.splits) == (105, {"train": 100, "held-out": 5, "none": 0})
    assert len(result.files) > 2
    assert result.bytes == sum((out / name).stat().st_size for name in result.files)


def test_json_and_token_columns_come_back_from_parquet_as_written(tmp_path, out, load):
    meta = pa.array(['{"a":[1,"b"]}', '"5"', None, "0.25"], pa.json_())
    cache = make_cache(tmp_path / "cache", token_table(TOKENS).append_column("meta", meta))
    export(cache, str(out), "parquet")
    assert list(load(out)["train"]) == list(sw.open_dataset(cache))


def test_jsonl_loses_no_value(tmp_path, out):
    row = {"nan": math.nan, "text": "a\n\u2028é", "blob": b"\xff", "day": datetime.date(2020, 1, 2)}
    table = pa.Table.from_pylist([row]).append_column("meta", pa.array([f'{{"n":{2**70}}}'], pa.json_()))
    (name,) = export(make_cache(tmp_path / "cache", table), str(out), "jsonl").files
    (line,) = (out / name).read_bytes().splitlines()
    written = json.loads(line)
    assert math.isnan(written.pop("nan"))
    assert written == {"text": row["text"], "blob": "/w==", "day": "2020-01-02", "meta": {"n": 2**70}}


def test_one_split_of_an_older_version(cache, out):
    make_cache(cache, numbered([1]))
    result = export(cache, str(out), "jsonl", split="held-out", version=1)
    assert (result.splits, result.files) == ({"held-out": 5}, ["data/held_out-00000-of-00001.jsonl"])


@pytest.mark.parametrize("format", ["parquet", "jsonl", "npy", "megatron"])
def test_cache_without_rows_exports_empty_files(tmp_path, out, format):
    result = export(make_cache(tmp_path / "cache", token_table([])), str(out), format)
    assert result.rows == 0 < len(result.files)


def test_npy_keeps_rows_documents_and_masks(tmp_path, out):
    table = token_table(TOKENS, [[0, 1, 1], [], [1], [0, 1]], [[1, 2], [], [1], [2]])
    export(make_cache(tmp_path / "cache", [table[:1], table[1:]]), str(out), "npy")
    assert {path.name: np.load(path, mmap_mode="r").tolist() for path in out.glob("*.npy")} == {
        "train.npy": [5, 65535, 7, 9, 1, 2],
        "train.offsets.npy": [0, 3, 3, 4, 6],
        "train.assistant_masks.npy": [0, 1, 1, 1, 0, 1],
        "train.seq_lengths.npy": [1, 2, 1, 2],
    }


@pytest.mark.parametrize(("stored", "code", "letter"), [(pa.uint16(), 8, "H"), (pa.int32(), 4, "i")])
def test_megatron_files_have_that_formats_every_byte(tmp_path, out, stored, code, letter):
    table = token_table(TOKENS, ids=stored)
    export(make_cache(tmp_path / "cache", [table[:1], table[1:]]), str(out), "megatron")
    pointers = [tokens * struct.calcsize(letter) for tokens in (0, 3, 3, 4)]
    index = struct.pack("<9sQBQQ4i4q5q", b"MMIDIDX", 1, code, 4, 5, 3, 0, 1, 2, *pointers, *range(5))
    assert (out / "train.idx").read_bytes() == index
    assert (out / "train.bin").read_bytes() == struct.pack(f"<6{letter}", 5, 65535, 7, 9, 1, 2)


def test_id_that_does_not_fit_is_not_wrapped(tmp_path, out):
    with pytest.raises(sw.ShardwrightError, match="does not fit int32"):
        export(make_cache(tmp_path / "cache", token_table([[2**31]], ids=pa.int64())), str(out), "npy")
    assert list(out.parent.iterdir()) == []


def test_split_name_cannot_lead_out_of_the_folder(tmp_path, out):
    result = export(make_cache(tmp_path / "cache", {"../../up": token_table(TOKENS)}), str(out), "megatron")
    assert result.files == ["______up.bin", "______up.idx"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"format": "csv"}, "no format"), ({"format": "npy"}, "input_ids"), ({"split": "tran"}, "Did you mean")],
)
def test_wrong_call_writes_nothing(cache, out, arguments, message):
    with pytest.raises(JobError, match=message):
        export(cache, str(out), **{"format": "jsonl"} | arguments)
    assert not out.parent.exists()


def test_export_replaces_only_an_earlier_export(cache, out):
    out.mkdir(parents=True)
    export(cache, str(out), "jsonl")
    export(cache, str(out), "parquet")
    assert not list(out.rglob("*.jsonl"))
    (out / "data" / "notes.txt").write_text("mine")
    before = contents(out.parents[1])
    for destination in out, out.parent, cache, out / "data" / "notes.txt":
        with pytest.raises(JobError, match="a new folder"):
            export(cache, str(destination), "jsonl")
    assert contents(out.parents[1]) == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_export_leaves_the_earlier_one_whole(cache, out, ending):
    export(cache, str(out), "parquet")
    before = contents(out)
    code = (
        "import os, signal, sys\n"
        "from shardwright.export import exporting, tables\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"tables._encode = lambda row: os.kill(os.getpid(), {int(ending)}) if row['id'] == 102 else '{{}}'\n"
        "exporting.export(*sys.argv[1:], 'jsonl')"
    )
    assert subprocess.run([sys.executable, "-c", code, cache, out], capture_output=True).returncode == -ending
    assert contents(out) == before
    assert len(list(out.parent.iterdir())) == 1 + (ending == signal.SIGKILL)
    export(cache, str(out), "jsonl")
    assert list(out.parent.iterdir()) == [out]
