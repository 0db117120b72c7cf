"""Run a job from the command line or from Python."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from shardwright.coordinator.result import RunResult
from shardwright.coordinator.watching import watched
from shardwright.display.progress import show_progress
from shardwright.display.summary import run_summary
from shardwright.errors import ShardwrightError
from shardwright.flows.run import START_SECONDS, Run
from shardwright.job.model import Job


def run_job(job: Job, *, force: bool = False) -> RunResult:
    """Returns or raises within the job's limits, and leaves no process behind."""
    run = Run(job, force=force)
    with show_progress(run.monitor), closing(run):
        result = watched(lambda: _plan_and_build(run), run.monitor, job.run.stall_timeout)
        result.seconds = round(time.monotonic() - run.began, 3)
        run.monitor.info(run_summary(result))
    return result


def _plan_and_build(run: Run) -> RunResult:
    plan = run.plan()
    if run.outcome is None:
        # The processes boot while this one imports.
        server = run.start_server(plan)
        run.start_workers(plan)
        run.check(plan)
        run.monitor.begin("starting Dask", limit=START_SECONDS)
        with _quick_imports():
            from shardwright.flows.head_start import start_shards

        with start_shards(run, plan) as shards:
            with _quick_imports():
                from shardwright.flows.pipeline import run_flow

            run_flow(run, shards, server)
    if isinstance(run.outcome, RunResult):
        return run.outcome
    raise run.outcome or ShardwrightError("the flow ended without a result")


@contextmanager
def _quick_imports() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting meanwhile only wastes a third of the time.

    They also hog the GIL, for which the threads that feed the workers must not wait long.
    """
    was_enabled, interval = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(interval / 10)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        if not gc.get_freeze_count():
            gc.freeze()  # Together, these make the new objects old without a look at them.
            gc.unfreeze()
        if was_enabled:
            gc.enable()
