"""The flow as a real Prefect worker runs it."""

import os
import re
import signal
import sys
import urllib.error
import uuid

import psutil
import pytest

from support import prefect_api as api
from support.project import Project
from support.services import running, wait_for

# The last file waits until the test lets it go. Every row leaves a mark.
WAITING = """
    def step(row):
        with open(HERE / "calls", "a") as calls:
            print(row["id"], file=calls)
        while row["id"] == 2 and not (HERE / "go").exists():
            (HERE / "waiting.tmp").write_text(str(os.getpid()))
            (HERE / "waiting.tmp").rename(HERE / "waiting")
            time.sleep(0.1)
"""
DEPLOY = """
    import sys
    from prefect.deployments.runner import EntrypointType
    from shardwright.flows.deployed import build

    by_module = EntrypointType.MODULE_PATH
    print(build.to_deployment("pooled", work_pool_name="pool", entrypoint_type=by_module).apply())
"""


@pytest.fixture(scope="module")
def deployment(prefect_api, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pool"))
    project.write("deploy.py", DEPLOY)
    api.call(prefect_api, "work_pools/", {"name": "pool", "type": "process"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_api)
        command = ["-m", "prefect", "worker", "start", "--pool", "pool", "--install-policy", "never"]
        environment = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "0.5"}
        with running(sys.executable, *command, env=environment, cwd=project.folder):
            # The worker gives the pool its job template.
            wait_for(lambda: api.call(prefect_api, "work_pools/pool")["status"] == "READY")
            yield project.cli(program=["deploy.py"]).stdout.split()[-1]


class PooledRun:
    """A run that has come to its last file."""

    def __init__(self, server, deployment, project, **fields):
        self.rows, self.server = project.data(3, 1), server
        project.mapping(WAITING, name=f"job-{uuid.uuid4().hex}", run={"workers": 1})
        variables = {"env": {"SHARDWRIGHT_JOB": str(project.folder / "job.yaml")}}
        body = {"job_variables": variables, **fields}
        self.id = api.call(server, f"deployments/{deployment}/create_flow_run", body)["id"]
        project.wait_for_file("waiting")
        self.child = psutil.Process(int((project.folder / "waiting").read_text()))
        self.flow_process = self.child.parent().parent()

    def read(self):
        return api.call(self.server, f"flow_runs/{self.id}")

    def wait_for_its_processes(self):
        wait_for(lambda: not self.child.is_running() or self.child.status() == psutil.STATUS_ZOMBIE)
        self.flow_process.wait(60)

    def progress(self):
        return [a["description"] for a in api.artifacts(self.server, self.id) if a["type"] == "progress"]


def test_eviction_ends_the_run_as_crashed(project, prefect_api, deployment):
    run = PooledRun(prefect_api, deployment, project)
    run.flow_process.send_signal(signal.SIGTERM)
    run.wait_for_its_processes()
    assert run.read()["state_type"] == "CRASHED"
    assert run.read()["name"].startswith("job-")
    # The second shard's result may still have been on its way.
    assert re.search("[12] of 3 shards were finished, and are kept$", run.progress()[0])


def test_suspended_run_stops_and_goes_on_when_it_is_resumed(project, prefect_api, deployment):
    run = PooledRun(prefect_api, deployment, project, name="my-own-name")
    state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    api.call(prefect_api, f"flow_runs/{run.id}/set_state", {"state": state})
    run.wait_for_its_processes()
    assert run.read()["state_name"] == "Suspended"
    assert run.progress()[0].startswith("suspended at")

    project.write("go", "")
    api.call(prefect_api, f"flow_runs/{run.id}/resume", {})
    wait_for(lambda: run.read()["state_type"] == "COMPLETED")
    assert (project.rows(), run.read()["name"]) == (run.rows, "my-own-name")
    assert (project.folder / "calls").read_text().split() == ["0", "1", "2", "2"]


@pytest.mark.parametrize(
    "wrong",
    [{"workers": 0}, {"retries": -1}, {"timeout": "soon"}, {"shard_size": "${HOME}"}, {"cluster": "x"}],
)
def test_form_refuses_what_the_job_would(prefect_api, deployment, wrong):
    with pytest.raises(urllib.error.HTTPError, match="409"):
        api.call(prefect_api, f"deployments/{deployment}/create_flow_run", {"parameters": {"run": wrong}})
