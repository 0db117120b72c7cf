"""The flow: plan → shards → concat → publish."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TYPE_CHECKING

from prefect import State, flow
from prefect.states import Cancelled, Completed, Failed

from shardwright.background import Stopwatch, in_thread
from shardwright.coordinator.concat import concat
from shardwright.coordinator.monitor import Stopped
from shardwright.coordinator.result import RunResult
from shardwright.coordinator.session import publish_build
from shardwright.display.summary import headline
from shardwright.errors import ShardwrightError, printable
from shardwright.flows import connection
from shardwright.flows.head_start import Shards
from shardwright.flows.run import Run
from shardwright.flows.story import Story
from shardwright.shard.workspace import explain_full_disk

if TYPE_CHECKING:
    from shardwright.flows.server import LocalServer

FLOW_NAME = "shardwright"
# How long a server that has just answered gets to start the flow.
_START_SECONDS = 60
# How long a finished run waits for Prefect to take note, and how long an interrupted one does.
_RECORD_SECONDS = 15
_RECORD_SECONDS_WHEN_STOPPED = 2.2


def build_and_publish(run: Run, shards: Shards, story: Story) -> RunResult:
    """The body of the flow."""
    with explain_full_disk(shards.plan.store), story.following(shards.executor):
        shards.lease.name_flow_run(str(story.flow_run_id))
        story.mark_crashed(shards.lease.clear_expired())
        story.as_task("plan", story.tell_plan)
        shards.executor.join_flow()
        builder = shards.built.result()
        run.monitor.begin("joining the shards")
        manifest = story.as_task("concat", lambda: concat(builder))
        result = story.as_task("publish", lambda: publish_build(builder, manifest, run.monitor))
    result.seconds = round(time.monotonic() - run.began, 3)
    result.flow_run_id = str(story.flow_run_id)
    return result


def final_state(run: Run, story: Story, work: Callable[[], RunResult]) -> State:
    """Do the work, and put its end as a state: an exception would fill Prefect's log with our frames."""
    try:
        with story.logging():
            run.outcome = result = work()
    except Exception as error:
        run.outcome = error
        message = run.monitor.redact(str(error) or repr(error))
        story.tell_failure(message)
        return Cancelled(message=message) if isinstance(error, Stopped) else Failed(message=message)
    story.tell_result(result)
    return Completed(message=headline(result))


def run_flow(run: Run, shards: Shards, server: LocalServer | None) -> None:
    """Leaves the outcome in `run`."""
    monitor, story = run.monitor, Story(run)

    @flow(
        name=FLOW_NAME,
        flow_run_name=lambda: printable(run.job.name),
        persist_result=False,
        validate_parameters=False,
        retries=0,
    )
    def build() -> State:
        return final_state(run, story, lambda: build_and_publish(run, shards, story))

    def build_and_record() -> None:
        with connection.shared_client() as client:
            state = build(return_state=True)
            if run.outcome is None:
                raise ShardwrightError(f"Prefect did not start the flow: {state.message}")
            if not nested:
                connection.flush(_RECORD_SECONDS)
            if server:
                connection.wait_until_recorded(client, story.flow_run_id, story.task_runs)

    nested = connection.is_nested()
    with connection.connected(server.api_url if server else None):
        if server:
            server.wait_until_ready(monitor.tick)
        elif not nested:
            connection.require_server(monitor.tick)
        flow_thread = in_thread(build_and_record, "flow")
        recording: Stopwatch | None = None
        starting = Stopwatch()
        while not wait([flow_thread], 0.05).done:
            if not story.has_begun and starting.read() > _START_SECONDS:
                break
            if run.outcome is not None or monitor.stop_reason:
                recording = recording or Stopwatch()
                monitor.ticks += 1
                if recording.read() > (
                    _RECORD_SECONDS_WHEN_STOPPED if monitor.stop_reason else _RECORD_SECONDS
                ):
                    break
        problem = flow_thread.exception() if flow_thread.done() else "it does not answer"
        if problem and not nested:
            connection.flush(0.2)
    if problem and run.outcome is None:
        # A flow that starts late must not publish.
        monitor.stop_reason = monitor.stop_reason or f"the Prefect server did not start the run: {problem}"
        raise ShardwrightError(monitor.stop_reason)
    if problem:
        monitor.warn(f"the Prefect server's record of this run is incomplete: {problem}")
