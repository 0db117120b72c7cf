"""What the Prefect UI shows of a run: its log, its tasks, its progress and its summary."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar, cast
from uuid import UUID

from prefect import State, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import SyncClientContext
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run
from prefect.states import Crashed, Failed

from shardwright.background import in_thread
from shardwright.coordinator.result import RunResult
from shardwright.display.markdown import markdown_summary
from shardwright.display.progress import describe_progress
from shardwright.display.summary import run_summary
from shardwright.errors import printable_lines
from shardwright.flows.run import Run
from shardwright.tasks.dask_executor import DaskExecutor
from shardwright.tasks.events import announce

T = TypeVar("T")

_FOLLOW_SECONDS = 1.5


def _client() -> SyncPrefectClient:
    """The flow run's own, since making one takes longer than most calls."""
    return cast(SyncClientContext, SyncClientContext.get()).client


class Story:
    """Prefect is only told. Whatever it fails to take, the build goes on."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._monitor = run.monitor
        self._executor: DaskExecutor | None = None
        self._own_task_runs = 0
        self._progress: UUID | None = None
        self._said_before: list[tuple[int, str]] = []
        self.flow_run_id = UUID(int=0)

    @property
    def has_begun(self) -> bool:
        return bool(self.flow_run_id.int)

    @property
    def task_runs(self) -> int:
        return self._own_task_runs + (self._executor.task_runs if self._executor else 0)

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Send what the run says to the log of the task run, or else the flow run, that it is said in."""
        self.flow_run_id = UUID(flow_run.id)
        self._flow_logger = get_run_logger()
        self._said_before = self._run.log_to(self._log)
        try:
            yield
        finally:
            self._run.log_to(None)

    def name_run(self) -> None:
        """Prefect makes up a name for each run of a deployment."""
        with suppress(Exception):
            _client().set_flow_run_name(UUID(flow_run.id), self._run.job.name)

    def _log(self, level: int, text: str) -> None:
        try:
            logger = get_run_logger()
        except MissingContextError:
            logger = self._flow_logger
        logger.log(level, "%s", printable_lines(text))

    def as_task(self, name: str, work: Callable[[], T]) -> T:
        """Rows, plans and errors stay out of Prefect's hands, which would walk and log them."""
        outcomes: list[T | Exception] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def step() -> State | None:
            try:
                outcomes.append(work())
            except Exception as error:
                outcomes.append(error)
                return Failed(message=self._monitor.redact(str(error)))
            return None

        self._own_task_runs += 1
        step(return_state=True)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes[0]

    def tell_plan(self) -> None:
        """The run has planned, and said so, before the flow began."""
        for level, text in self._said_before:
            self._log(level, text)

    def mark_crashed(self, flow_runs: Sequence[str]) -> None:
        """A run that was killed could not say so, and would be shown as running for ever."""

        def mark(killed: UUID) -> None:
            with get_client(sync_client=True) as client:
                if not cast(State, client.read_flow_run(killed).state).is_final():
                    client.set_flow_run_state(killed, Crashed(message="Its process was killed."), force=True)

        for killed in flow_runs:
            in_thread(partial(mark, UUID(killed)), "prefect")

    @contextmanager
    def following(self, executor: DaskExecutor) -> Iterator[None]:
        """Keep the progress bar up to date, and stop the run if it is cancelled in the UI."""
        self._executor, over = executor, threading.Event()

        def follow() -> None:
            while not over.wait(_FOLLOW_SECONDS):
                with suppress(Exception):
                    self._follow_once()

        in_thread(follow, "follow")
        try:
            yield
        finally:
            over.set()
            executor.wait_for_task_runs()

    def _follow_once(self) -> None:
        state = _client().read_flow_run(self.flow_run_id).state
        if state and (state.is_cancelling() or state.is_cancelled()):
            self._monitor.stop_reason = "the run was cancelled in Prefect"
        elif (phase := self._monitor.phase).tasks:
            self._show_progress(
                100 * phase.fraction(), f"{phase.fraction():.0%}, {describe_progress(phase)}: {phase.title}"
            )

    def _show_progress(self, percent: float, text: str) -> None:
        if self._progress is None:
            self._progress = self._artifact("progress", percent, text)
        else:
            _client().update_artifact(self._progress, ArtifactUpdate(data=percent, description=text))

    def _artifact(self, kind: str, data: object, description: str, key: str | None = None) -> UUID:
        artifact = ArtifactCreate(
            type=kind, data=data, description=description, key=key, flow_run_id=self.flow_run_id
        )
        return _client().create_artifact(artifact).id

    def tell_failure(self, message: str) -> None:
        self._log(logging.ERROR, message)

    def tell_result(self, result: RunResult) -> None:
        self._log(logging.INFO, self._monitor.redact(run_summary(result)))
        if result._was_up_to_date or not self._executor:
            return
        announce("cache.published", result.name, **result._as_json())
        key = re.sub(r"[^a-z0-9]+", "-", f"shardwright-{result.name}".lower()).strip("-")
        try:
            if self._progress:
                self._show_progress(100, "done")
            text = markdown_summary(result, self._run.job, self._executor.slowest, self._executor.retries)
            self._artifact("markdown", text, f"Version {result.version}", key)
        except Exception as error:
            self._monitor.warn(f"the summary could not be given to Prefect: {error}")
