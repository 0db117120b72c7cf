"""`shardwright serve`: a deployment for each job, and a process for each of its runs.

Prefect's own runner would let late runs queue up, and holds a killed run's slot for minutes.
"""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Pending
from prefect.utilities.callables import parameter_schema

from shardwright.background import Stopwatch, within
from shardwright.errors import JobError
from shardwright.flows import connection, deployed
from shardwright.flows.server import LocalServer
from shardwright.job.loading import load_job
from shardwright.job.model import Job, Schedule
from shardwright.job.secrets import public_url
from shardwright.job.units import format_duration
from shardwright.tasks.lifeline import TiedProcess

_POLL_SECONDS = 1
# What a run gets to end by itself once it has been cancelled, or has reached its final state.
_GRACE_SECONDS = 4
_GRACE_SECONDS_WHEN_FINAL = 30

Say = Callable[[str], None]


def describe_schedule(schedule: Schedule | None) -> str:
    if schedule is None:
        return "no schedule: start it from the UI"
    if schedule.interval:
        return f"every {format_duration(schedule.interval)}"
    return f"at {schedule.cron!r} ({schedule.timezone or 'UTC'})"


def _prefect_schedules(schedule: Schedule | None) -> list[DeploymentScheduleCreate]:
    if schedule is None:
        return []
    zone = schedule.timezone or "UTC"
    timing: Any = (
        IntervalSchedule(interval=timedelta(seconds=schedule.interval), timezone=zone)
        if schedule.interval
        else CronSchedule(cron=str(schedule.cron), timezone=zone)
    )
    return [DeploymentScheduleCreate(schedule=timing, active=True)]


class ServedJob:
    def __init__(self, path: Path, job: Job, client: SyncPrefectClient, say: Say) -> None:
        self._path, self._job, self._client, self._say = path, job, client, say
        self.name = job.name
        self._active: tuple[UUID, TiedProcess] | None = None
        self._ending: Stopwatch | None = None
        self._text = path.read_bytes()
        self._id = self._deploy()

    def _deploy(self) -> UUID:
        deployment = self._client.create_deployment(
            flow_id=self._client.create_flow(deployed.build),
            name=re.sub(r"[/%&<>]", "-", self.name),
            description=f"Builds the job in `{self._path}`, which is read afresh for every run.",
            schedules=_prefect_schedules(self._job.schedule),
            parameter_openapi_schema=parameter_schema(deployed.build.fn).model_dump_for_openapi(),
            enforce_parameter_schema=True,
            entrypoint=f"{deployed.__name__}.build",
            paused=False,
        )
        self._say(f"{self.name}: {describe_schedule(self._job.schedule)}")
        return deployment

    def poll(self) -> None:
        self._follow_job_file()
        if self._active:
            self._follow_run(*self._active)
        due = self._client.get_scheduled_flow_runs_for_deployments([self._id], datetime.now(UTC))
        # Of the runs that wait with the same parameters, the newest does the work of all.
        due.sort(key=lambda run: run.expected_start_time or datetime.now(UTC))
        newest = {(run.auto_scheduled, repr(run.parameters)): run for run in due}
        waiting = [run for run in due if run in newest.values()]
        for run in due:
            if run not in waiting:
                skipped: State = Cancelled(
                    name="Skipped", message="A later run of this job was due before this one began."
                )
                self._client.set_flow_run_state(run.id, skipped)
        if waiting and not self._active:
            self._start(waiting[0].id)

    def _follow_job_file(self) -> None:
        with suppress(OSError, JobError):  # The next run reports a job file that is gone or wrong.
            if (text := self._path.read_bytes()) != self._text:
                before, self._job = self._job.schedule, load_job(self._path)
                if self._job.schedule != before:
                    self._deploy()
                self._text = text

    def _start(self, flow_run: UUID) -> None:
        # Prefect lets only one of two servers of the same job make this change.
        if self._client.set_flow_run_state(flow_run, Pending()).status.value != "ACCEPT":
            return
        # Several runs may share the terminal, so none draws a progress bar.
        environment = os.environ | {deployed.JOB_VARIABLE: str(self._path), "TERM": "dumb"}
        environment["PREFECT_API_URL"] = str(get_current_settings().api.url)
        self._active = flow_run, TiedProcess(deployed.__name__, [flow_run], output=2, environment=environment)
        self._ending = None

    def _follow_run(self, flow_run: UUID, process: TiedProcess) -> None:
        has_exited = process.exit_status() is not None
        try:
            state = self._client.read_flow_run(flow_run).state or Pending()
        except ObjectNotFound:
            state = Cancelled()  # It was deleted in the UI.
        cancelled = state.is_cancelling() or state.is_cancelled()
        if not has_exited:
            if not (cancelled or state.is_final()):
                return
            if self._ending is None:
                self._ending = Stopwatch()
                if cancelled:
                    process.send(signal.SIGTERM)
            if self._ending.read() < (_GRACE_SECONDS if cancelled else _GRACE_SECONDS_WHEN_FINAL):
                return
        process.kill()
        if not state.is_final():
            state = Cancelled() if cancelled else Crashed(message="Its process ended before the run did.")
            self._client.set_flow_run_state(flow_run, state, force=True)
        if not state.is_completed():
            self._say(f"{self.name}: {(state.name or '').lower()}: {state.message or 'in Prefect'}")
        self._active = None

    def interrupt(self) -> None:
        if self._active:
            self._active[1].send(signal.SIGTERM)

    @property
    def is_busy(self) -> bool:
        return self._active is not None and self._active[1].exit_status() is None

    def kill(self) -> None:
        if self._active:
            self._active[1].kill()

    def retire(self) -> None:
        """With nobody to run them, scheduled runs would only pile up as late."""
        self._client.pause_deployment(self._id)
        if self._active:
            state: State | None = self._client.read_flow_run(self._active[0]).state
            if state and not state.is_final():
                self._client.set_flow_run_state(
                    self._active[0], Cancelled(message="Serving ended."), force=True
                )


def serve(jobs: Sequence[tuple[Path, Job]], server: LocalServer | None, say: Say) -> None:
    """Until Ctrl-C or SIGTERM. Without a `server` of its own, it uses the user's."""
    served: list[ServedJob] = []
    if server:
        server.wait_until_ready()
    with connection.connected(server.api_url if server else None), get_client(sync_client=True) as client:
        connection.require_server(lambda: None)
        say(f"Prefect UI: {server.url if server else public_url(str(client.api_url)).split('/api/')[0]}")
        try:
            served += (ServedJob(path, job, client, say) for path, job in jobs)
            say("Serving. Press Ctrl-C to stop.")
            last_problem = ""
            while True:
                if server:
                    server.check()
                problem = ""
                for job in served:
                    try:
                        job.poll()
                    except Exception as error:  # A server that is restarting must not end the schedules.
                        problem = public_url(f"warning: Prefect does not answer: {error!r}")
                if problem and problem != last_problem:
                    say(problem)
                last_problem = problem
                time.sleep(_POLL_SECONDS)
        finally:
            _wind_down(served)


def _wind_down(served: Sequence[ServedJob]) -> None:
    for job in served:
        job.interrupt()
    deadline = time.monotonic() + _GRACE_SECONDS - 1
    while any(job.is_busy for job in served) and time.monotonic() < deadline:
        time.sleep(0.05)
    for job in served:
        job.kill()
    with suppress(Exception):
        within(1.5, lambda: list(map(ServedJob.retire, served)))
