"""A shard that reads several files names the right one, and its line."""

import pytest

from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from shardwright.errors import BadRow, CodeError
from shardwright.sources import limits
from support.archives import packed, rejects_of
from support.jobs import build, rows_of
from support.sources import write


def lines(*numbers):
    return "".join(f'{{"n": {number}}}\n' for number in numbers)


@pytest.mark.parametrize("name", ["d.zip", "d.tar.gz"])
def test_bad_rows_are_named_by_member_and_line(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    members = {"a.jsonl": lines(1, 2, 3), "b.jsonl": lines(4) + "{oops\n" + lines(1), "c.csv": "n\n5\nx\n"}
    packed(tmp_path / name, members)
    source = {"paths": name, "types": {"n": "int8"}, "origin": True}
    job = {
        "source": source,
        "output": "out",
        "schema": {"columns": {"n": {"unique": True}}},
        "run": {"shard_size": 28},
    }
    with pytest.raises(BadRow, match=f"^{name}/b.jsonl, line 2: not valid JSON"):
        build(job)
    result = build(job | {"run": job["run"] | {"on_bad_row": "skip", "max_bad_rows": 3}})
    assert result.shards["total"] == (3 if name == "d.zip" else 1)
    assert [(entry["file"], entry["line"]) for entry in rejects_of("out")] == [
        (f"{name}/b.jsonl", 2),
        (f"{name}/b.jsonl", 3),
        (f"{name}/c.csv", 3),
    ]
    assert [(row["n"], row["_file"], row["_line"]) for row in rows_of("out")[2:]] == [
        (3, f"{name}/a.jsonl", 3),
        (4, f"{name}/b.jsonl", 1),
        (5, f"{name}/c.csv", 2),
    ]


def test_steps_name_the_member_also_after_a_checkpoint(tmp_path, monkeypatch):
    def fails_on_four(row):
        return {"share": 1 / (row["n"] - 4)}

    monkeypatch.chdir(tmp_path)
    packed(tmp_path / "d.tar", {"a.jsonl": lines(1, 2), "b.jsonl": lines(3, 4, 1)})
    kept = {"map": {"fn": lambda row: {}, "checkpoint": True}}
    job = {"source": "d.tar", "output": "out", "run": {"retries": 0}}
    build(job | {"steps": [kept, {"dedup": {"column": "n"}}]})
    examples = read_manifest(open_store("out")).report.steps[1].details["examples"]
    assert examples == [{"kept": "d.tar/a.jsonl, line 1", "removed": "d.tar/b.jsonl, line 3"}]
    for before in ([kept], [kept, {"dedup": {"column": "n"}}]):
        with pytest.raises(CodeError, match=r"^d.tar/b.jsonl, line 2: "):
            build(job | {"steps": [*before, {"map": {"fn": fails_on_four}}]})


def test_file_that_is_too_large_or_missing_is_a_bad_row_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1 << 20)
    monkeypatch.chdir(tmp_path)
    for name, data in {"a.wav": "a", "b.wav": bytes(2 << 20), "d.wav": "d"}.items():
        write(tmp_path / "d" / name, data)
    (tmp_path / "d/c.wav").symlink_to("nowhere")
    job = {"source": {"paths": "d", "origin": True}, "output": "out"}
    with pytest.raises(BadRow, match=r"^d/b.wav, line 1: the row is larger"):
        build(job)
    build(job | {"run": {"on_bad_row": "skip", "max_bad_rows": 2, "shard_size": 1000}})
    assert read_manifest(open_store("out")).report.files == 4
    assert [entry["file"] for entry in rejects_of("out")] == ["d/b.wav", "d/c.wav"]
    assert [row["_file"] for row in rows_of("out")] == ["d/a.wav", "d/d.wav"]
