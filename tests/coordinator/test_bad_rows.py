import gzip
import json
import tracemalloc

import pytest

import shardwright as sw
from shardwright.cache import blobs
from shardwright.cache.manifest import Rejects
from shardwright.cache.store import open_store
from shardwright.cli import cache_commands, job_commands
from shardwright.display.summary import run_summary
from shardwright.shard.rejects import read_rejects
from support.jobs import build

SKIP = {"on_bad_row": "skip", "max_bad_rows": "50%"}


def test_every_row_is_accounted_for_with_its_file_line_and_text(project):
    lines = [f'{{"id":  {n}}}' for n in range(40)]
    lines[24] = '{"id": "cut'
    project.write("data/a.jsonl", "\n".join(lines))
    project.code("def step(batch): return {'inverse': [1 / (n - 30) for n in batch['id']]}")
    job = project.job(
        {"filter": "id >= 2"},
        {"map": {"fn": "steps.py:step", "batched": True}},
        schema={"columns": {"id": {"checks": {"less_than": 39}}}},
        run=SKIP | {"shard_size": 150},
    )
    report = build(job).report
    assert [row["id"] for row in project.rows()] == [n for n in range(2, 39) if n not in (24, 30)]
    assert (report.rows_read, report.rows_written, report.rows_rejected) == (40, 35, 3)
    assert [(step.dropped, step.rejected) for step in report.steps] == [(2, 0), (0, 1), (0, 1)]
    rejects = project.json_lines("rejects", "cache")
    assert [(r["file"], r["line"], r["raw"]) for r in rejects] == [
        ("data/a.jsonl", n + 1, lines[n]) for n in (24, 30, 39)
    ]
    assert "ZeroDivisionError" in rejects[1]["reason"]


def test_skipped_rows_are_not_reused_by_a_run_that_fails_on_them(project):
    project.data()
    project.write("data/3.jsonl", "{oops\n")
    assert build(project.job(run=SKIP)).rows_rejected == 1
    with pytest.raises(sw.ShardwrightError, match=r"data/3\.jsonl, line 1"):
        build(project.job())


@pytest.mark.parametrize(("limit", "passes"), [(3, True), (2, False), ("10%", True), (0.09, False)])
def test_max_bad_rows(project, limit, passes):
    project.data()
    code = "def step(row): assert row['id'] % 10"
    build(project.mapping(code, run=SKIP))
    job = project.mapping(code, run=SKIP | {"max_bad_rows": limit})
    if passes:
        assert build(job).rows == 27
    else:
        with pytest.raises(sw.ShardwrightError, match=r"3 of 30 rows are bad(.|\n)*data/0\.jsonl, line 1"):
            build(job)


def test_row_that_raises_only_once_is_kept(project):
    rows = project.data()
    assert build(project.mapping("def step(row): assert not once('hiccup')", run=SKIP)).rows == len(rows)


@pytest.mark.parametrize("value", ["object()", "{1: 2}", "'\\ud800'"])
def test_value_that_cannot_be_stored_costs_only_its_row(project, value):
    project.data()
    result = build(
        project.mapping(f"def step(row): return {{'x': {value} if row['id'] == 4 else 'ok'}}", run=SKIP)
    )
    assert (result.rows, result.rows_rejected) == (29, 1)
    assert sw.open_dataset("cache").schema.field("x").type == "string"


def test_bad_file_is_set_aside_whole(project):
    rows = project.data()
    whole = gzip.compress("".join(f'{{"other": {n}}}\n' for n in range(50_000)).encode())
    (project.folder / "data/1b.jsonl.gz").write_bytes(whole[:-100])
    with pytest.raises(sw.ShardwrightError, match="on_bad_file"):
        build(project.job(run=SKIP))
    assert build(project.job({"dedup": {}}, run={"on_bad_file": "skip"})).report.files_rejected == 1
    assert project.rows() == rows
    assert [reject["file"] for reject in project.json_lines("rejects", "cache")] == ["data/1b.jsonl.gz"]


def test_secret_in_an_exception_is_not_stored_with_the_reject(project):
    project.data()
    project.code("def step(row, token): assert row['id'], f'refused: {token}'")
    build(project.job({"map": {"fn": "steps.py:step", "fn_kwargs": {"token": "hunter2-hunter2"}}}, run=SKIP))
    stored = b"".join(path.read_bytes() for path in project.cache.rglob("*") if path.is_file())
    assert b"refused: ***" in stored and b"hunter2" not in stored


def test_batch_that_passes_only_in_halves_is_reported(project):
    project.data(1, 2)
    [step] = build(
        project.mapping("def step(b): assert len(b['id']) == 1", batched=True, run=SKIP)
    ).report.steps
    assert step.counts == {"batches_that_failed_whole_but_passed_in_halves": 1}


def test_rejects_are_listed_in_order_without_being_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_SMALL_BYTES", 50_000)
    store, lines = open_store(tmp_path), range(1, 20_001)
    data = "".join(json.dumps({"line": n, "reason": "bad", "raw": "x" * 100}) + "\n" for n in reversed(lines))
    rejects = Rejects(blobs.save_blob(store, data.encode()), "a.jsonl", 5)
    monkeypatch.setattr(blobs, "_CHUNK_BYTES", 50_000)
    tracemalloc.start()
    try:
        entries = read_rejects([rejects], store, lambda: None)
        assert all(entry["line"] == line + 5 for entry, line in zip(entries, lines, strict=True))
        assert tracemalloc.get_traced_memory()[1] < len(data) / 3
    finally:
        tracemalloc.stop()


def test_newline_in_a_file_name_cannot_forge_a_line(project, capsys):
    project.data(1)
    project.write("data/a\nforged.jsonl", '{"id": 1, "text": 2}\n{oops\n')
    project.write("data/_b\nforged.md", "")
    project.write("data/c\nforged.csv", "x\n1\n")
    job = project.job(run=SKIP)
    job_commands.plan("job.yaml")
    result = build(job)
    cache_commands.rejects("cache")
    cache_commands.info("cache")
    (project.folder / "data/a\nforged.jsonl").unlink()
    job_commands.plan("job.yaml")
    said = "\n".join([*capsys.readouterr(), *result.log, run_summary(result)])
    assert "a\\nforged.jsonl" in said and "\nforged" not in said
