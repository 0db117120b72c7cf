"""What a run leaves in Prefect."""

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
    assert "shardwright/build" not in "".join(api.logs(orchestra, run["id"]))


def test_run_in_a_script_without_a_main_guard_is_a_subflow_of_the_users_flow(project, orchestra):
    project.data()
    script = """
        import shardwright as sw
        from prefect import flow

        FACTOR = 3
        def triple(row):
            return {"id": FACTOR * row["id"]}

        @flow(flow_run_name="outer")
        def nightly():
            return sw.run({"name": "inner", "source": "data", "output": "cache", "steps": [{"map": triple}]})

        print(nightly().shards["built"])
    """
    project.write("script.py", script)
    assert project.cli(program=["script.py"]).stdout == "3\n"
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


def test_shards_that_ran_before_the_flow_began_get_their_task_runs_logs_and_retries(project, orchestra):
    rows = project.data()
    code = """
        def step(row):
            if row["id"] == 0:
                print("said early")
            if row["id"] == 15 and once("died"):
                os._exit(1)
    """
    project.mapping(code, run={"workers": 1})
    script = """
        import os, sys, time, shardwright as sw

        def delay_prefect(event, details):
            while event == "import" and details[0] == "prefect" and not os.path.exists("died"):
                time.sleep(0.05)

        sys.addaudithook(delay_prefect)
        print(sw.run("job.yaml").flow_run_id)
    """
    project.write("script.py", script)
    run = project.cli(program=["script.py"]).stdout.strip()
    assert project.rows() == rows
    attempts = {"plan": 1, "data/0.jsonl": 1, "data/1.jsonl": 2, "data/2.jsonl": 1, "concat": 1, "publish": 1}
    wait_for(
        lambda: (
            {t["name"]: t["run_count"] for t in api.task_runs(orchestra, run) if t["end_time"]} == attempts
        )
    )
    log = "\n".join(api.logs(orchestra, run))
    for text in ("3 new or changed", "said early", "while Prefect was starting", "retrying"):
        assert text in log
