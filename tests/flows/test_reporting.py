"""What a run leaves in Prefect."""

import os
from datetime import datetime

import nbclient
import nbformat
import pytest

import shardwright as sw
from support import prefect_api as api
from support.jobs import write_jsonl
from support.services import wait_for


def test_run_tells_its_retries_stalls_logs_and_summary(project, run_on_cluster, orchestra):
    write_jsonl("data/{odd}.jsonl", [{"text": "<img src=x> [link](http://x.invalid) | \x1b[31m"}])
    code = """
        import logging
        def step(row):
            print("printed")
            logging.getLogger("mine").info("logged")
            if once("stalled"):
                time.sleep(1000)
    """
    result = run_on_cluster(project.mapping(code, name="story"), stall_timeout=3)
    run = result.flow_run_id
    assert api.flow_runs(orchestra, "story")[0]["state_type"] == "COMPLETED"
    shard = wait_for(
        lambda: [
            t for t in api.task_runs(orchestra, run) if t["name"] == "data/{odd}.jsonl" and t["end_time"]
        ]
    )[0]
    assert shard["run_count"] == 2
    log = "\n".join(api.logs(orchestra, run))
    for text in ("printed", "logged", "no progress for", "time.sleep(1000)", "retrying"):
        assert text in log
    [summary] = [found["data"] for found in api.artifacts(orchestra, run) if found["type"] == "markdown"]
    for title in ("Rows", "Schema", "Slowest shards", "Lengths", "First rows"):
        assert f"### {title}" in summary
    assert r"\<img src=x\> \[link\](`http://x.invalid`)" in summary and "\x1b" not in summary
    wanted = {"shardwright.shard.stuck", "shardwright.shard.stalled", "shardwright.cache.published"}
    wait_for(lambda: {event["event"] for event in api.events(orchestra, "story")} == wanted)


def test_failed_run_is_failed_in_prefect_with_the_reason_and_none_of_our_frames(
    project, run_on_cluster, orchestra
):
    project.data()
    with pytest.raises(sw.ShardwrightError):
        run_on_cluster(project.mapping("def step(row): 1 / (row['id'] - 12)", name="failing"), retries=0)
    [run] = api.flow_runs(orchestra, "failing")
    assert run["state_type"] == "FAILED"
    assert "data/1.jsonl, line 3" in run["state"]["message"]
    assert "step_runner.py" not in "".join(api.logs(orchestra, run["id"]))
    [shard] = wait_for(
        lambda: [t for t in api.task_runs(orchestra, run["id"]) if t["state_type"] == "FAILED"]
    )
    log = api.task_logs(orchestra, shard["id"])
    for text in ("data/1.jsonl, line 3", "ZeroDivisionError", '"text": "row 12"', "1 / (row['id'] - 12)"):
        assert text in log
    [bar] = api.artifacts(orchestra, run["id"])
    assert bar["description"].startswith("failed at") and "are kept" in bar["description"]


def test_run_in_a_script_without_a_main_guard_is_a_subflow_of_the_users_flow(project, orchestra):
    project.data()
    script = """
        import logging
        import shardwright as sw
        from prefect import flow

        FACTOR = 3
        def triple(row):
            return {"id": FACTOR * row["id"]}

        @flow(flow_run_name="outer")
        def nightly():
            done = sw.run({"name": "inner", "source": "data", "output": "cache", "steps": [{"map": triple}]})
            logging.getLogger("mine").warning("my own warning")
            return done

        print(nightly().shards["built"])
    """
    project.write("script.py", script)
    first = project.cli(program=["script.py"])
    assert first.stdout == "3\n" and "my own warning" in first.stderr
    assert project.rows()[2]["id"] == 6
    assert project.cli(program=["script.py"]).stdout == "0\n"
    [inner] = api.flow_runs(orchestra, "inner")
    parent = wait_for(lambda: api.call(orchestra, f"task_runs/{inner['parent_task_run_id']}"))
    assert parent["flow_run_id"] == api.flow_runs(orchestra, "outer")[0]["id"]


def test_run_in_a_notebook(project, orchestra):
    project.data()
    cells = [
        "import shardwright as sw\ndef shout(row): return {'text': row['text'].upper()}",
        "job = {'source': 'data', 'output': 'cache', 'steps': [{'map': shout}]}\nsw.run(job)",
        "assert sw.run(job).shards['built'] == 0",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=str(project.folder), timeout=120)
    assert project.rows()[0]["text"] == "ROW 0"


def test_load_dataset_needs_neither_prefect_nor_dask_and_says_when_it_reuses(project):
    project.data()
    script = """
        import sys, shardwright as sw
        rows = sw.load_dataset("data/*.jsonl", split="train[:10]")
        print(len(rows), {"prefect", "dask"} & set(sys.modules))
    """
    project.write("script.py", script)
    first, second = project.cli(program=["script.py"]), project.cli(program=["script.py"])
    assert first.stdout == second.stdout == "10 set()\n"
    assert "reusing" in second.stderr and "reusing" not in first.stderr


def test_load_dataset_keeps_sources_apart_in_one_cache_dir(project):
    rows = project.data()
    assert list(sw.load_dataset("data/0.jsonl", cache_dir="caches")) == rows[:10]
    both = {"train": "data/1.jsonl", "test": ["data/2.jsonl"]}
    assert list(sw.load_dataset(both, split="test", cache_dir="caches")) == rows[20:]


def ended_task_runs(server, flow_run, count):
    wait_for(lambda: sum(bool(run["end_time"]) for run in api.task_runs(server, flow_run)) >= count)
    return {run["name"]: run for run in api.task_runs(server, flow_run)}


def test_task_run_has_the_start_the_end_and_the_log_of_its_work(project, run_on_cluster, orchestra):
    project.data(4, 1)
    code = """
        def step(row):
            began = time.time()
            print("working on", row["id"])
            time.sleep(1)
            return {"began": began, "ended": time.time()}
    """
    runs = ended_task_runs(orchestra, run_on_cluster(project.mapping(code)).flow_run_id, 8)

    def at(name, key):
        return datetime.fromisoformat(runs[name][key]).timestamp()

    shards = [f"data/{number}.jsonl" for number in range(4)]
    for name, row in zip(shards, project.rows(), strict=True):
        assert at("plan", "end_time") < at(name, "start_time") < row["ended"] < at(name, "end_time")
        assert at(name, "end_time") < at("concat", "start_time")
        assert api.task_logs(orchestra, runs[name]["id"]) == f"{name}: working on {row['id']}"
    # The cluster has two threads, so the last shard waited, and the wait is no part of its task run.
    assert max(at(name, "start_time") for name in shards) > min(row["ended"] for row in project.rows())
    assert "4 new or changed" in api.task_logs(orchestra, runs["plan"]["id"])


def test_many_shards_share_task_runs_but_one_that_is_retried_has_its_own(project, run_on_cluster, orchestra):
    project.data(201, 1)
    code = "def step(row):\n    if row['id'] == 57 and once('died'): os._exit(1)"
    runs = ended_task_runs(orchestra, run_on_cluster(project.mapping(code)).flow_run_id, 4 + 101 + 1)
    assert len(runs) == 4 + 101 + 1
    assert {run["state_type"] for run in runs.values()} == {"COMPLETED"}
    assert {name for name, run in runs.items() if run["run_count"] != 1} == {"data/57.jsonl"}
    assert "retrying" in api.task_logs(orchestra, runs["data/57.jsonl"]["id"])


def test_server_that_is_not_ours_is_polled_at_most_every_ten_seconds(project, run_on_cluster, monkeypatch):
    from prefect.client.base import PrefectHttpxSyncClient

    sent, send = [], PrefectHttpxSyncClient.send

    def counted_send(client, request, *arguments, **options):
        if os.path.exists("began") and not os.path.exists("ended"):
            sent.append((request.method, request.url.path))
        return send(client, request, *arguments, **options)

    monkeypatch.setattr(PrefectHttpxSyncClient, "send", counted_send)
    project.data(1, 1)
    run_on_cluster(project.mapping("def step(row):\n    once('began')\n    time.sleep(9)\n    once('ended')"))
    # One look at the state, and one change of the progress bar.
    assert len(sent) <= 2, sent
