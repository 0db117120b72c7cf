"""Checks on what callers pass."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from shardwright.errors import JobError


class ArgumentError(JobError, ValueError):
    """A wrong call, which `except ValueError` catches too."""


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


def one_of(kind: str, value: object, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    guess = "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(value), choices, n=1))
    known = ", ".join(map(repr, choices)) or "none"
    raise ArgumentError(f"there is no {kind} {value!r}.{guess} The choices are: {known}.")


def column_names(names: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))
