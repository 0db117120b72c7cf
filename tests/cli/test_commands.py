import os
import pty
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import shardwright as sw
from support.jobs import build, write_jsonl


def test_run_info_head_history_and_gc(project, orchestra):
    rows = project.data()
    project.job({"filter": "id >= 5"}, name="web")
    done = project.cli("run", "job.yaml", "--set", "run.workers=1")
    assert done.stdout == ""
    assert re.search(r"read +30 .*\n +filter +25 +5 dropped\n +written +25", done.stderr)
    again = project.json("run", "job.yaml")
    assert again.keys() == {
        "name",
        "output",
        "version",
        "rows",
        "splits",
        "shards",
        "rows_rejected",
        "files_rejected",
        "seconds",
        "flow_run_id",
        "notes",
    }
    assert (again["version"], again["splits"], again["shards"]["reused"]) == (1, {"train": 25}, 3)

    info = project.json("info", "cache")
    assert info["columns"] == {"id": "int64", "text": "string"}
    assert info["bytes"] == sum((project.cache / file).stat().st_size for file in info["files"])
    tables = [pa.ipc.open_file(project.cache / file).read_all() for file in info["files"]]
    assert pa.concat_tables(tables).to_pylist() == rows[5:]
    assert "25 rows" in project.cli("info", "job.yaml").stdout
    assert project.json_lines("head", "cache", "-n", 2) == rows[5:7]

    build("job.yaml", force=True)
    assert [entry["version"] for entry in project.json("history", "cache")["versions"]] == [1, 2]
    assert project.json("gc", "cache", "--keep", 1)["versions_removed"] == [1]
    assert project.json("verify", "cache")["ok"]
    assert project.json("export", "cache", "out", "--format", "jsonl")["rows"] == 25
    (project.cache / info["files"][0]).unlink()
    assert info["files"][0] in project.cli("verify", "cache", status=1).stderr


@pytest.mark.parametrize(
    ("line", "keys", "message"),
    [
        ('{"id": "cut', {}, "data/3.jsonl, line 2"),
        (
            '{"id": -1}',
            {"schema": {"columns": {"id": {"checks": {"greater_than": -1}}}}},
            "data/3.jsonl, line 2",
        ),
        ('{"id": -1}', {"steps": [{"map": "steps.py:step"}]}, "in step\n    assert row"),
    ],
)
def test_bad_row_exits_1_and_publishes_nothing(project, orchestra, dask_address, line, keys, message):
    project.data()
    project.code("def step(row):\n    assert row['id'] >= 0")
    project.write("data/3.jsonl", f"\n{line}\n")
    project.job(run={"cluster": dask_address, "retries": 0}, **keys)
    done = project.cli("run", "job.yaml", "--json", status=1)
    assert message in done.stderr and "data/3.jsonl, line 2" in done.stderr
    assert not re.search(r'File ".*(shardwright|prefect)/', done.stderr)
    assert done.stdout == "" and not (project.cache / "manifest.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "job.yaml"], "workers"),
        (["run", "missing.yaml"], "missing.yaml"),
        (["rnu"], "run"),
        (["gc", "cache", "--keep", "0"], "--keep"),
    ],
)
def test_wrong_call_exits_2(project, arguments, message):
    project.job(run={"wokers": 2})
    assert message in project.cli(*arguments, status=2).stderr


def test_help_and_version_import_nothing_heavy(project):
    assert sw.__version__ in project.cli("--version").stdout
    done = project.cli("--help", program=["-X", "importtime", "-m", "shardwright"])
    assert "preview" in done.stdout
    assert not re.search(r"\| +(pyarrow|pydantic|prefect|numpy)$", done.stderr, re.MULTILINE)


def test_plan_says_what_and_why_and_writes_nothing(project):
    project.data()
    job = project.job({"dedup": {}})
    assert project.json("plan", "job.yaml")["shards"] == {"total": 3, "to_build": 3, "reused": 0}
    assert not project.cache.exists()
    build(job)
    assert "up to date" in project.cli("plan", "job.yaml").stdout
    project.job({"dedup": {}}, {"filter": "id > 1"})
    assert project.cli("plan", "job.yaml").stdout.count("a change in step 2 (filter)") == 3
    write_jsonl("data/1.jsonl", [{"id": 1, "text": "x"}])
    write_jsonl("data/3.jsonl", [{"id": 1, "text": "y"}])
    reasons = {entry["shard"]: entry["reason"] for entry in project.json("plan", "job.yaml")["build"]}
    assert reasons == {"data/1.jsonl": "the file has changed", "data/3.jsonl": "new file"}


def test_preview_gives_the_first_rows_through_the_steps_and_writes_nothing(project):
    project.data(3, 100)
    project.code("def step(row):\n    print('noise')\n    return {'double': 2 * row['id']}")
    project.job({"filter": "id % 70 = 69"}, {"map": "steps.py:step"})
    assert [row["double"] for row in project.json_lines("preview", "job.yaml", "-n", 3)] == [138, 278, 418]
    assert not project.cache.exists()


def test_init_writes_a_job_that_runs_from_its_own_folder(project):
    rows = project.data()
    project.cli("init", "data", "-o", "jobs/web.yaml")
    assert list(sw.open_dataset(build("jobs/web.yaml").output)) == rows
    assert "exists already" in project.cli("init", "data", "-o", "jobs/web.yaml", status=2).stderr


def test_data_cannot_drive_the_terminal(project):
    write_jsonl("data/a.jsonl", [{"\x1b[1m": "\x1b]0;title\x07 \x9b [bold]x"}])
    build(project.job())
    for command in ("head", "info"):
        shown = project.cli(command, "cache").stdout
        assert "[bold]x" in shown and not re.search("[\x1b\x07\x9b]", shown)


def test_terminal_gets_a_bar_and_a_log_gets_lines(project, orchestra, dask_address):
    project.data(1, 30)
    project.mapping("def step(row): time.sleep(0.15)", run={"cluster": dask_address})
    plain = project.cli("run", "job.yaml").stderr
    assert "\x1b" not in plain and re.search(r"%, .* of .*B, \d+ rows?, 0/1 shard", plain)

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "shardwright", "run", "job.yaml", "--force"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        screen = b""
        while b"written" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    assert re.search(r"\r\x1b\[2K[━─]{24} +\d+%", screen.decode())
