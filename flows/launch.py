"""Run a job from the command line or from Python."""

from __future__ import annotations

import gc
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from importlib import import_module

from shardwright.coordinator.result import RunResult, finished_result
from shardwright.coordinator.watching import signals_interrupt
from shardwright.display.progress import show_progress
from shardwright.display.summary import run_summary
from shardwright.flows.pipeline import build_cache
from shardwright.flows.run import START_SECONDS, Run
from shardwright.tasks.reporter import Reporter

_FEW_SHARDS = 10


def run_job(run: Run) -> RunResult:
    """Returns or raises within the job's limits, and leaves no process behind."""
    with handle_signals(), show_progress(run.monitor), closing(run):
        result = build_directly(run) if run.job.run.direct else _build_in_flow(run)
        result.seconds = run.seconds
        run.monitor.info(run_summary(result))
    return result


def build_directly(run: Run) -> RunResult:
    return run.watched(partial(build_cache, run, Reporter()))


def _build_in_flow(run: Run) -> RunResult:
    # Prefect takes seconds to start. A job that is wrong, or has nothing to do, does not wait for that.
    plan = run.watched(run.look_for_work)
    if up_to_date := run.watched(partial(finished_result, plan)):
        if left_out := plan.describe_left_out():
            run.monitor.info(left_out)
        return up_to_date
    from shardwright.flows.server import LocalServer, has_prefect_api

    # These processes boot while this one imports.
    server = None if has_prefect_api() else LocalServer(few_tasks=plan.estimate_shards() <= _FEW_SHARDS)
    if server:
        run.cleanup.add(server.close)
    run.start_workers(plan)
    run.monitor.begin("starting Prefect", limit=START_SECONDS)
    run.watched(_import_prefect_and_dask)
    from shardwright.flows.flow_call import call_flow

    return call_flow(run, server)


def handle_signals() -> AbstractContextManager[None]:
    """Inside a flow of the user's they are left to Prefect, which may have to reschedule that flow."""
    if "prefect" in sys.modules:
        from shardwright.flows.connection import is_nested

        if is_nested():
            return nullcontext()
    return signals_interrupt()


def _import_prefect_and_dask() -> None:
    """Imports make many objects and no garbage, so collecting meanwhile only wastes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        import_module("shardwright.flows.flow_call")
        import_module("shardwright.tasks.dask_executor")
    finally:
        if not gc.get_freeze_count():
            gc.freeze()  # Together, these make the new objects old without a look at them.
            gc.unfreeze()
        if was_enabled:
            gc.enable()
