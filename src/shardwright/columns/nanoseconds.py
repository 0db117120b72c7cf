"""Times with nanoseconds as Python values, where Python's own classes stop at microseconds.

Arrow gives such timestamps and durations as pandas' classes and fails without pandas. It cuts the
nanoseconds off a time of day. The classes here stand in, with the attribute names that pandas has.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

import pyarrow as pa

_MICROSECOND = timedelta(microseconds=1)


def _split(value: Any) -> tuple[Any, int]:
    """Python's own value, and the nanoseconds beyond it."""
    return (value._whole, value.nanosecond) if isinstance(value, _WithNanoseconds) else (value, 0)


def _joined(whole: Any, nanoseconds: int) -> Any:
    """Undoes `_split`. `nanoseconds` may be negative, or make up whole microseconds."""
    carry, rest = divmod(nanoseconds, 1000)
    whole = whole + carry * _MICROSECOND if carry else whole
    if not rest:
        return whole
    value: Any
    if isinstance(whole, timedelta):
        value = NanoTimedelta(whole.days, whole.seconds, whole.microseconds)
    else:
        clock = (whole.hour, whole.minute, whole.second, whole.microsecond, whole.tzinfo)
        if isinstance(whole, datetime):
            value = NanoDatetime(whole.year, whole.month, whole.day, *clock, fold=whole.fold)
        else:
            value = NanoTime(*clock)
    value._whole, value.nanosecond = whole, rest
    return value


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        is_time = isinstance(other, datetime | time | timedelta)
        return compare(_split(self), _split(other)) if is_time else NotImplemented

    return method


def _arithmetic(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, datetime | timedelta):
            return NotImplemented
        return _joined(*map(combine, _split(self), _split(other)))

    return method


class _WithNanoseconds:
    """Comparing, adding, subtracting, printing and pickling keep the nanoseconds."""

    _whole: Any
    nanosecond: int

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__ = __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(lambda right, left: left - right)

    def __hash__(self) -> int:
        return hash(_split(self))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _joined, _split(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class _ClockWithNanoseconds(_WithNanoseconds):
    def isoformat(self, *arguments: Any, **options: Any) -> str:
        if "timespec" in options or len(arguments) > isinstance(self, datetime):
            return str(self._whole.isoformat(*arguments, **options))
        text = self._whole.isoformat(*arguments, **options, timespec="microseconds")
        end = text.index(".", text.index(":")) + 7
        return f"{text[:end]}{self.nanosecond:03}{text[end:]}"

    def replace(self, *arguments: Any, **fields: Any) -> Any:
        """Setting `microsecond` sets the whole fraction of the second."""
        return _joined(
            self._whole.replace(*arguments, **fields), self.nanosecond * ("microsecond" not in fields)
        )


class NanoDatetime(_ClockWithNanoseconds, datetime):
    def astimezone(self, tz: Any = None) -> Any:
        return _joined(self._whole.astimezone(tz), self.nanosecond)

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        # Inherited methods, such as `fromisoformat`, call the class as if it were `datetime`.
        value = super().__new__(cls, *arguments, **fields)
        value._whole, value.nanosecond = datetime(*arguments, **fields), 0
        return value


class NanoTime(_ClockWithNanoseconds, time):
    pass


class NanoTimedelta(_WithNanoseconds, timedelta):
    @property
    def nanoseconds(self) -> int:
        return self.nanosecond

    def _count(self) -> int:
        return int(self._whole // _MICROSECOND * 1000 + self.nanosecond)

    def total_seconds(self) -> float:
        return self._count() / 10**9

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return max(self, -self)

    def __bool__(self) -> bool:
        return True

    def __mul__(self, factor: float) -> Any:
        return _joined(timedelta(), round(self._count() * factor))

    __rmul__ = __mul__

    def isoformat(self) -> str:
        seconds, fraction = divmod(abs(self._count()), 10**9)
        return f"{'-' * (self._count() < 0)}PT{seconds}.{fraction:09}S"

    def __str__(self) -> str:
        return f"{self._whole}{'' if self.microseconds else '.000000'}{self.nanosecond:03}"


def holds_nanoseconds(arrow: pa.DataType) -> bool:
    """Whether the type, or one within it, counts in nanoseconds."""
    if not arrow.num_fields:
        return getattr(arrow, "unit", None) == "ns"
    return any(holds_nanoseconds(arrow.field(index).type) for index in range(arrow.num_fields))


def exact_values(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, for a column whose type holds nanoseconds."""
    arrow = array.type
    values: list[Any]
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in exact_values(chunk)]
    if not holds_nanoseconds(arrow):
        values = array.to_pylist()
        return values
    if not arrow.num_fields:
        return _exact_times(array)
    if pa.types.is_struct(arrow):
        values = [dict(zip(arrow.names, row, strict=True)) for row in _rows_of(array)]
    else:
        is_map = pa.types.is_map(arrow)
        lists = array.cast(pa.list_(arrow.field(0))) if is_map else array
        items = iter(_rows_of(lists.flatten()) if is_map else exact_values(lists.flatten()))
        values = [[next(items) for _ in range(length or 0)] for length in lists.value_lengths().to_pylist()]
    return [
        value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def _rows_of(structs: pa.Array) -> list[tuple[Any, ...]]:
    return list(zip(*map(exact_values, structs.flatten()), strict=True))


def _exact_times(array: pa.Array) -> list[Any]:
    if not pa.types.is_time(array.type):
        try:
            return list(array.to_pylist())
        except ValueError:
            pass  # There is no pandas, and a value has nanoseconds.
    counts = array.view(pa.int64()).to_pylist()
    wholes = pa.array([count and count // 1000 for count in counts], with_unit(array.type, "us")).to_pylist()
    return [
        whole if count is None else _joined(whole, count % 1000)
        for whole, count in zip(wholes, counts, strict=True)
    ]


def with_unit(arrow: pa.DataType, unit: str) -> pa.DataType:
    """A timestamp, a duration or a 64-bit time in another unit."""
    if pa.types.is_timestamp(arrow):
        return pa.timestamp(unit, arrow.tz)
    return pa.duration(unit) if pa.types.is_duration(arrow) else pa.time64(unit)


def as_counts(value: Any) -> Any:
    """`value` with each time of these classes as its count of nanoseconds, which Arrow takes whole."""
    if isinstance(value, _WithNanoseconds):
        return pa.scalar(value._whole).value * 1000 + value.nanosecond
    if isinstance(value, dict):
        return {key: as_counts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(as_counts, value))
    return value
