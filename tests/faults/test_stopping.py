"""Signals to the command, and faults of the run's own processes."""

import resource
import signal

import pytest

from support import prefect_api as api
from support.jobs import build
from support.services import free_port, wait_for

# The last file waits, holding the GIL and with a process of its own, until the test lets it go.
WAITING = """
    import re, subprocess
    def step(row):
        if row["id"] == 25 and not (HERE / "go").exists():
            subprocess.Popen(["sleep", "1000"])
            once("waiting")
            re.match("(a+)+$", "a" * 60 + "b")
"""


def has_begun(server, name):
    return any(api.task_runs(server, run["id"]) for run in api.flow_runs(server, name))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_process_and_the_next_run_builds_only_the_rest(project, orchestra, number):
    rows, name = project.data(), f"stopped-by-{number.name}"
    project.mapping(WAITING, name=name, run={"workers": 1})
    process = project.start("run", "job.yaml")
    project.wait_for_file("waiting")
    wait_for(lambda: has_begun(orchestra, name))
    process.send_signal(number)
    project.finish(process, -signal.SIGKILL if number == signal.SIGKILL else 130)
    project.assert_no_orphans()
    assert not (project.cache / "manifest.json").exists()
    if number != signal.SIGKILL:
        assert api.flow_runs(orchestra, name)[0]["state_type"] == "CANCELLED"
        assert not list(project.cache.glob("work/tmp/*"))

    project.write("go", "")
    assert project.json("run", "job.yaml")["shards"] == {"total": 3, "built": 1, "reused": 2}
    assert project.rows() == rows
    first = "CRASHED" if number == signal.SIGKILL else "CANCELLED"
    assert [run["state_type"] for run in api.flow_runs(orchestra, name)] == [first, "COMPLETED"]


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "frozen")])
def test_dask_worker_that_dies_or_freezes_costs_one_attempt(project, orchestra, number, cause):
    rows = project.data()
    project.mapping(WAITING, run={"workers": 1, "retries": 1, "stall_timeout": 6})
    process = project.start("run", "job.yaml")
    project.wait_for_file("waiting")
    project.write("go", "")
    project.processes("local_workers")[0].send_signal(number)
    [retry] = [line for line in project.finish(process).stderr.splitlines() if "retrying" in line]
    assert "Dask worker" in retry and cause in retry
    assert project.rows() == rows
    project.assert_no_orphans()


def test_cancelling_in_prefect_stops_the_workers(project, orchestra):
    project.data()
    project.mapping(WAITING, name="cancelled")
    process = project.start("run", "job.yaml")
    project.wait_for_file("waiting")
    wait_for(lambda: has_begun(orchestra, "cancelled"))
    [run] = api.flow_runs(orchestra, "cancelled")
    api.call(orchestra, f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
    assert "cancelled in Prefect" in project.finish(process, 1).stderr
    project.assert_no_orphans()
    assert api.flow_runs(orchestra, "cancelled")[0]["state_type"] == "CANCELLED"
    [bar] = api.artifacts(orchestra, run["id"])
    assert bar["description"].startswith("cancelled at 6")
    assert bar["description"].endswith("2 of 3 shards were finished, and are kept")
    wait_for(lambda: "CANCELLED" in {task["state_type"] for task in api.task_runs(orchestra, run["id"])})


def test_run_with_no_server_starts_its_own_and_leaves_nothing(project, prefect_api):
    rows = project.data()
    project.job()
    result = project.json("run", "job.yaml")
    assert project.rows() == rows
    assert not project.processes()
    # The shared server has the same database.
    recorded = {run["name"]: run["state_type"] for run in api.task_runs(prefect_api, result["flow_run_id"])}
    names = ["plan", "data/0.jsonl", "data/1.jsonl", "data/2.jsonl", "concat", "validate", "publish"]
    assert recorded == dict.fromkeys(names, "COMPLETED")


def test_frozen_prefect_server_does_not_keep_a_script_from_publishing_and_exiting(project, prefect_api):
    rows = project.data()
    project.mapping("def step(row):\n    while not (HERE / 'go').exists(): time.sleep(0.1)", name="frozen")
    project.write("script.py", "import shardwright as sw\nprint(sw.run('job.yaml').rows)")
    process = project.start(program=["script.py"])
    wait_for(lambda: has_begun(prefect_api, "frozen"))  # The shared server has the same database.
    project.processes("flows.server")[0].suspend()
    project.write("go", "")
    done = project.finish(process)
    assert (done.stdout, project.rows()) == ("30\n", rows)
    assert "record of this run is incomplete" in done.stderr
    project.assert_no_orphans()


def test_absent_prefect_server_is_an_error(project, monkeypatch):
    project.data()
    project.job()
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    assert "does not answer" in project.cli("run", "job.yaml", status=1).stderr
    assert not (project.cache / "manifest.json").exists()
    project.assert_no_orphans()


def test_full_disk_is_named_and_leaves_the_last_version_whole(project, orchestra):
    rows = project.data()
    build(project.job())
    project.write("data/big.jsonl", '{"id": 1, "text": "some more text"}\n' * 200_000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    error = project.cli("run", "job.yaml", status=1, preexec_fn=limit_file_size).stderr
    assert "the disk is full" in error and "retrying" not in error
    assert project.rows() == rows
    assert not list(project.cache.glob("work/tmp/*"))
    project.cli("verify", "cache")
