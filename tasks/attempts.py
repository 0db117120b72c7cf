"""Whether a task that failed gets another attempt, and what that attempt is told."""

from __future__ import annotations

import pickle
from collections import Counter

from shardwright.errors import DataError, describe_place
from shardwright.job.units import counted
from shardwright.shard.heartbeat import READING
from shardwright.shard.retry_hints import RetryHints, RowRange, backoff_seconds
from shardwright.tasks.messages import AttemptLimits, Ended, PackedTask, Returned

# This many rows in a row that hang or crash mean a broken step, and each costs minutes.
_FATAL_IN_A_ROW = 5
_ADVICE = {
    "stalled": "If the work is only slow, raise run.stall_timeout or lower the step's batch_size.",
    "timed out": "Raise run.timeout, or lower run.shard_size.",
}
_ENDLESS_ADVICE = (
    "The generator was still yielding. If it has no end, let it yield one pass, and read the cache with "
    "ds.repeat(None). Otherwise raise run.timeout, or divide its work with source.shards."
)


class Attempts:
    """Of one task on one worker."""

    def __init__(self, task: PackedTask, limits: AttemptLimits) -> None:
        self._task, self._limits = task, limits
        self._hints = RetryHints()
        # By the rows in hand, or under None where no row can be to blame.
        self._failures: Counter[RowRange | None] = Counter()
        self._made = 0
        # Why the last attempt failed, on one line.
        self.reason = ""

    def request(self) -> bytes:
        """What the child is sent for the next attempt."""
        self._hints.last_attempt = self._failures.total() >= self._limits.retries
        self._hints.is_retry = self._made > 0
        return pickle.dumps((self._task.pickled, self._hints))

    @property
    def backoff(self) -> float:
        return backoff_seconds(self._failures.total())

    def outcome(self, ending: Returned | Ended) -> bytes | None:
        """The pickled record or final error, or None if there is to be another attempt."""
        self._made += 1
        if isinstance(ending, Ended):
            return self._ended(ending)
        place = describe_place(self._task.label, ending.line) + (
            self._task.line_remark if ending.line else ""
        )
        self.reason = "" if ending.cause is None else f"{place}: {ending.cause}"
        return None if ending.may_pass_next_time and self._may_retry() else ending.outcome

    def _may_retry(self) -> bool:
        self._failures[None] += 1
        return self._failures.total() <= self._limits.retries

    def _ended(self, ending: Ended) -> bytes | None:
        at, retries = ending.at, self._limits.retries
        self.reason = f"{self._task.describe(at)}: {ending.cause}"
        cause = f"{ending.cause}, while {self._task.activity(at)}"
        rows = RowRange(at.phase, at.row, at.size, at.line)
        # Halving a batch that hangs would cost a stall_timeout for each step of the search.
        traceable = at.size > 0 and (ending.how == "died" or (ending.how == "stalled" and at.size == 1))
        advice = _ADVICE.get(ending.how, "")
        if (
            self._task.calls_generator
            and ending.how == "timed out"
            and ending.silent < self._limits.timeout / 2
        ):
            advice = _ENDLESS_ADVICE  # Another attempt would only fill the disk again.
        elif traceable and self._limits.skips_bad_rows:
            self._failures[rows] += 1
            # One failure alone never condemns a row: it may have been a kill from outside.
            if self._failures[rows] > max(1, retries):
                del self._failures[rows]
                if self._narrow_down(rows, cause):
                    return None
                advice = f"So did the {_FATAL_IN_A_ROW - 1} rows before it, so the step is likelier at fault."
            elif self._failures.total() - self._failures[rows] <= retries:
                return None
        elif self._may_retry():
            return None
        elif traceable:
            advice = f"{advice} To set such rows aside, set run.on_bad_row: skip.".lstrip()
        error = DataError(
            f"{cause} ({counted(self._made, 'attempt')} made)",
            line=at.line or None,
            last_line=None if at.phase == READING else at.last_line or None,
            trace=ending.stack,
            advice=advice,
        )
        return pickle.dumps(error)

    def _narrow_down(self, rows: RowRange, cause: str) -> bool:
        """Tell the next attempt of rows that failed every time. False if the search is to end."""
        if rows.size > 1:
            self._hints.suspects.append(rows)
            self.reason += "; trying its rows one by one"
            return True
        self._hints.fatal_rows[rows] = cause
        self.reason += "; setting the row aside"
        recent = {(rows.step, rows.row - back) for back in range(_FATAL_IN_A_ROW)}
        return not recent <= {(known.step, known.row) for known in self._hints.fatal_rows}
