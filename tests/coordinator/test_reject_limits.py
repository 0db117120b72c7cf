"""`max_bad_rows`, `max_bad_files` and `retry_rejects`."""

import gzip
import os
import zipfile

import pytest

import shardwright as sw
from shardwright.display.summary import run_summary
from shardwright.sources import limits
from support.archives import tarred, zipped
from support.jobs import build, write_jsonl

SKIP = {"on_bad_row": "skip", "on_bad_file": "skip", "retries": 0}
CODE = """
import json
def count(row):
    with open(HERE / "calls", "a") as calls:
        calls.write("x")
def ask(row):
    count(row)
    if (HERE / "down").exists() and row["id"] in json.loads((HERE / "down").read_text()):
        raise ConnectionError("503")
def first(row): return {"n": 1}
"""
ASK = {"map": {"fn": "steps.py:ask", "checkpoint": False}}
STORED = {"map": {"fn": "steps.py:ask", "checkpoint": True}}
CUT_GZIP = gzip.compress(b'{"id": 1}\n' * 100)[:-10]


@pytest.fixture
def calls(project):
    """Gives how often a step was called since the last time."""
    project.data(10, 20)
    project.code(CODE)

    def take():
        count = len(project.folder.joinpath("calls").read_text())
        project.write("calls", "")
        return count

    return take


def go_down(project, ids):
    project.write("down", str(list(ids)))


@pytest.mark.parametrize("before", [[], [{"map": "steps.py:first"}], [{"dedup": {}}]])
@pytest.mark.parametrize(("limit", "most_calls"), [(5, 6), (30, 40), ("10%", 40)])
def test_step_that_always_raises_stops_the_run_early(project, calls, before, limit, most_calls):
    go_down(project, range(200))
    with pytest.raises(sw.ShardwrightError, match=r"at least \d+ of 200 rows(.|\n)*0\.jsonl, line 1: .*503"):
        build(project.job(*before, ASK, run=SKIP | {"max_bad_rows": limit}))
    assert calls() <= most_calls


def test_share_is_of_all_rows_even_if_the_first_file_seems_to_pass_it(project, calls):
    write_jsonl("data/0.jsonl", [{"id": n, "text": "long " * 1000} for n in range(20)])
    go_down(project, range(20))
    assert build(project.job(ASK, run=SKIP)).rows == 180
    assert calls() == 200


@pytest.mark.parametrize("limit", [1, 30, "10%"])
def test_rejects_that_later_types_undo_do_not_fail_the_run(project, limit):
    project.data(3, 20)
    write_jsonl("data/3.jsonl", [{"id": 60, "extra": 1}])
    assert (
        build(project.mapping("def step(row): row['extra']", run=SKIP | {"max_bad_rows": limit})).rows == 61
    )


def test_bad_lines_of_a_file_that_proves_bad_do_not_count(project):
    project.data(1)
    lines = b"{oops\n" * 10 + b'{"id": 1}\n' * 100
    (project.folder / "data/1.jsonl.gz").write_bytes(gzip.compress(lines)[:-10])
    result = build(project.job(run=SKIP | {"max_bad_rows": 2}))
    assert (result.rows, result.rows_rejected, result.files_rejected) == (10, 0, 1)


@pytest.mark.parametrize("steps", [[ASK], [STORED, {"filter": "true"}], [ASK, {"dedup": {}}, STORED]])
@pytest.mark.parametrize("limit", [2, "10%"])
def test_rejects_that_failed_a_run_are_never_reused(project, calls, steps, limit):
    go_down(project, range(59, 100))
    job = project.job(*steps, run=SKIP | {"max_bad_rows": limit})
    with pytest.raises(sw.ShardwrightError, match="max_bad_rows"):
        build(job)
    go_down(project, [])
    calls()
    assert build(job).rows == 200
    assert calls() == 160 + 200 * (len(steps) == 3)


@pytest.mark.parametrize("steps", [[ASK], [STORED, {"filter": "true"}], [{"dedup": {}}, ASK]])
def test_retry_rejects_builds_only_the_shards_that_have_some(project, calls, steps):
    go_down(project, [25, 26, 150])
    job = project.job(*steps, run=SKIP)
    assert "--retry-rejects" in run_summary(build(job))
    go_down(project, [150])
    calls()
    assert build(job).rows == 197
    result = build(job, retry_rejects=True)
    assert (result.version, result.rows, result.shards["built"], calls()) == (2, 199, 2, 40)
    assert (build(job, retry_rejects=True).version, calls()) == (2, 20)
    go_down(project, [])
    build(job, retry_rejects=True)
    assert [row["id"] for row in project.rows()] == list(range(200))
    assert build(job, retry_rejects=True)._was_up_to_date


def test_retry_rejects_runs_no_stored_step_before_the_one_that_failed(project, calls):
    project.code(CODE + "def flaky(row): assert not once('failed')")
    project.write("data/0.jsonl", (project.folder / "data/0.jsonl").read_text() + "{oops\n")
    job = project.job(
        {"map": {"fn": "steps.py:count", "checkpoint": True}}, {"map": "steps.py:flaky"}, run=SKIP
    )
    assert (build(job).rows, calls()) == (199, 200)
    assert (sw.run(job | {"run": SKIP | {"direct": True}}, retry_rejects=True).rows, calls()) == (200, 0)


def test_retry_rejects_reads_a_bad_file_again(project):
    project.data(1)
    (path := project.folder / "data/1.jsonl.gz").write_bytes(CUT_GZIP + bytes(10))
    stamp = path.stat().st_mtime_ns
    job = project.job(run=SKIP)
    assert build(job).files_rejected == 1
    path.write_bytes(gzip.compress(b'{"id": 1}\n' * 100))
    os.utime(path, ns=(stamp, stamp))
    assert build(job).rows == 10
    assert project.json("run", "job.yaml", "--direct", "--retry-rejects")["rows"] == 110


@pytest.mark.parametrize("empty", [[], ["data/empty.jsonl"]])
def test_run_that_could_read_no_file_leaves_the_last_version(project, empty):
    rows = project.data(2)
    job = project.job(source={"paths": "data", "columns": ["id", "text"]}, run=SKIP)
    build(job)
    for path in project.folder.glob("data/*"):
        path.write_bytes(CUT_GZIP)
    for name in empty:
        project.write(name, "")
    with pytest.raises(
        sw.ShardwrightError, match=r"2 of . files are bad, and no row(.|\n)*0\.jsonl.*cut short"
    ):
        build(job)
    assert project.rows() == rows


@pytest.mark.parametrize(("limit", "passes"), [(2, True), (1, False), ("50%", True), (0.4, False)])
def test_max_bad_files(project, limit, passes):
    project.data(2)
    for name in "ab":
        (project.folder / f"data/0{name}.jsonl.gz").write_bytes(CUT_GZIP)
    build(project.job(run=SKIP))
    job = project.job(run=SKIP | {"max_bad_files": limit})
    if passes:
        assert build(job)._as_json()["files_rejected"] == 2
    else:
        with pytest.raises(
            sw.ShardwrightError, match=r"2 of 4 files are bad, and run\.max_bad_files allows 1"
        ):
            build(job)


@pytest.mark.parametrize(
    ("garbled", "steps", "run"),
    [
        (b'z"id": 7,', [], {}),
        (b'z"id": 7,', [], {"on_bad_row": "skip", "max_bad_rows": 0}),
        (b'{"ie": 7,', [{"map": "steps.py:step"}], {}),
    ],
)
def test_corrupt_gzip_is_a_bad_file_whatever_its_rows_break(project, monkeypatch, garbled, steps, run):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1 << 16)
    rows = project.data(1)
    project.code("def step(row): row['id'] + 1")
    whole = gzip.compress(b"".join(b'{"id": %d, "text": "%s"}\n' % (n, b"x" * 999) for n in range(3000)), 0)
    (project.folder / "data/1.jsonl.gz").write_bytes(whole.replace(b'{"id": 7,', garbled))
    with pytest.raises(sw.ShardwrightError, match=r"gzip data is corrupt(.|\n)*on_bad_file"):
        build(project.job(*steps, run=run))
    build(project.job(*steps, run=run | {"on_bad_file": "skip"}))
    assert project.rows() == rows


ARCHIVES = {
    "a.zip": lambda lines: zipped({"x.jsonl": b"{}", "y.jsonl": lines}, zipfile.ZIP_STORED),
    "a.tar": lambda lines: tarred({"x.jsonl": b"{}", "y.jsonl.gz": gzip.compress(lines, 0)}),
    "a.tar.gz": lambda lines: gzip.compress(tarred({"x.jsonl": b"{}", "y.jsonl": lines}), 0),
    "nested.tar": lambda lines: tarred({"a.zip": ARCHIVES["a.zip"](lines)}),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_corrupt_member_is_a_bad_file_and_a_whole_one_keeps_its_bad_row(project, monkeypatch, name):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1 << 16)
    rows, path = project.data(1), project.folder / name
    lines = b"".join(b'{"id": %d, "text": "%s"}\n' % (n, b"x" * 999) for n in range(3000))
    job = project.job(source=["data", name], run={"on_bad_file": "skip", "shard_size": "1MB"})
    path.write_bytes(ARCHIVES[name](lines).replace(b'{"id": 7,', b'z"id": 7,'))
    assert build(job).report.files_rejected == 1 and project.rows() == rows
    path.write_bytes(ARCHIVES[name](lines.replace(b'{"id": 7,', b"z")))
    with pytest.raises(sw.ShardwrightError, match="not valid JSON"):
        build(job)
