"""Copy a row as it is yielded, since a generator may go on to change what it holds."""

from __future__ import annotations

import reprlib
from collections.abc import Container, Mapping
from datetime import date, datetime, timedelta
from types import NoneType
from typing import Any

import numpy as np

from shardwright.columns.observe import MixedValues, UnstorableValue, observe_values
from shardwright.columns.shape import Shape
from shardwright.columns.tensors import without_tensors
from shardwright.errors import BadRow, excerpt
from shardwright.sources import limits

_FIXED_SIZE = frozenset({NoneType, bool, int, float, date, datetime, timedelta})
_VALUE_BYTES = 16


def copy_row(row: Any, columns: Container[str] | None) -> tuple[dict[str, Any], int]:
    """The copy, and about how many bytes it takes. Raises BadRow, with no line, if it cannot be stored."""
    try:
        if type(row) is dict and not columns:
            return _copy_dict(row, 0)
        # A `sqlite3.Row` is no Mapping.
        if hasattr(row, "keys") and hasattr(row, "__getitem__"):
            names = row.keys()
            return _copy_dict({name: row[name] for name in names if not columns or name in columns}, 0)
        cause = f"the row is a {type(row).__name__}, where a dict is needed"
    except (UnstorableValue, MixedValues) as error:
        cause = str(error)
    raise BadRow(cause, raw=reprlib.repr(row))


def _copy_dict(given: dict[Any, Any], depth: int) -> tuple[dict[str, Any], int]:
    """It runs for every row, so the usual values take no call."""
    copy, size = given.copy(), _VALUE_BYTES * len(given)
    for name, value in given.items():
        if not isinstance(name, str):
            raise UnstorableValue(f"the key {excerpt(repr(name), 60)} is not a string")
        cls = type(value)
        if cls is str and value.isascii():
            size += len(value)
        elif cls not in _FIXED_SIZE:
            try:
                copy[name], own = _copy(value, depth + 1)
            except (UnstorableValue, MixedValues) as error:
                raise error if depth else UnstorableValue(f"column {excerpt(name)!r}: {error}") from None
            size += own
    return copy, size


def _copy(value: Any, depth: int) -> tuple[Any, int]:
    if depth > limits.MAX_NESTING:
        raise UnstorableValue(f"it is nested more than {limits.MAX_NESTING} deep, or holds itself")
    if type(value) in _FIXED_SIZE:
        return value, _VALUE_BYTES
    if isinstance(value, str):
        try:
            return value, len(value.encode())
        except UnicodeEncodeError:
            raise UnstorableValue("the text has a lone surrogate, which UTF-8 cannot hold") from None
    if isinstance(value, bytes | bytearray | memoryview):
        return (data := bytes(value)), len(data)
    if isinstance(value, list | tuple):
        if _FIXED_SIZE.issuperset(map(type, value)):
            return list(value), _VALUE_BYTES * len(value)
        items = [_copy(item, depth + 1) for item in value]
        return [item for item, _ in items], sum(size + _VALUE_BYTES for _, size in items)
    if isinstance(value, Mapping):
        return _copy_dict(dict(value), depth)
    if hasattr(value, "getbands"):
        # numpy would take it for its pixels.
        raise UnstorableValue("an image cannot be stored as it is: give the bytes of its file")
    [plain] = without_tensors([value])
    if isinstance(plain, np.ndarray):
        return _copy(plain.tolist(), depth) if plain.dtype.kind in "OUS" else (plain.copy(), plain.nbytes)
    if plain is not value:
        return _copy(plain, depth + 1)
    if not isinstance(value, np.integer | np.floating | np.bool_):
        observe_values(Shape(), [value], int)
    return value, _VALUE_BYTES
