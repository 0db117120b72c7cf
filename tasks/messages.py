"""What the flow's process, a worker and its child tell each other.

Tasks and their outcomes are opaque bytes to the worker, which so imports neither Arrow nor the user's code.
"""

from __future__ import annotations

import struct
from typing import Literal

import msgspec

from shardwright.errors import describe_place
from shardwright.shard.heartbeat import STARTING, Position

FRAME_LENGTH = struct.Struct("<Q")
# Starts a line of the child's output that is a log record: its level, a space, its text as JSON.
LOG_MARK = "\x1e"

TroubleKind = Literal["stuck", "stalled", "retrying"]


class AttemptLimits(msgspec.Struct):
    """The keys of the job's `run` that a worker enforces."""

    stall: float
    timeout: float
    memory: int | None
    retries: int
    skips_bad_rows: bool

    @property
    def warn_after(self) -> float:
        return min(self.stall / 3, 60)


class PackedTask(msgspec.Struct):
    """A pickled task, and the words for saying where it is."""

    pickled: bytes
    label: str
    line_remark: str
    activities: dict[int, str]
    calls_generator: bool = False

    def activity(self, at: Position) -> str:
        return self.activities.get(at.phase) or self.activities[STARTING]

    def describe(self, at: Position) -> str:
        place = describe_place(self.label, at.line or None, at.last_line or None)
        return f"{place}{self.line_remark if at.line else ''}, while {self.activity(at)}"


class TaskBatch(msgspec.Struct):
    """Tasks for one worker to run in turn."""

    tasks: list[PackedTask]
    limits: AttemptLimits
    # After this long, the tasks that have not begun are handed back.
    seconds: float
    beat_seconds: float


class TaskResult(msgspec.Struct):
    # A pickled record or error.
    outcome: bytes
    seconds: float
    # For an error: its place and cause, on one line.
    reason: str = ""


# Events tell of a batch under way. They are for progress and warnings, and no result depends on one.


class Began(msgspec.Struct, tag=True):
    worker: str


class Beat(msgspec.Struct, tag=True):
    # Of the task in its batch.
    index: int
    at: Position
    # The bytes and rows that are done in the whole batch.
    done: tuple[int, int]
    # The lines that the user's code has printed or logged, with their levels.
    output: list[tuple[int, str]]


class Trouble(msgspec.Struct, tag=True):
    index: int
    kind: TroubleKind
    text: str
    stack: str = ""
    # Since the task began.
    seconds: float = 0


Event = Began | Beat | Trouble


# How one attempt in a child ends.


class Returned(msgspec.Struct):
    outcome: bytes
    # The rest is set if the outcome is an error.
    cause: str | None = None
    line: int | None = None
    may_pass_next_time: bool = False


class Ended(msgspec.Struct):
    """The attempt was stopped, or its process died."""

    how: Literal["stalled", "timed out", "died"]
    cause: str
    at: Position
    stack: str = ""
    # Seconds since its last progress.
    silent: float = 0


def encodable(text: str) -> str:
    """Messages are UTF-8, which cannot hold the lone surrogates of an odd file name or row."""
    return text.encode(errors="backslashreplace").decode()
