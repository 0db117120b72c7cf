"""`shardwright serve`: a process for each run of the served jobs, one at a time for each job.

Prefect's own runner would let late runs queue up, and holds a killed run's slot for minutes.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.responses import FlowRunResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling, Crashed, Pending

from shardwright.background import within
from shardwright.errors import JobError
from shardwright.flows import connection, deployed, schedules
from shardwright.flows.server import LocalServer
from shardwright.job.loading import load_job
from shardwright.job.model import Job
from shardwright.job.secrets import public_url
from shardwright.tasks.lifeline import TiedProcess

# A server that is not ours may limit the rate of requests, as Prefect Cloud does.
_POLL_SECONDS, _POLL_SECONDS_OWN_SERVER = 10, 1
# What a run gets to end by itself once it has been cancelled, or has reached its final state.
_GRACE_SECONDS = 4
_GRACE_SECONDS_WHEN_FINAL = 30

Say = Callable[[str], None]


class RunProcess(TiedProcess):
    def __init__(self, flow_run: UUID, environment: dict[str, str]) -> None:
        super().__init__(deployed.__name__, [flow_run], output=2, environment=environment)
        self.flow_run = flow_run
        self._deadline: float | None = None

    def end_within(self, seconds: float, *, interrupt: bool) -> None:
        """Kills it if the first call's time is up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + seconds
            if interrupt:
                self.send(signal.SIGINT)  # SIGTERM would end the run as Crashed.
        elif time.monotonic() > self._deadline:
            self.kill()


class ServedJob:
    def __init__(self, path: Path, job: Job, client: SyncPrefectClient, say: Say) -> None:
        self.path, self._job, self._client, self._say = path, job, client, say
        self.process: RunProcess | None = None
        self._text = path.read_bytes()
        self._deploy(job)

    def _deploy(self, job: Job) -> None:
        self.deployment, when = schedules.deploy(self._client, self.path, job)
        self._job = job
        self._say(f"{job.name}: {when}")

    def follow_job_file(self) -> None:
        with suppress(OSError, JobError):  # The next run reports a job file that is gone or wrong.
            if (text := self.path.read_bytes()) != self._text:
                if (schedule := load_job(self.path).schedule) != self._job.schedule:
                    self._deploy(self._job.model_copy(update={"schedule": schedule}))
                self._text = text

    def start_next(self, due: Sequence[FlowRunResponse], environment: dict[str, str]) -> None:
        """Of new runs with the same parameters, the newest does the work of all. `due` is oldest first."""
        newest = {(run.auto_scheduled, repr(run.parameters)): run for run in due if not run.run_count}
        for run in due:
            if not run.run_count and run not in newest.values():
                reason = "A later run of this job was due before this one began."
                self._client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=reason))
            # Prefect lets only one of two servers of the same job make this change.
            elif not self.process and self._client.set_flow_run_state(run.id, Pending()).status == "ACCEPT":
                self.process = RunProcess(run.id, environment | {deployed.JOB_VARIABLE: str(self.path)})

    def record_end(self, process: RunProcess, state: State, otherwise: State) -> None:
        """Give the run of an ended process its final state, unless it is suspended or resumed."""
        process.kill()
        if not (state.is_final() or state.is_paused() or state.is_scheduled()):
            state = Cancelled() if state.is_cancelling() else otherwise
            with suppress(ObjectNotFound):
                self._client.set_flow_run_state(process.flow_run, state, force=True)
        if not state.is_completed():
            self._say(f"{self._job.name}: {(state.name or '').lower()}: {state.message or 'in Prefect'}")
        self.process = None


def _follow_runs(client: SyncPrefectClient, jobs: Sequence[ServedJob], if_lost: State) -> None:
    """One request for all runs under way. `if_lost` is for one whose process ended before it did."""
    # Exits are looked at first, or a run that ends well just now would be taken for lost.
    running = [(job, job.process, job.process.exit_status()) for job in jobs if job.process]
    if not running:
        return
    ids = FlowRunFilterId(any_=[process.flow_run for _, process, _ in running])
    states = {run.id: run.state for run in client.read_flow_runs(flow_run_filter=FlowRunFilter(id=ids))}
    for job, process, exit_status in running:
        state = states.get(process.flow_run) or Cancelling()  # It was deleted in the UI.
        if exit_status is not None:
            job.record_end(process, state, if_lost)
        elif state.is_cancelling() or state.is_cancelled():
            process.end_within(_GRACE_SECONDS, interrupt=True)
        elif state.is_final():
            process.end_within(_GRACE_SECONDS_WHEN_FINAL, interrupt=False)


def _poll(client: SyncPrefectClient, jobs: Sequence[ServedJob], environment: dict[str, str]) -> str:
    """Returns what went wrong, since a server that is restarting must not end the schedules."""
    problem = None
    try:
        _follow_runs(client, jobs, Crashed(message="Its process ended before the run did."))
        deployments = [job.deployment for job in jobs]
        due = client.get_scheduled_flow_runs_for_deployments(deployments, datetime.now(UTC))
        for job in jobs:
            try:
                job.start_next([run for run in due if run.deployment_id == job.deployment], environment)
                job.follow_job_file()
            except Exception as error:  # Nor must one job hold up the others.
                problem = error
    except Exception as error:
        problem = error
    return public_url(f"warning: Prefect does not answer: {problem!r}") if problem else ""


def serve(jobs: Sequence[tuple[Path, Job]], server: LocalServer | None, say: Say) -> None:
    """Until Ctrl-C or SIGTERM. Without a `server` of its own, it uses the user's."""
    served: list[ServedJob] = []
    if server:
        server.wait_until_ready()
    with connection.connected(server.api_url if server else None), get_client(sync_client=True) as client:
        connection.require_server(lambda: None)
        say(f"Prefect UI: {server.url if server else public_url(str(client.api_url)).split('/api/')[0]}")
        # Several runs may share the terminal, so none draws a progress bar.
        environment = os.environ | {"TERM": "dumb", "PREFECT_API_URL": str(client.api_url).rstrip("/")}
        if server:
            environment[deployed.OWN_SERVER_VARIABLE] = "1"
        try:
            served += (ServedJob(path, job, client, say) for path, job in jobs)
            say("Serving. Press Ctrl-C to stop.")
            last_problem = ""
            while True:
                if server:
                    server.check()
                if (problem := _poll(client, served, environment)) not in ("", last_problem):
                    say(problem)
                last_problem = problem
                time.sleep(_POLL_SECONDS_OWN_SERVER if server else _POLL_SECONDS)
        finally:
            _stop(client, served)


def _stop(client: SyncPrefectClient, jobs: Sequence[ServedJob]) -> None:
    processes = [job.process for job in jobs if job.process]
    for process in processes:
        process.end_within(_GRACE_SECONDS, interrupt=True)
    deadline = time.monotonic() + _GRACE_SECONDS - 1
    while any(process.exit_status() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        process.kill()

    def tell_prefect() -> None:
        _follow_runs(client, jobs, Cancelled(message="Serving ended."))
        schedules.pause_until_served(client, [job.deployment for job in jobs])

    with suppress(Exception):
        within(1.5, tell_prefect)
