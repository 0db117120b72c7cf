"""The flow. The command, `sw.run`, `shardwright serve` and work pools all run this one.

A deployment's job file is named by the environment and not by a parameter, so that starting a run
from the UI can change how the job is run, and never which code or files it uses.
"""

import logging
import os
import sys
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID

from prefect import State, flow, get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, Pause
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Completed, Failed

from shardwright.coordinator.monitor import Stopped
from shardwright.coordinator.result import RunResult
from shardwright.display.progress import show_progress
from shardwright.display.summary import headline, run_summary
from shardwright.errors import JobError
from shardwright.flows import connection, prefect_compat
from shardwright.flows.following import Follower
from shardwright.flows.pipeline import build_cache
from shardwright.flows.reporting import PrefectReporter
from shardwright.flows.run import Run
from shardwright.flows.run_form import RunOverrides
from shardwright.job.loading import load_job

JOB_VARIABLE = "SHARDWRIGHT_JOB"
# `serve` sets this for the runs on a server that it has started.
OWN_SERVER_VARIABLE = "SHARDWRIGHT_OWN_SERVER"


@dataclass
class Launch:
    run: Run
    is_own_server: bool
    # Set when the flow begins.
    reporter: PrefectReporter | None = None


# How a command or a script gives the flow its job. Prefect would store a parameter, with its secrets.
LAUNCH: ContextVar[Launch | None] = ContextVar("shardwright_launch", default=None)


@flow(name="shardwright", persist_result=False, retries=0)
def build(
    force: bool = False,
    run: RunOverrides = RunOverrides.model_validate({}),  # noqa: B008
    retry_rejects: bool = False,
) -> State:
    """Build what is new in the job's source, and publish it.

    Args:
        force: Build everything again, also what is finished.
        run: Settings for this run alone.
        retry_rejects: Try again what earlier runs set aside.
    """
    if launch := LAUNCH.get():
        return _run_pipeline(launch)
    try:
        if JOB_VARIABLE not in os.environ:
            raise JobError(f"set {JOB_VARIABLE} to the job file's path, in the deployment's environment")
        job = load_job(os.environ[JOB_VARIABLE], run.as_overrides())
    except JobError as error:
        message = str(error).replace("--set run.", "the parameter run.")
        get_run_logger().error("%s", message)
        return Failed(message=message)
    with closing(Run(job, force=force, retry_rejects=retry_rejects)) as this, show_progress(this.monitor):
        state = _run_pipeline(Launch(this, is_own_server=OWN_SERVER_VARIABLE in os.environ))
        if isinstance(this.outcome, RunResult):
            this.monitor.info(run_summary(this.outcome))
        return state


def _run_pipeline(launch: Launch) -> State:
    """The end is put as a state, since an exception would fill Prefect's log with our frames.

    SIGTERM is left to Prefect, which tells an eviction from a cancellation.
    """
    run, monitor, context = launch.run, launch.run.monitor, FlowRunContext.get()
    assert context is not None
    launch.reporter = reporter = PrefectReporter(run, context)
    follower, ending = Follower(monitor, context, is_own_server=launch.is_own_server), "stopped"

    def work() -> RunResult:
        reporter.name_run()
        result = build_cache(run, reporter)
        result.seconds, result.flow_run_id = run.seconds, str(reporter.flow_run_id)
        return result

    monitor.listeners.append(reporter.log)
    try:
        run.outcome = result = run.watched(work)
        ending = "done"
    except Pause:  # A task of Prefect's saw it first.
        ending = "suspended"
        raise
    except (Exception, KeyboardInterrupt) as error:
        run.outcome = failure = error if isinstance(error, Exception) else Stopped("the run was stopped")
        if follower.suspended:
            ending = "suspended"
            raise Pause(state=follower.suspended) from None
        state = Cancelled if isinstance(failure, Stopped) else Failed
        ending, message = state.__name__.lower(), monitor.redact(str(failure) or repr(failure))
        reporter.log(logging.ERROR, message)
        return state(message=message)
    finally:
        monitor.listeners.remove(reporter.log)
        follower.finish(ending)
    reporter.tell_result(result)
    return Completed(message=headline(result))


def main(flow_run_id: str) -> None:
    """One served run, in a process of its own, so that it reads the job and its code afresh."""
    with connection.connected(None):
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(UUID(flow_run_id))
        with suppress(Pause, ObjectNotFound, KeyboardInterrupt):
            run_flow(build, flow_run=flow_run, return_type="state")
        prefect_compat.flush(connection.ANSWER_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # A thread that is blocked on a frozen server must not keep the next run waiting.
