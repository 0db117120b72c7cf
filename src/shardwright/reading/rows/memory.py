"""Copy ranges of this process's memory by address, many in one call.

The rows of a shuffled batch lie in as many separate buffers. With addresses, numpy finds thousands
of them at once, where Python would spend more on each row than its copy costs. Nothing here is
checked: pass only ranges within validated Arrow buffers, and hold on to those buffers meanwhile.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.reading.order.base import Ints

# Address 0 is no valid start for a buffer.
_FIRST = 8
_SPAN = 1 << 48
# numpy refuses a view whose items would add up to 2**63 bytes.
MAX_ITEM_BYTES = 1 << 14


class _Memory:
    """The views live in here so that no debugger or traceback prints one, which would read it."""

    __slots__ = ("bytes", "items")

    def __init__(self, item_bytes: int) -> None:
        everything = pa.foreign_buffer(_FIRST, _SPAN + item_bytes)
        self.bytes = memoryview(everything)
        self.items: NDArray[Any] = np.ndarray((_SPAN,), f"V{item_bytes}", everything, strides=(1,))


_memory = lru_cache(maxsize=64)(_Memory)


def place_of(buffer: pa.Buffer | None) -> int:
    """Where a buffer starts, as the functions below count."""
    return max(0, buffer.address - _FIRST) if buffer is not None else 0


def copy_items(places: Ints, item_bytes: int) -> NDArray[Any]:
    """`item_bytes` from each place, end to end."""
    copied: NDArray[Any] = _memory(item_bytes).items[places]
    return copied


def copy_ranges(starts: list[int], stops: list[int]) -> bytes:
    memory = _memory(1)
    return b"".join([memory.bytes[start:stop] for start, stop in zip(starts, stops, strict=True)])
