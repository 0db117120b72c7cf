"""Every name that we use of Prefect and that it does not document. `tests/test_compat.py` tries each."""

from __future__ import annotations

import re
from collections.abc import Collection
from concurrent.futures import wait
from typing import Any, cast

from prefect import State
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.logging.loggers import task_run_logger as task_run_logger
from prefect.utilities.engine import emit_task_run_state_change_event as emit_task_run_state_change_event


def flush(seconds: float) -> bool:
    """Send the logs and events that are queued. What is not sent in time is dropped.

    Prefect would otherwise wait for them when the interpreter exits, for ever if its server is frozen.
    """
    kinds: Any = (EventsWorker, APILogWorker)
    services = [service for kind in kinds for service in list(kind._instances.values())]
    sending = [(service._loop, service._task) for service in services]
    late = wait([service._drain(at_exit=True) for service in services], seconds).not_done
    for loop, task in sending if late else ():
        if loop and task:
            loop.call_soon_threadsafe(task.cancel)
    return not late


def suspension(context: FlowRunContext) -> State | None:
    """The state of a deployment's run that has been suspended. Prefect learns it without polling."""
    return context.flow_run_suspension_request.get_state()


def is_made_up(run_name: str) -> bool:
    """Whether Prefect may have drawn this name, as it does for a run that was given none."""
    if not re.fullmatch(r"[a-z]+-[a-z]+", run_name):
        return False
    from coolname.data import config

    lists: Any = config
    return all(
        any(word in lists[name]["words"] for name in lists[kind]["lists"])
        for word, kind in zip(run_name.split("-"), ("adj_any", "subj"), strict=True)
    )


def upgrade_database() -> None:
    import anyio.to_thread
    from prefect.server.database.alembic_commands import alembic_upgrade

    # Prefect's migrations expect to run in a thread of anyio's.
    anyio.run(lambda: anyio.to_thread.run_sync(alembic_upgrade))


def create_app(route_prefixes: Collection[str] | None) -> Any:
    """With all routes, or only these: setting one up takes milliseconds, and there are hundreds."""
    from prefect.server.api import server

    if route_prefixes:
        routers = tuple(router for router in server.API_ROUTERS if router.prefix in route_prefixes)
        server.API_ROUTERS = cast(Any, routers)
    return server.create_app()
