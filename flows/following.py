"""While a flow runs: keep its progress bar up to date, and stop it if it is cancelled or suspended."""

from __future__ import annotations

import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from typing import cast
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from shardwright.background import in_thread
from shardwright.coordinator.monitor import Monitor
from shardwright.display.markdown import as_text
from shardwright.display.progress import describe_progress
from shardwright.flows.prefect_compat import suspension

# Prefect Cloud limits the requests of a whole account, to a few hundred a minute on its smallest plan.
POLL_SECONDS = 10
_POLL_SECONDS_ON_OWN_SERVER = 1
_FIRST_POLL_SECONDS = 1.5
_LAST_WORDS_SECONDS = 1.5


class Follower:
    def __init__(self, monitor: Monitor, context: FlowRunContext, *, is_own_server: bool) -> None:
        assert context.flow_run is not None
        self._monitor, self._context, self._flow_run = monitor, context, context.flow_run.id
        self._client = cast(SyncPrefectClient, context.client)
        self._interval = _POLL_SECONDS_ON_OWN_SERVER if is_own_server else POLL_SECONDS
        self._bar: UUID | None = None
        # Set if that is why the run stops.
        self.suspended: State | None = None
        self._ending: str | None = None
        self._over = threading.Event()
        self._thread = in_thread(self._follow, "follow")

    def finish(self, ending: str) -> None:
        """`ending` is "done", or the word for how the run stopped."""
        self._ending = ending
        self._over.set()
        wait([self._thread], _LAST_WORDS_SECONDS)

    def _follow(self) -> None:
        due = time.monotonic() + _FIRST_POLL_SECONDS
        while not self._over.wait(0.2):
            if state := suspension(self._context):
                self._obey(state)
            if time.monotonic() > due:
                with suppress(Exception):  # Whatever Prefect fails to take, the build goes on.
                    self._poll()
                due = time.monotonic() + self._interval
        if self._ending == "done":
            if self._bar:
                self._show(1, "done")
        elif phase := self._monitor.last_work:
            done = phase.bytes_done / phase.bytes if phase.bytes else phase.tasks_done / phase.tasks
            kept = f"{phase.tasks_done:,} of {phase.tasks:,} shards were finished, and are kept"
            self._show(done, f"{self._ending} at {done:.0%} of {phase.title}. {kept}")

    def _poll(self) -> None:
        try:
            self._obey(self._client.read_flow_run(self._flow_run).state)
        except ObjectNotFound:
            self._monitor.stop_reason = "the run was deleted in Prefect"
        if (phase := self._monitor.phase).tasks:
            self._show(phase.fraction(), f"{phase.fraction():.0%}, {describe_progress(phase)}: {phase.title}")

    def _obey(self, state: State | None) -> None:
        if state is None or self._monitor.stop_reason:
            return
        if state.is_scheduled() or (state.is_paused() and state.state_details.pause_reschedule):
            # One that is scheduled has been resumed already, and another process will take it up.
            self.suspended, self._monitor.stop_reason = state, "the run was suspended in Prefect"
        elif state.is_cancelling() or state.is_cancelled():
            self._monitor.stop_reason = "the run was cancelled in Prefect"
        elif state.is_paused():
            self._monitor.stop_reason = "the run was paused in Prefect. Run the job again to go on."

    def _show(self, fraction: float, text: str) -> None:
        client, percent, text = self._client, 100 * fraction, as_text(text)
        if self._bar:
            client.update_artifact(self._bar, ArtifactUpdate(data=percent, description=text))
        else:
            bar = ArtifactCreate(type="progress", data=percent, description=text, flow_run_id=self._flow_run)
            self._bar = client.create_artifact(bar).id
