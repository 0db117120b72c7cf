"""Whether a task that failed gets another attempt, and what that attempt is told."""

from __future__ import annotations

import pickle
from collections import Counter

from shardwright.errors import (
    CodeError,
    DataError,
    SetupError,
    ShardwrightError,
    TransientError,
    describe_place,
)
from shardwright.job.model import RunSettings
from shardwright.job.units import counted
from shardwright.shard.heartbeat import READING, Position
from shardwright.shard.task import Outcome, RetryHints, RowRange, Task
from shardwright.tasks.messages import Ended, Returned

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30
# This many rows in a row that hang or crash mean a broken step, and each costs minutes.
_POISON_IN_A_ROW = 5
_ADVICE = {
    "stalled": "If the work is only slow, raise run.stall_timeout or lower the step's batch_size.",
    "timed out": "Raise run.timeout, or lower run.shard_size.",
}


class Attempts:
    """Of one task."""

    def __init__(self, task: Task, settings: RunSettings) -> None:
        self.task = task
        self._settings = settings
        self._hints = RetryHints()
        # Failures by the rows in hand, or under None where no row can be to blame.
        self._strikes: Counter[RowRange | None] = Counter()
        self.made = 0
        self.seconds = 0.0
        # Why the last attempt failed, on one line.
        self.reason = ""

    def payload(self) -> bytes:
        self._hints.last_attempt = self._strikes.total() >= self._settings.retries
        return pickle.dumps((self.task, self._hints))

    @property
    def backoff(self) -> float:
        failures = self._strikes.total()
        return min(_FIRST_BACKOFF * 2.0 ** (failures - 1), _LONGEST_BACKOFF) if failures else 0

    def describe(self, at: Position) -> str:
        """The file, the lines and the activity at a position."""
        place = describe_place(self.task.label, at.line or None, at.last_line or None)
        return f"{place}{self.task.line_remark if at.line else ''}, while {self.task.activity(at)}"

    def outcome(self, ending: Returned | Ended) -> Outcome | None:
        """The record or the final error, or None if there is to be another attempt."""
        self.seconds += ending.seconds
        if isinstance(ending, Ended):
            return self._ended(ending)
        outcome: Outcome = pickle.loads(ending.outcome)
        return self._raised(outcome) if isinstance(outcome, ShardwrightError) else outcome

    def _raised(self, error: ShardwrightError) -> ShardwrightError | None:
        self.made += 1
        cause = error.cause if isinstance(error, DataError) else str(error)
        place = describe_place(self.task.label, getattr(error, "line", None))
        self.reason = f"{place}: {cause}"
        if not isinstance(error, CodeError | TransientError | SetupError):
            return error
        self._strikes[None] += 1
        return error if self._strikes.total() > self._settings.retries else None

    def _ended(self, ending: Ended) -> ShardwrightError | None:
        self.made += 1
        at = ending.at
        self.reason = f"{self.describe(at)}: {ending.cause}"
        cause = f"{ending.cause}, while {self.task.activity(at)}"
        rows = RowRange(at.phase, at.row, at.size, at.line)
        # Halving a batch that hangs would cost a stall_timeout for each step of the search.
        traceable = at.size > 0 and (ending.how == "died" or (ending.how == "stalled" and at.size == 1))
        advice = _ADVICE.get(ending.how, "")
        if traceable and self._settings.on_bad_row == "skip":
            self._strikes[rows] += 1
            # One failure alone never condemns a row: it may have been a kill from outside.
            if self._strikes[rows] > max(1, self._settings.retries):
                del self._strikes[rows]
                if self._learn(rows, cause):
                    return None
                advice = (
                    f"So did the {_POISON_IN_A_ROW - 1} rows before it, so the step is likelier at fault."
                )
            elif self._strikes.total() - self._strikes[rows] <= self._settings.retries:
                return None
        else:
            self._strikes[None] += 1
            if self._strikes.total() <= self._settings.retries:
                return None
            if traceable:
                advice = f"{advice} To set such rows aside, set run.on_bad_row: skip.".lstrip()
        return DataError(
            f"{cause} ({counted(self.made, 'attempt')} made)",
            line=at.line or None,
            last_line=None if at.phase == READING else at.last_line or None,
            trace=ending.stack,
            advice=advice,
        )

    def _learn(self, rows: RowRange, cause: str) -> bool:
        if rows.size > 1:
            self._hints.suspects.append(rows)
            self.reason += "; trying its rows one by one"
            return True
        poison = self._hints.poison
        poison[rows] = cause
        self.reason += "; setting the row aside"
        recent = {(rows.step, rows.row - back) for back in range(_POISON_IN_A_ROW)}
        return not recent <= {(known.step, known.row) for known in poison}
