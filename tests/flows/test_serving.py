import itertools
import signal
import urllib.error

import pytest

from support import prefect_api as api
from support.jobs import write_jsonl
from support.services import wait_for


@pytest.fixture
def serve(project, orchestra):
    """Starts serving job.yaml, and gives its deployment."""
    processes = []

    def start(name):
        processes.append(project.start("serve", "job.yaml"))
        wait_for(lambda: "Serving" in project.log.read_text())
        return api.call(orchestra, f"deployments/name/shardwright/{name}")

    yield start
    processes[0].send_signal(signal.SIGTERM)
    project.finish(processes[0], 130)
    project.assert_no_orphans()


def runs_of(orchestra, deployment, *states):
    wanted = {"deployment_id": {"any_": [deployment["id"]]}, "state": {"name": {"any_": states}}}
    return api.call(orchestra, "flow_runs/filter", {"flow_runs": wanted, "sort": "START_TIME_ASC"})


def test_schedule_picks_up_a_new_file_and_runs_never_overlap(project, orchestra, serve):
    rows = project.data()
    project.job(name="nightly", schedule={"interval": 2})
    deployment = serve("nightly")

    def messages():
        return "\n".join(run["state"]["message"] for run in runs_of(orchestra, deployment, "Completed"))

    wait_for(lambda: "nothing to do" in messages())
    write_jsonl("new.jsonl", added := [{"id": 30, "text": "new"}]).rename("data/3.jsonl")
    wait_for(lambda: "1 shard built, 3 reused" in messages())
    assert project.rows() == rows + added
    done = runs_of(orchestra, deployment, "Completed")
    assert all(one["end_time"] <= other["start_time"] for one, other in itertools.pairwise(done))
    assert runs_of(orchestra, deployment, "Skipped")


def test_run_is_started_with_overrides_and_cancelled_through_prefect(project, orchestra, serve):
    project.data()
    project.write("data/3.jsonl", "{oops\n")
    project.job(name="by-hand")
    deployment = serve("by-hand")

    def start(**parameters):
        return api.call(
            orchestra, f"deployments/{deployment['id']}/create_flow_run", {"parameters": parameters}
        )

    with pytest.raises(urllib.error.HTTPError):
        start(run={"cluster": "tcp://127.0.0.1:1"})
    start(run={"on_bad_row": "skip"})
    wait_for(lambda: runs_of(orchestra, deployment, "Completed"))
    assert len(project.rows()) == 30

    project.mapping("def step(row): once('waiting'); time.sleep(1000)", name="by-hand")
    run = start(force=True, run={"workers": 1})
    project.wait_for_file("waiting")
    api.call(orchestra, f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
    wait_for(lambda: runs_of(orchestra, deployment, "Cancelled"))
    wait_for(lambda: not project.processes("tasks.child"), 15)
