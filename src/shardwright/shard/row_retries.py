"""Call a user's function again on rows that raised, so that a short outage of a service costs no rows.

A row's last call waits until a later row has passed, which takes no time and outlasts any outage that
ends within the batch. Only where no row shows that the function works again is there a back-off.
"""

from __future__ import annotations

import math
import time
import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from shardwright.cache.filesystems import http_status
from shardwright.shard.retry_hints import backoff_seconds

# This many rows in a row that raise look like an outage.
_STREAK = 3
# After a back-off that did not help, the same error gets no other for this many times as long.
_REST_FACTOR = 10
_TICK_SECONDS = 0.1


@dataclass
class FailedRow:
    error: BaseException
    # Keeps the function's result and gives None, or gives what it raised.
    call_again: Callable[[], BaseException | None]
    set_aside: Callable[[BaseException], None]

    def passes(self) -> bool:
        if (error := self.call_again()) is not None:
            self.error = error
        return error is None


@dataclass
class _BadStreaks:
    """Of one kind of error, the streaks that a back-off did not end. Their rows seem truly bad."""

    longest: int = 0
    rest_until: float = -math.inf


# By step and kind of error. It outlives a shard, or each of thousands of small shards would wait.
_bad_streaks: dict[Hashable, _BadStreaks] = {}


class RowRetries:
    def __init__(self, step_id: Hashable, retries: int, tick: Callable[[], None]) -> None:
        self._step_id, self._retries, self._tick = step_id, retries, tick
        # The rows that await their last call.
        self.waiting: list[FailedRow] = []
        # How many rows have raised since one passed, and the kinds of error that were waited for in vain.
        self._streak = 0
        self._futile: dict[Hashable, _BadStreaks] = {}

    def failed(self, row: FailedRow) -> None:
        if not self._retries:
            row.set_aside(row.error)
        elif any(row.passes() for _ in range(self._retries - 1)):
            self.passed()
        else:
            self.waiting.append(row)
            self._streak += 1
            for known in self._futile.values():
                known.longest = max(known.longest, self._streak)
            if self._streak >= _STREAK:
                self._back_off()

    def passed(self) -> None:
        """A call has succeeded."""
        self._streak = 0
        self._futile.clear()
        self._last_calls()

    def settle(self) -> None:
        """Decide on the waiting rows now."""
        if self.waiting:
            self._back_off()
            self._last_calls()

    def _last_calls(self) -> None:
        rows, self.waiting = self.waiting, []
        for row in rows:
            if not row.passes():
                row.set_aside(row.error)

    def _back_off(self) -> None:
        kind = self._step_id, _kind_of(self.waiting[-1].error)
        known = _bad_streaks.get(kind) or _BadStreaks()
        is_familiar = time.monotonic() < known.rest_until and self._streak <= 2 * known.longest
        if is_familiar or kind in self._futile:
            return
        pauses = [backoff_seconds(failures) for failures in range(1, self._retries + 1)]
        for pause in pauses:
            self._sleep(pause)
            # Two rows, since one of them may be truly bad.
            for row in self.waiting[-2:]:
                if row.passes():
                    self.waiting = [other for other in self.waiting if other is not row]
                    self.passed()
                    return
        known.longest = max(known.longest, self._streak)
        known.rest_until = time.monotonic() + _REST_FACTOR * sum(pauses)
        _bad_streaks[kind] = self._futile[kind] = known

    def _sleep(self, seconds: float) -> None:
        slices = math.ceil(seconds / _TICK_SECONDS)
        for _ in range(slices):
            time.sleep(seconds / slices)
            self._tick()


def _kind_of(error: BaseException) -> Hashable:
    """Not its message, which may quote the row."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return type(error).__name__, *frames[-1:], http_status(error)
