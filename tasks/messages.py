"""What the flow's process, a Dask worker and its child tell each other.

Tasks and their outcomes are opaque bytes to the worker, which so imports neither Arrow nor the user's code.
"""

from __future__ import annotations

import struct
from typing import Literal

import msgspec

from shardwright.shard.heartbeat import Position

FRAME_LENGTH = struct.Struct("<Q")
# Starts a line of the child's output that is a log record: its level, a space, its text as JSON.
LOG_MARK = "\x1e"


class Limits(msgspec.Struct):
    stall: float
    timeout: float
    memory: int | None

    @property
    def warn_after(self) -> float:
        return min(self.stall / 3, 60)


class Order(msgspec.Struct):
    """Tasks for one worker to run in turn."""

    version: str
    run: str
    id: str
    limits: Limits
    tasks: list[bytes]


class Beat(msgspec.Struct, tag=True):
    """A sign of life, with the lines that the user's code has printed or logged."""

    at: Position
    output: list[tuple[int, str]] = []


class Stuck(msgspec.Struct, tag=True):
    at: Position
    seconds: float
    stack: str


class Returned(msgspec.Struct, tag=True):
    # A pickled record or error.
    outcome: bytes
    failed: bool
    seconds: float = 0


class Ended(msgspec.Struct, tag=True):
    """The attempt was stopped, or its process died."""

    how: Literal["stalled", "timed out", "died", "lost its worker"]
    cause: str
    at: Position
    stack: str = ""
    seconds: float = 0


Message = Beat | Stuck | Returned | Ended
