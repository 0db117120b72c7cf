"""Call the flow from a command or a script. Prefect's calls have no limits, so it runs in a thread."""

from __future__ import annotations

from concurrent.futures import Future, wait
from contextlib import suppress

from shardwright.background import Stopwatch, in_thread
from shardwright.coordinator.result import RunResult
from shardwright.errors import ShardwrightError
from shardwright.flows import connection, deployed, prefect_compat
from shardwright.flows.run import Run
from shardwright.flows.server import LocalServer

# How long a server that has just answered gets to start the flow.
_START_SECONDS = 60
# How long a finished run waits for Prefect to take note, and how long an interrupted one does.
_RECORD_SECONDS = 15
_RECORD_SECONDS_WHEN_STOPPED = 3


def call_flow(run: Run, server: LocalServer | None) -> RunResult:
    """On the run's own `server`, or else on the user's."""
    monitor, nested = run.monitor, connection.is_nested()
    launch = deployed.Launch(run, is_own_server=bool(server))

    def build_and_record() -> None:
        deployed.LAUNCH.set(launch)
        with connection.shared_client() as client:
            state = deployed.build(force=run.force, retry_rejects=run.retry_rejects, return_state=True)
            if launch.reporter is None:
                raise ShardwrightError(str(state.message))
            if not nested:
                prefect_compat.flush(_RECORD_SECONDS)
            if server:
                connection.wait_until_recorded(client, launch.reporter.flow_run_id, launch.reporter.task_runs)

    with connection.connected(server.api_url if server else None):
        if server:
            server.wait_until_ready(monitor.tick)
        elif not nested:
            connection.require_server(monitor.tick)
        flow = in_thread(build_and_record, "flow")
        try:
            _wait(flow, launch)
        except BaseException:
            monitor.stop_reason = monitor.stop_reason or "interrupted"
            with suppress(KeyboardInterrupt):  # A second Ctrl-C skips the wait.
                wait([flow], _RECORD_SECONDS_WHEN_STOPPED)
            raise
        finally:
            problem = flow.exception() if flow.done() else TimeoutError("it does not answer")
            if problem and not nested:
                prefect_compat.flush(0.2)
    if problem and not isinstance(problem, Exception):
        raise problem  # The user's flow was suspended, which Prefect tells it in this way.
    if run.outcome is None:
        # A flow that starts late must not build.
        monitor.stop_reason = f"the Prefect server did not start the run: {problem}"
        raise ShardwrightError(monitor.stop_reason)
    if problem:
        monitor.warn(f"the Prefect server's record of this run is incomplete: {problem}")
    if isinstance(run.outcome, Exception):
        raise run.outcome
    return run.outcome


def _wait(flow: Future[None], launch: deployed.Launch) -> None:
    """The pipeline has limits of its own. These are on what Prefect does before and after it."""
    starting, recording = Stopwatch(), None
    while not wait([flow], 0.05).done:
        if launch.reporter is None and starting.read() > _START_SECONDS:
            return
        if launch.run.outcome is not None:
            recording = recording or Stopwatch()
            if recording.read() > _RECORD_SECONDS:
                return
