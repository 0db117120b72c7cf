"""Time limits and retries for calls that may never return."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from shardwright.background import in_thread
from shardwright.errors import ShardwrightError
from shardwright.job.secrets import public_url
from shardwright.reading.arguments import ArgumentError

T = TypeVar("T")

_PAUSES = (0.2, 1.0, 4.0)


def attempt_seconds() -> float:
    text = os.environ.get("SHARDWRIGHT_READ_TIMEOUT") or "30"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < threading.TIMEOUT_MAX:
        raise ArgumentError(f"SHARDWRIGHT_READ_TIMEOUT must be a number of seconds above 0, not {text!r}.")
    return seconds


def with_retries(call: Callable[[], T], name: str) -> T:
    """The result of `call`, which reads `name`. A missing file is not tried again."""
    seconds = attempt_seconds()
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        future = in_thread(call, "read")
        if not wait([future], seconds).done:
            cause = f"no answer in {seconds:g} seconds (SHARDWRIGHT_READ_TIMEOUT sets that limit)"
            continue
        error = future.exception()
        if error is None or isinstance(error, FileNotFoundError | ShardwrightError | MemoryError):
            return future.result()
        cause = _without_urls(f"{type(error).__name__}: {error}")
        if isinstance(error, PermissionError):
            raise ShardwrightError(f"{name} cannot be read: {cause}. Check your access to it.")
    raise ShardwrightError(f"{name} could not be read in {len(_PAUSES) + 1} attempts: {cause}.")


def _without_urls(message: str) -> str:
    """A client's message may spell the address with its credentials."""
    return " ".join(public_url(word) if "://" in word else word for word in message.split(" "))
