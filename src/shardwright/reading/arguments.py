"""Checks on what callers pass."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from shardwright.errors import JobError


class ArgumentError(JobError, ValueError):
    """A wrong call, which `except ValueError` catches too."""


class EndlessError(ArgumentError, TypeError):
    """The call needs all rows, and they have no end. A `TypeError`, as `len` gives."""


def whole_number(name: str, value: Any, least: int | None = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be a whole number, not {value!r}.") from None
    if least is not None and number < least:
        raise ArgumentError(f"{name} must be at least {least}, not {number}.")
    return number


def epoch_number(value: Any) -> int:
    if (epoch := whole_number("epoch", value)) >= 1 << 62:
        raise ArgumentError(f"epoch must be below 2**62, not {epoch}.")
    return epoch


def held_out_rows(test_size: float, rows: int) -> int:
    """A count, or a share of `rows` that is rounded up as in `datasets`. No rows make two empty sides."""
    counted = isinstance(test_size, Integral)
    is_number = isinstance(test_size, Real) and not isinstance(test_size, bool)
    if not is_number or not 0 < test_size < (math.inf if counted else 1):
        raise ArgumentError(
            f"test_size must be a share between 0 and 1, or a number of rows, not {test_size!r}."
        )
    held_out = int(test_size) if counted else math.ceil(test_size * rows)
    if 0 < rows <= held_out:
        raise ArgumentError(f"test_size={test_size} leaves none of the {rows} rows to train on.")
    return held_out


def one_of(kind: str, value: object, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    guess = "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(value), choices, n=1))
    known = ", ".join(map(repr, choices)) or "none"
    raise ArgumentError(f"there is no {kind} {value!r}.{guess} The choices are: {known}.")


def column_names(names: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))
