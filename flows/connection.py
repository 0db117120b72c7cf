"""A run's dealings with the Prefect server, none of which may hold it up for long."""

from __future__ import annotations

import contextvars
import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext, SyncClientContext, TaskRunContext
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from shardwright.background import within
from shardwright.errors import ShardwrightError
from shardwright.flows.prefect_compat import flush
from shardwright.job.secrets import public_url

ANSWER_SECONDS = 20
_ours = contextvars.ContextVar("shardwright_run", default=False)


def is_nested() -> bool:
    """Whether the caller is a flow or task of the user's, whose connection the run then shares."""
    return bool(FlowRunContext.get() or TaskRunContext.get())


def is_configured() -> bool:
    return is_nested() or bool(get_current_settings().api.url)


def _not_ours(record: logging.LogRecord) -> bool:
    return not _ours.get()


def _says_something(record: logging.LogRecord) -> bool:
    """The task engine's "Finished in state" for every shard would bury the lines that matter."""
    return not (_ours.get() and record.module == "task_engine")


@contextmanager
def _quiet_prefect() -> Iterator[None]:
    """In this block and the threads that it starts, Prefect logs to its server alone."""
    logging.getLogger("prefect.task_runs").addFilter(_says_something)
    for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs", "prefect._internal"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, PrefectConsoleHandler) or name == "prefect._internal":
                handler.addFilter(_not_ours)
    before = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(before)  # Prefect's handler also shows the caller's own warnings.


@contextmanager
def connected(api_url: str | None) -> Iterator[None]:
    """Use the given server, or else the user's."""
    # Prefect read the environment when it was imported, which may be long ago.
    url = api_url or (None if is_nested() else os.environ.get("PREFECT_API_URL"))
    with _quiet_prefect():
        if not url or url == get_current_settings().api.url:
            yield
            return
        flush(2)  # The events worker would go on sending to the server that it first met.
        with temporary_settings({PREFECT_API_URL: url}):
            yield


def _client_settings() -> dict[str, Any]:
    """Loading the root certificates takes longer than most calls, and a local server needs none."""
    is_local = str(get_current_settings().api.url).startswith(("http://127.0.0.1:", "http://localhost:"))
    return {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)} if is_local else {}


@contextmanager
def shared_client() -> Iterator[SyncPrefectClient]:
    """The one that a flow started in this block uses."""
    with SyncClientContext.get() or SyncClientContext(_client_settings()) as context:
        yield context.client


def require_server(tick: Callable[[], None]) -> None:
    def ask() -> Exception | None:
        with get_client(_client_settings(), sync_client=True) as client:
            return client.api_healthcheck()

    try:
        problem = within(ANSWER_SECONDS, ask, tick)
    except TimeoutError as error:
        problem = error
    if problem:
        url = public_url(str(get_current_settings().api.url))
        raise ShardwrightError(
            f"the Prefect server at {url} does not answer: {problem}\n"
            "Start it, or unset PREFECT_API_URL to let the run start its own."
        )


def wait_until_recorded(client: SyncPrefectClient, flow_run_id: UUID, task_runs: int) -> None:
    """Task runs reach the database a moment after their events, and our own server is about to be ended."""
    runs = {"flow_runs": {"id": {"any_": [str(flow_run_id)]}}}
    ended = {"task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}}}
    for _ in range(100):
        if client.request("POST", "/task_runs/count", json=runs | ended).json() >= task_runs:
            return
        time.sleep(0.05)
