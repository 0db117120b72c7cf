"""A look at a file's one object, to tell a row from a whole table that is laid out as an object."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

_DIGITS = re.compile(r"\d+")
# No record has so many fields that are all alike.
_MANY_KEYS = 100


class Outline(NamedTuple):
    """What is kept of a value that was passed over."""

    # The first character of its text, and those of the values in it.
    opening: str
    inner: frozenset[str] = frozenset()
    length: int = 0
    # An object's first few.
    keys: tuple[str, ...] = ()

    @property
    def is_array_of_objects(self) -> bool:
        return self.opening == "[" and self.inner == {"{"}


def is_numbered(members: dict[str, Outline]) -> bool:
    """Whether the keys are row numbers, or those of every value are, as pandas writes by default."""
    return _are_numbers(members) or (
        bool(members) and all(value.keys and all(map(str.isdigit, value.keys)) for value in members.values())
    )


def looks_like_a_table(members: dict[str, Outline], row_keys: Collection[str]) -> bool:
    """Whether the object holds rows by their ids, or columns by their names."""
    if is_numbered(members) or (
        "columns" in members and "data" in members and members["data"].inner == {"["}
    ):
        return True
    if any(
        (len(members) == 1 or key.lower() in row_keys)
        and (_are_numbers(value.keys) or (len(value.keys) > 1 and value.inner == {"{"}))
        for key, value in members.items()
    ):
        return True
    if len({value.opening for value in members.values()}) != 1:
        return False
    first, *others = members.values()
    if len(members) > _MANY_KEYS or (
        len(members) > 2 and len({_DIGITS.sub("", key) for key in members}) == 1
    ):
        return True
    if first.opening == "[":
        return bool(others) and first.length > 1 and all(other.length == first.length for other in others)
    shared = sum(
        2 * len(set(first.keys) & set(other.keys)) > min(len(first.keys), len(other.keys)) for other in others
    )
    return 2 * shared > len(others)


def _are_numbers(keys: Collection[str]) -> bool:
    return len(keys) > 1 and all(map(str.isdigit, keys))
