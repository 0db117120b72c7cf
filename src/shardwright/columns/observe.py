"""Type inference: record in a `Shape` which kinds of value a Python or Arrow column holds."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import time
from functools import cache
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns import shape as kinds
from shardwright.columns.buffers import from_python, is_valid, to_numpy
from shardwright.columns.shape import Shape, kind_of
from shardwright.columns.tensors import as_nested_lists

# From a value's index to its line. Asked only when a shape grows, which is rare.
LineOf = Callable[[int], int]

_FLOAT_EXACT = 2**53
_NANOSECONDS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3}
_BASES = ((bool, kinds.BOOL), (int, kinds.INT), (float, kinds.FLOAT), (str, kinds.STRING))


class UnstorableValue(ValueError):
    """Neither Arrow nor JSON holds this value unchanged."""


class MixedValues(Exception):
    """Each value could be stored, but not in one column with the others."""


def observe_values(shape: Shape, values: Sequence[Any], line_of: LineOf, depth: int = 0) -> None:
    """Add Python values to `shape`. Works a column at a time, so that the loop runs in C."""
    if kinds.UNTYPED in shape.kinds:
        return
    classes = set(map(type, values))
    by_kind: dict[str, set[type]] = {}
    for cls in classes - {NoneType}:
        by_kind.setdefault(_kind_of_class(cls), set()).add(cls)
    for kind, members in by_kind.items():
        if members == classes:
            _observe_kind(shape, kind, values, line_of, depth)
        else:
            places = [index for index, value in enumerate(values) if type(value) in members]
            chosen = [values[index] for index in places]
            _observe_kind(shape, kind, chosen, _through(places.__getitem__, line_of), depth)


def _through(parent_of: Callable[[int], int], line_of: LineOf) -> LineOf:
    return lambda index: line_of(parent_of(index))


@cache
def _kind_of_class(cls: type) -> str:
    if issubclass(cls, dict):
        return kinds.OBJECT
    if issubclass(cls, list | tuple | np.ndarray):
        return kinds.LIST
    return next((kind for base, kind in _BASES if issubclass(cls, base)), f"?{cls.__qualname__}")


def _note(shape: Shape, kind: str, line_of: LineOf, index: int = 0) -> None:
    if kind not in shape.kinds:
        shape.kinds[kind] = line_of(index)


def _observe_kind(shape: Shape, kind: str, values: Sequence[Any], line_of: LineOf, depth: int) -> None:
    if kind.startswith("?"):
        observe_array(shape, _infer(values), line_of, depth)
        return
    if kind in (kinds.LIST, kinds.OBJECT) and depth >= kinds.MAX_DEPTH:
        kind = kinds.UNTYPED
    _note(shape, kind, line_of)
    if kind == kinds.INT and not -_FLOAT_EXACT <= min(values) <= max(values) <= _FLOAT_EXACT:
        for index, value in enumerate(values):
            if not -(2**63) <= value < 2**63:
                _note(shape, kinds.UNTYPED, line_of, index)
            elif float(value) != value:
                _note(shape, kinds.INEXACT, line_of, index)
    elif kind == kinds.LIST:
        _observe_lists(shape.items(), values, line_of, depth + 1)
    elif kind == kinds.OBJECT:
        _observe_objects(shape, values, line_of, depth + 1)


def _infer(values: Sequence[Any]) -> pa.Array | pa.ChunkedArray:
    """Dates, bytes, decimals and numpy scalars have an Arrow type; other objects have none."""
    name = type(values[0]).__name__
    if isinstance(values[0], set | frozenset):
        raise UnstorableValue(f"a {name} has no order to store: make it a sorted list")
    zones = {getattr(value, "tzinfo", None) for value in values}
    if len(zones) > 1 and None in zones:
        raise MixedValues("some times have a time zone and some have none")
    if isinstance(values[0], time) and zones != {None}:
        raise UnstorableValue("Arrow has no type for a time of day with a zone: make it a datetime or text")
    try:
        arrow = from_python(values).type
        # Arrow takes pandas' times and ours for Python's, and cuts off their nanoseconds.
        if pa.types.is_timestamp(arrow):
            unit = "ns" if hasattr(values[0], "nanosecond") else arrow.unit
            arrow = pa.timestamp(unit, "UTC" if len(zones) > 1 else arrow.tz)
        elif pa.types.is_duration(arrow) and hasattr(values[0], "nanoseconds"):
            arrow = pa.duration("ns")
        elif pa.types.is_time(arrow) and hasattr(values[0], "nanosecond"):
            arrow = pa.time64("ns")
        return from_python(values, arrow)
    except (pa.ArrowException, TypeError, OverflowError):
        raise UnstorableValue(f"a value of type {name} cannot be stored: convert it first") from None


def _observe_lists(item: Shape, lists: Sequence[Any], line_of: LineOf, depth: int) -> None:
    ends = cache(lambda: list(accumulate(map(len, lists))))
    item_line = _through(lambda index: bisect_right(ends(), index), line_of)
    first = lists[0]
    if (
        isinstance(first, np.ndarray)
        and first.dtype.kind in "biuf"
        and all(isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype == first.dtype for x in lists)
    ):
        observe_array(item, pa.array(np.concatenate(lists)), item_line, depth)
    else:
        observe_values(item, list(chain.from_iterable(lists)), item_line, depth)


def _observe_objects(shape: Shape, objects: Sequence[dict[Any, Any]], line_of: LineOf, depth: int) -> None:
    names = dict.fromkeys(chain.from_iterable(objects))
    if len(names) > kinds.MAX_FIELDS:
        seen = set(shape.fields)
        for index, value in enumerate(objects):
            seen.update(value)
            if len(seen) > kinds.MAX_FIELDS:
                _note(shape, kinds.UNTYPED, line_of, index)
                return
    for name in names:
        if not isinstance(name, str):
            raise UnstorableValue(f"the key {name!r} is not a string")
        if name not in shape.fields:
            shape.field(name, line_of(next(i for i, value in enumerate(objects) if name in value)))
        observe_values(shape.fields[name], [value.get(name) for value in objects], line_of, depth)


def observe_array(shape: Shape, array: pa.Array | pa.ChunkedArray, line_of: LineOf, depth: int = 0) -> None:
    """Add an Arrow column to `shape`."""
    if kinds.UNTYPED in shape.kinds:
        return
    if isinstance(array, pa.ChunkedArray):
        start = 0
        for chunk in array.chunks or [pa.nulls(0, array.type)]:
            observe_array(shape, chunk, _through(start.__add__, line_of), depth)
            start += len(chunk)
        return
    arrow = array.type
    if pa.types.is_null(arrow):
        return
    if pa.types.is_dictionary(arrow):
        observe_array(shape, array.dictionary_decode(), line_of, depth)
        return
    if isinstance(arrow, pa.FixedShapeTensorType):
        observe_array(shape, as_nested_lists(array), line_of, depth)
        return
    is_kept = arrow == pa.uuid() or (isinstance(arrow, pa.JsonType) and not depth)
    if isinstance(arrow, pa.BaseExtensionType) and not is_kept:
        observe_array(shape, array.storage, line_of, depth)
        return
    kind = _kind_of_type(arrow)
    seen = kind if array.null_count < len(array) else kinds.ONLY_NULLS + kind
    if seen not in shape.kinds:
        shape.kinds[seen] = line_of(_first_valid(array))
    if kind == kinds.OBJECT:
        for field, child in zip(arrow, array.flatten(), strict=True):
            known = shape.fields.get(field.name) or shape.field(field.name, line_of(_first_valid(child)))
            observe_array(known, child, line_of, depth + 1)
    elif kind == kinds.LIST or kind.startswith(kinds.FIXED_LIST):
        item_line = _through(lambda index: _parent_index(array, index), line_of)
        observe_array(shape.items(), array.flatten(), item_line, depth + 1)
    elif arrow in (pa.int64(), pa.uint64()):
        _observe_wide_integers(shape, array, line_of)
    elif pa.types.is_timestamp(arrow) and len(array):
        _observe_timestamps(shape, array, line_of)


def _kind_of_type(arrow: pa.DataType) -> str:
    if isinstance(arrow, pa.JsonType):
        return kinds.UNTYPED
    if pa.types.is_struct(arrow):
        return kinds.OBJECT
    if pa.types.is_fixed_size_list(arrow):
        return f"{kinds.FIXED_LIST}{arrow.list_size}"
    if isinstance(arrow, pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType):
        return kinds.LIST if not pa.types.is_map(arrow) else kind_of(arrow)
    if arrow in (pa.large_string(), pa.string_view()):
        return kinds.STRING
    return kind_of(pa.binary() if arrow in (pa.large_binary(), pa.binary_view()) else arrow)


def _first_valid(array: pa.Array) -> int:
    if array.null_count in (0, len(array)):
        return 0
    return int(np.argmax(is_valid(array)))


def _parent_index(lists: pa.Array, index: int) -> int:
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    return max(0, min(int(np.searchsorted(ends, index, side="right")), len(lists) - 1))


def _observe_timestamps(shape: Shape, array: pa.Array, line_of: LineOf) -> None:
    counts = to_numpy(array, np.int64, 0)
    if array.type.unit == "ns":
        flag, found = kinds.NEEDS_NANOSECONDS, counts % 1000 != 0
    else:
        flag, found = kinds.PAST_NANOSECONDS, np.abs(counts) > 2**63 // _NANOSECONDS_IN[array.type.unit]
    if found.any():
        _note(shape, flag, line_of, int(np.argmax(found)))


def _observe_wide_integers(shape: Shape, array: pa.Array, line_of: LineOf) -> None:
    if not len(array):
        return
    numbers: Any = to_numpy(array, np.int64 if array.type == pa.int64() else np.uint64, 0)
    if int(numbers.min()) >= -_FLOAT_EXACT and int(numbers.max()) <= _FLOAT_EXACT:
        return
    with np.errstate(invalid="ignore"):
        floats = numbers.astype(np.float64)
        # The largest integers round up to a float that no integer of their type equals.
        inexact = (floats.astype(numbers.dtype) != numbers) | (floats >= float(np.iinfo(numbers.dtype).max))
    for flag, found in ((kinds.INEXACT, inexact), (kinds.PAST_INT64, numbers > 2**63 - 1)):
        if found.any():
            _note(shape, flag, line_of, int(np.argmax(found)))
