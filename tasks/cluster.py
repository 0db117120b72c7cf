"""Get a Dask client for a run: to its own workers, to an address, or to a cluster of some class."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

import dask
from distributed import Client, Scheduler, SpecCluster

from shardwright.background import Cleanup, within
from shardwright.errors import JobError, ShardwrightError
from shardwright.job.model import ClusterClass, RunSettings
from shardwright.tasks.local_workers import LOOPBACK, OWN_DASK_CONFIG, LocalWorkers
from shardwright.tasks.machine import usable_cores

_CONNECT_SECONDS = 15
_CLOSE_SECONDS = 1
# Jobs or pods that are left behind cost money, so this is worth waiting for.
_CLOSE_CLASS_SECONDS = 60


class ClusterError(ShardwrightError):
    """The cluster as a whole is of no use, so no retry can help."""


def describe_cluster(settings: RunSettings, client: Client | None) -> str:
    if client:
        return "the Dask cluster of the given client"
    if isinstance(settings.cluster, ClusterClass):
        return f"the Dask cluster {settings.cluster.path}"
    return f"the Dask cluster at {settings.cluster}" if settings.cluster else "the run's own Dask cluster"


def connect(
    settings: RunSettings, workers: LocalWorkers | None, cleanup: Cleanup, tick: Callable[[], None]
) -> Client:
    """`cleanup` closes all that this starts, also if it gives up on the start."""
    logger = logging.getLogger("distributed")
    cleanup.add(partial(logger.setLevel, logger.level))
    logger.setLevel(logging.CRITICAL)  # It would log every death, which the run reports better.

    def start() -> Client:
        target: Any = settings.cluster
        if workers:
            target = _start_scheduler(workers, cleanup)
        elif isinstance(target, ClusterClass):
            target = _start_class(target, settings.workers, cleanup)
        client = Client(target, set_as_default=False, timeout=_CONNECT_SECONDS)
        cleanup.add(partial(_close, client, _CLOSE_SECONDS))
        return client

    # Some classes wait in a queue for their scheduler.
    is_class = isinstance(settings.cluster, ClusterClass)
    try:
        return within(max(2 * _CONNECT_SECONDS, settings.queue_timeout * is_class), start, tick)
    except ShardwrightError:
        raise
    except Exception as error:
        problem = f"cannot be started: {error!r}" if is_class else f"cannot be reached: {error}"
        raise ClusterError(f"{describe_cluster(settings, None)} {problem}\nCheck run.cluster.") from None


def _close(thing: Any, seconds: float) -> None:
    with suppress(Exception):
        within(seconds, thing.close)


def _start_scheduler(workers: LocalWorkers, cleanup: Cleanup) -> SpecCluster:
    options = {"host": LOOPBACK, "port": 0, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with dask.config.set(OWN_DASK_CONFIG):
        cluster = SpecCluster(scheduler={"cls": Scheduler, "options": options}, shutdown_on_close=False)
    cleanup.add(partial(_close, cluster, _CLOSE_SECONDS))
    workers.connect(cluster.scheduler_address)
    return cluster


def _start_class(wanted: ClusterClass, workers: int | None, cleanup: Cleanup) -> Any:
    try:
        cluster_class = resolve_name(wanted.path)
    except (ImportError, AttributeError, ValueError) as error:
        raise JobError(
            f"run.cluster.class: cannot import {wanted.path}: {error}\n"
            "Give an import path such as dask_jobqueue.SLURMCluster, and install its package."
        ) from None
    cluster = cluster_class(**wanted.kwargs)
    cleanup.add(partial(_close, cluster, _CLOSE_CLASS_SECONDS))
    if wanted.adapt is not None:
        cluster.adapt(**wanted.adapt)
    elif workers or "n_workers" not in wanted.kwargs:
        cluster.scale(workers or usable_cores())
    return cluster
