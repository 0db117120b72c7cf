"""A group as a Prefect task run, which makes its attempts and waits on each.

These tasks live in the flow's process, so workers never import Prefect, which is what makes
Prefect's own Dask task runner slow.
"""

from __future__ import annotations

import time
from contextvars import ContextVar
from functools import cache

from prefect import State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Failed

from shardwright.errors import ShardwrightError, printable
from shardwright.tasks.events import announce
from shardwright.tasks.group import Event, Group, Remark

# Prefect needs a number. `Attempts` ends the search for bad rows long before this.
_RETRIES_WHEN_SKIPPING = 10_000

# Not a parameter of the task, which Prefect would walk and copy.
_group: ContextVar[Group] = ContextVar("shardwright_group")


def run_as_task(group: Group) -> None:
    settings = group.job.run
    retries = _RETRIES_WHEN_SKIPPING if settings.on_bad_row == "skip" else settings.retries * group.size
    try:
        _group.set(group)
        _shard_task(retries)(return_state=True)
        if not group.is_over:
            raise ShardwrightError(f"Prefect gave up on {group.label}")
    except BaseException as error:
        group.end(error)


@cache
def _shard_task(retries: int) -> Task[[], State | None]:
    return task(
        name="shard",
        task_run_name=lambda: printable(_group.get().label),
        retries=retries,
        retry_condition_fn=lambda *_: not _group.get().is_over,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(_attempt)


def _attempt() -> State | None:
    group = _group.get()
    redact = group.monitor.redact
    if group.early_start is not None:
        head_start = time.monotonic() - group.early_start
        get_run_logger().info("began %.1f s earlier, while Prefect was starting", head_start)
    for report in group.attempt():
        if isinstance(report, Remark):
            group.monitor.say(*report)
        elif isinstance(report, Event):
            details = {"message": redact(report.message), "stack": redact(report.stack)}
            announce(report.name, group.job.name, shard=report.shard, **details)
        elif report.state != "completed":
            return (Failed if report.state == "failed" else Cancelled)(message=redact(report.message))
    return None
