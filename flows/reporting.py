"""What the Prefect UI shows of a run: its log, its task runs, its events and its summary."""

from __future__ import annotations

import heapq
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import quote
from uuid import UUID

from prefect import State, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.states import Cancelled, Crashed, Failed, Retrying

from shardwright.background import in_thread
from shardwright.cache.leases import Lease
from shardwright.coordinator.monitor import Stopped
from shardwright.coordinator.result import RunResult
from shardwright.display.markdown import markdown_summary
from shardwright.display.summary import run_summary
from shardwright.errors import printable, printable_lines
from shardwright.flows.prefect_compat import is_made_up
from shardwright.flows.run import Run
from shardwright.flows.shard_runs import ShardRuns
from shardwright.tasks.batching import OpenTask
from shardwright.tasks.messages import Trouble
from shardwright.tasks.reporter import Reporter

P = ParamSpec("P")
T = TypeVar("T")

_SLOWEST_KEPT = 5
# Of the task run that this thread speaks for, if it speaks for one.
_task_logger: ContextVar[Any] = ContextVar("shardwright_task_logger", default=None)


class PrefectReporter(Reporter):
    """Make it within the flow."""

    def __init__(self, run: Run, context: FlowRunContext) -> None:
        assert context.flow_run is not None
        self._job, self._monitor = run.job, run.monitor
        self._client, self._flow_run = context.client, context.flow_run
        self._flow_logger = get_run_logger()
        self.flow_run_id = context.flow_run.id
        self.task_runs = 0
        self._retries = 0
        # A heap of (seconds, label).
        self._slowest: list[tuple[float, str]] = []

    def name_run(self) -> None:
        """After its job, unless somebody has named it."""
        if is_made_up(self._flow_run.name):
            with suppress(Exception):
                self._client.set_flow_run_name(self.flow_run_id, printable(self._job.name))
                self._flow_run.name = printable(self._job.name)

    def log(self, level: int, text: str) -> None:
        (_task_logger.get() or self._flow_logger).log(level, "%s", printable_lines(text))

    def task(self, name: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Plans, manifests and errors stay out of Prefect's hands, which would walk and log them."""
        outcomes: list[T | Exception] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def step() -> State | None:
            with _logging_to(get_run_logger()):
                try:
                    outcomes.append(work(*args, **kwargs))
                except Exception as error:
                    outcomes.append(error)
                    self.log(logging.ERROR, message := self._monitor.redact(str(error)))
                    return (Cancelled if isinstance(error, Stopped) else Failed)(message=message)
            return None

        self.task_runs += 1
        step(return_state=True)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes[0]

    def output_claimed(self, lease: Lease) -> None:
        lease.name_flow_run(str(self.flow_run_id))
        # A run that is resumed or retried keeps its id.
        for killed in set(lease.clear_expired()) - {str(self.flow_run_id)}:
            in_thread(partial(_mark_crashed, UUID(killed)), "prefect")

    def dashboard_found(self, link: str) -> None:
        self._monitor.info(f"Dask dashboard: {link}")
        self._add_artifact("markdown", f"[Dask dashboard]({quote(link, safe=':/?&=%@')})", "Dask dashboard")

    @contextmanager
    def shards(self, count: int) -> Iterator[None]:
        self._shard_runs = ShardRuns(count, self.flow_run_id, self._job.run.retries)
        try:
            yield
        finally:
            self._shard_runs.abandon()
            self.task_runs += self._shard_runs.made

    def shard_began(self, shard: OpenTask) -> None:
        self._shard_runs.of(shard)

    def logging_to(self, shard: OpenTask) -> AbstractContextManager[None]:
        return _logging_to(self._shard_runs.of(shard).logger)

    def shard_troubled(self, shard: OpenTask, trouble: Trouble) -> None:
        text, stack = map(self._monitor.redact, (trouble.text, trouble.stack))
        shard_run = self._shard_runs.single_out(shard, trouble.seconds)
        if trouble.kind == "retrying":
            shard_run.enter(Retrying(message=text))
        else:
            self._announce(f"shard.{trouble.kind}", shard=shard.task.label, message=text, stack=stack)

    def shard_ended(self, shard: OpenTask, seconds: float, failure: str | None) -> None:
        self._shard_runs.end(shard, seconds, failure and printable_lines(self._monitor.redact(failure)))
        self._retries += shard.retries
        add = heapq.heappush if len(self._slowest) < _SLOWEST_KEPT else heapq.heappushpop
        add(self._slowest, (seconds, shard.task.label))

    def tell_result(self, result: RunResult) -> None:
        self.log(logging.INFO, self._monitor.redact(run_summary(result)))
        if result._was_up_to_date:
            return
        self._announce("cache.published", **result._as_json())
        key = re.sub(r"[^a-z0-9]+", "-", f"shardwright-{result.name}".lower()).strip("-")
        try:
            text = markdown_summary(result, self._job, self._slowest, self._retries)
            self._add_artifact("markdown", text, f"Version {result.version}", key)
        except Exception as error:
            self._monitor.warn(f"the summary could not be given to Prefect: {error}")

    def _add_artifact(self, kind: str, data: str, description: str, key: str | None = None) -> None:
        self._client.create_artifact(
            ArtifactCreate(
                type=kind, data=data, description=description, key=key, flow_run_id=self.flow_run_id
            )
        )

    def _announce(self, event: str, **payload: object) -> None:
        """For automations to act on. Prefect relates it to the flow run."""
        job = self._job.name
        resource = {"prefect.resource.id": f"shardwright.job.{job}", "prefect.resource.name": job}
        emit_event(f"shardwright.{event}", resource, payload=payload)


@contextmanager
def _logging_to(logger: Any) -> Iterator[None]:
    token = _task_logger.set(logger)
    try:
        yield
    finally:
        _task_logger.reset(token)


def _mark_crashed(killed: UUID) -> None:
    """A run that was killed could not say so, and would be shown as running for ever."""
    with get_client(sync_client=True) as client:
        if not cast(State, client.read_flow_run(killed).state).is_final():
            client.set_flow_run_state(killed, Crashed(message="Its process was killed."), force=True)
