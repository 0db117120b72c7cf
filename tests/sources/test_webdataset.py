"""WebDataset, as the webdataset library writes it."""

import pytest
import webdataset

from shardwright.errors import BadFile, JobError
from shardwright.sources import limits
from support.archives import packed, tarred
from support.jobs import build, rows_of
from support.sources import load, write

SAMPLES = [
    {
        "__key__": f"a.b/_{n}",
        "jpg": bytes([255, n]) * 300,
        "seg.png": b"\x89PNG",
        "txt": f"é {n}\n",
        "cls": n,
        "json": {"id": 2**60 + n, "tags": ["a"] * n},
    }
    for n in range(3)
]


def written(path, samples):
    with webdataset.TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)
    return path


@pytest.mark.parametrize(("name", "format"), [("a.tar", None), ("a.tar.gz", None), ("a.tar", "webdataset")])
def test_samples_come_back_as_they_were_written(tmp_path, name, format):
    loaded = load(written(tmp_path / name, SAMPLES), format=format)
    assert (loaded.rows, loaded.notes) == (SAMPLES, [])
    assert (loaded.types["jpg"], loaded.types["cls"]) == ("binary", "int64")


def test_shards_beside_their_statistics_are_built_and_reused(tmp_path):
    (tmp_path / "d").mkdir()
    written(tmp_path / "d/0.tar", SAMPLES[:2])
    write(tmp_path / "d/0_stats.json", '{"count": 2}')
    source = {"paths": str(tmp_path / "d"), "format": "webdataset", "columns": ["cls", "txt"]}
    job = {"source": source, "output": str(tmp_path / "out")}
    build(job)
    written(tmp_path / "d/1.tar", [{"__key__": "z", "cls": 7}])
    assert build(job).shards["built"] == 1
    assert rows_of(tmp_path / "out")[1:] == [{"cls": 1, "txt": "é 1\n"}, {"cls": 7, "txt": None}]


def test_bad_sample_is_a_bad_row_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1 << 20)
    half = bytes(600_000)
    members = [
        ("1.json", "{"),
        ("2.txt", b"\xff"),
        ("3.jpg", "a"),
        ("3.JPG", "b"),
        ("4.a", half),
        ("4.b", half),
    ]
    members += [("._5.cls", "x"), ("LICENSE", "x"), ("5.cls", "007")]
    loaded = load(write(tmp_path / "a.tar", tarred(members)), skip=True, format="webdataset")
    assert loaded.rows == [{"__key__": "5", "cls": "007"}]
    assert [line for line, _ in loaded.rejects] == [1, 2, 3, 4]
    assert loaded.rejects[0][1].startswith("'1.json' cannot be read")
    assert loaded.counts == {"archive_members_left_out": 2}


def test_members_of_a_key_that_lie_apart_are_noted(tmp_path):
    path = packed(tmp_path / "a.tar", {"1.jpg": "a", "2.jpg": "b", "1.txt": "c"})
    assert "not next to each other" in load(path, format="webdataset").notes[0]


def test_range_in_braces_reads_those_shards_and_misses_none(tmp_path):
    def keys(pattern):
        result = build({"source": str(tmp_path / pattern), "output": str(tmp_path / "out")})
        return [row["__key__"] for row in rows_of(result.output)]

    for name in ("08", "09", "10", "11", "{1..2}"):
        packed(tmp_path / f"s-{name}.tar", {f"k{name[:2]}.jpg": "a", f"k{name[:2]}.txt": "b"})
    assert keys("s-{08..10}.tar") == ["k08", "k09", "k10"]
    assert keys("s-{1..1}{0..1}.*") == ["k10", "k11"]
    assert keys("s-{1..2}.tar") == ["k{1"]
    for pattern, said in {
        "s-{10..12}.tar": "s-12.tar matches no file",
        "s-{0..999999}{0..999999}.tar": "over 100,000 paths",
        "s-{08,09}.tar": "only a range",
    }.items():
        with pytest.raises(JobError, match=said):
            keys(pattern)


def test_tables_with_one_stem_are_no_sample(tmp_path):
    path = packed(tmp_path / "a.tar", {"d.a.json": '{"n": 1}', "d.b.json": '{"n": 2}'})
    assert load(path).rows == [{"n": 1}, {"n": 2}]


def test_shard_cut_at_any_block_is_an_error(tmp_path):
    data = written(tmp_path / "a.tar", SAMPLES).read_bytes()
    for size in range(256, len(data.rstrip(b"\0")) + 512, 256):
        with pytest.raises(BadFile):
            load(write(tmp_path / "b.tar", data[:size]), skip=True, format="webdataset")
    with pytest.raises(BadFile, match="no tar archive"):
        load(write(tmp_path / "b.tar", "<html>"), format="webdataset")
