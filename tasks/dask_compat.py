"""Every name that we use of Dask and that it does not document. `tests/test_compat.py` tries each."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from distributed import Client, get_worker
from distributed.scheduler import heartbeat_interval as heartbeat_interval

T = TypeVar("T")


class CurrentTask:
    """The Dask task that this thread runs."""

    def __init__(self) -> None:
        self.worker: Any = get_worker()
        self.key = self.worker.get_current_task()
        limit = self.worker.memory_manager.memory_limit
        self.memory_share: int | None = limit // self.worker.state.nthreads if limit else None

    def is_wanted(self) -> bool:
        """Dask cannot stop a running task, but it does mark one that nobody waits for any more."""
        task = self.worker.state.tasks.get(self.key)
        is_closing = self.worker.status.name in ("closing", "closed")
        return task is not None and task.state in ("executing", "resumed") and not is_closing


def list_workers(client: Client) -> dict[str, dict[str, Any]]:
    """By address. Unlike `scheduler_info`, this raises if the scheduler does not answer."""
    scheduler: Any = client.scheduler
    return dict(client.sync(scheduler.identity, n_workers=-1)["workers"])


def on_client_loop(client: Client, work: Coroutine[Any, Any, T]) -> Future[T]:
    """There a Dask future can be awaited, with no thread of its own."""
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


def dashboard_link(client: Client) -> str | None:
    """Every scheduler has a link, also one that shows no dashboard there."""
    return str(client.dashboard_link) if client.run_on_scheduler(_shows_dashboard) else None


def _shows_dashboard(dask_scheduler: Any) -> bool:
    return any("Bokeh" in type(app).__name__ for app in dask_scheduler.http_application.applications)
