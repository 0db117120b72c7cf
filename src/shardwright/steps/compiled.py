"""Loops that numba compiles, once for all the processes that share an installation.

numba knows that stored code is stale only by the file that holds the kernel. So that file must also
hold every function and constant that the kernel uses.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# After this a process compiles for itself, since the one that it waits for may be frozen.
_LONGEST_WAIT = 120


def kernel(signature: str) -> Callable[[Function], Function]:
    """Compiles a function, or loads its stored code, when its module is imported by `load_kernels`.

    A kernel makes no arrays: its caller gives them. So numba need not count references, which is slow.
    """

    def compile_(function: Function) -> Function:
        return cast(Function, numba.njit(signature, cache=can_store(), _nrt=False)(function))

    return compile_


def kernel_part(function: Function) -> Function:
    """Marks a function that only kernels call."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True)(function))


@cache
def can_store() -> bool:
    """Whether numba finds a folder in which it may write."""
    try:
        numba.njit(cache=True)(kernel_part)
    except RuntimeError:
        return False
    return True


def load_kernels(module: str, tick: Callable[[], None]) -> None:
    """Import `module`. Of several processes that find no stored code, one compiles and the others wait."""
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    deadline = time.monotonic() + (_LONGEST_WAIT if can_store() else 0)
    with open(spec.origin, "rb") as source:
        while True:
            try:
                with event.install_listener("numba:run_pass", _CompileLock(source, deadline, tick)):
                    import_module(module)
                return
            except _CompilingElsewhere:
                tick()
                time.sleep(0.5)


class _CompilingElsewhere(BaseException):
    """Not an Exception, which numba would take for a fault in the kernel."""


class _CompileLock(event.Listener):  # type: ignore[misc]
    """Locks the source file at the compiler's first pass. Loading stored code has none, so it never waits."""

    def __init__(self, source: IO[bytes], deadline: float, tick: Callable[[], None]) -> None:
        self._source, self._deadline, self._tick = source, deadline, tick

    def on_start(self, _: object) -> None:
        try:
            fcntl.flock(self._source, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Any other error comes from a file system without such locks.
            if isinstance(error, BlockingIOError) and time.monotonic() < self._deadline:
                raise _CompilingElsewhere from None

    def on_end(self, _: object) -> None:
        self._tick()
