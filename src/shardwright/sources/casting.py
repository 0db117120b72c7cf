"""Turn values into the type that the job declares, or say which of them do not fit.

Each value fits or not by itself, so the outcome does not depend on the rows around it.
"""

from __future__ import annotations

import json
import math
import re
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns.convert import Column, from_values, to_values
from shardwright.columns.nanoseconds import with_unit
from shardwright.columns.shape import JSON
from shardwright.errors import excerpt
from shardwright.job.type_spelling import TypeSpelling, parse_type
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.formats.csv.numbers import with_decimal_point

_INTEGER = re.compile(r"[+-]?[0-9]+(\.0*)?")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
_BOOLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LARGEST_FLOAT = {16: 65504.0, 32: 3.4028235e38, 64: math.inf}
_CAST_ERRORS = (ValueError, KeyError, ArithmeticError, TypeError, RecursionError, pa.ArrowNotImplementedError)


@cache
def arrow_type(text: str) -> pa.DataType:
    return _build(parse_type(text))


def _build(spelling: TypeSpelling) -> pa.DataType:
    children = [_build(child) for child in spelling.children]
    match spelling.name:
        case "json":
            return JSON
        case "list":
            return pa.list_(children[0], *spelling.arguments)
        case "struct":
            return pa.struct(list(zip(spelling.arguments, children, strict=True)))
        case "zoned":
            return pa.timestamp(*spelling.arguments)
        case "decimal":
            return pa.decimal128(*spelling.arguments)
    return pa.type_for_alias(spelling.name)


def cast_column(
    block: SourceBlock, name: str, arrow: pa.DataType, decimal: str | None
) -> tuple[Column, dict[int, str]]:
    """The column as `arrow`, with nulls where values do not fit, and the cause for each of those rows."""
    column = block.columns[name]
    is_number = pa.types.is_floating(arrow) or pa.types.is_integer(arrow) or pa.types.is_decimal(arrow)
    if block.holds_cells and decimal == "," and is_number:
        column = with_decimal_point(column)
    elif (whole := _cast_array(column, arrow)) is not None:
        return whole, {}
    else:
        column = block.exact().columns.get(name, column)
    spelt_as_json = block.holds_cells and (arrow == JSON or pa.types.is_nested(arrow))
    values = column if isinstance(column, list) else to_values(column)
    fitted, causes = [], {}
    for index, value in enumerate(values):
        try:
            fitted.append(
                _cast_value(json.loads(value) if spelt_as_json and value is not None else value, arrow)
            )
        except _CAST_ERRORS:
            fitted.append(None)
            shown = block.columns[name][index].as_py() if block.holds_cells else value
            causes[index] = f"{excerpt(repr(shown), 60)} does not fit"
    return from_values(fitted, arrow), causes


def _cast_array(column: Any, arrow: pa.DataType) -> Column | None:
    """The whole column in one Arrow cast, where that gives what `_cast_value` would. Otherwise None."""
    if isinstance(column, list):
        if set(map(type, column)) - {str, type(None)}:
            return None
        column = pa.array(column, pa.string())
    if column.type == arrow:
        return column
    found, wanted = column.type, arrow
    while pa.types.is_list(found) and (pa.types.is_list(wanted) or pa.types.is_fixed_size_list(wanted)):
        found, wanted = found.value_type, wanted.value_type
    numeric = pa.types.is_integer(found) or pa.types.is_floating(found)
    to_time = pa.types.is_timestamp(wanted) or pa.types.is_date(wanted)
    try:
        if numeric and (pa.types.is_integer(wanted) or wanted in (pa.float32(), pa.float64())):
            fitted = column.cast(arrow)
            leaves = pc.list_flatten(fitted, recursive=True) if wanted != arrow else fitted
            return None if pa.types.is_floating(wanted) and pc.any(pc.is_inf(leaves)).as_py() else fitted
        if wanted == pa.string() and (pa.types.is_integer(found) or found == pa.large_string()):
            return column.cast(arrow)
        if to_time and (
            found == pa.string() or (pa.types.is_timestamp(found) and pa.types.is_timestamp(wanted))
        ):
            return column.cast(arrow)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    return None


def _cast_value(value: Any, arrow: pa.DataType) -> Any:
    """`value` as pyarrow takes it for `arrow`. Raises one of `_CAST_ERRORS` if it does not fit."""
    if value is None:
        return None
    if arrow == JSON:
        from_values([value], JSON)
        return value
    if pa.types.is_struct(arrow):
        if not isinstance(value, dict) or any(value[key] is not None for key in value.keys() - arrow.names):
            raise TypeError
        return {field.name: _cast_value(value.get(field.name), field.type) for field in arrow}
    if pa.types.is_nested(arrow):
        if not isinstance(value, list) or len(value) != getattr(arrow, "list_size", len(value)):
            raise TypeError
        return [_cast_value(item, arrow.value_type) for item in value]
    if arrow == pa.string():
        return _as_text(value)
    if arrow == pa.bool_():
        return _BOOLS[str(value).strip().lower()]
    if isinstance(value, bool | list | dict):
        raise TypeError
    if pa.types.is_integer(arrow):
        return _as_integer(value, arrow)
    if pa.types.is_floating(arrow):
        return _as_float(value, arrow)
    return _by_arrow(value, arrow)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool | int | float | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


def _as_integer(value: Any, arrow: pa.DataType) -> int:
    if isinstance(value, str):
        if not _INTEGER.fullmatch(value.strip()):
            raise ValueError
        value = int(value.partition(".")[0])
    lowest = -(2 ** (arrow.bit_width - 1)) if pa.types.is_signed_integer(arrow) else 0
    if int(value) != value or not lowest <= value < lowest + 2**arrow.bit_width:
        raise ValueError
    return int(value)


def _as_float(value: Any, arrow: pa.DataType) -> float:
    """Rounds to the type's precision, as was asked for, but never to infinity."""
    if isinstance(value, str) and not _NUMBER.fullmatch(value.strip()):
        raise ValueError
    number = float(value)
    if abs(number) >= _LARGEST_FLOAT[arrow.bit_width] * (1 + 1e-9) and "inf" not in str(value).lower():
        raise OverflowError
    return number


def _by_arrow(value: Any, arrow: pa.DataType) -> pa.Scalar:
    """Dates, times, decimals and bytes. Arrow's cast refuses to lose a digit."""
    if pa.types.is_decimal(arrow):
        if not _NUMBER.fullmatch(str(value).strip()):
            raise ValueError
        return pa.scalar(Decimal(str(value)), arrow)
    if pa.types.is_time(arrow) and isinstance(value, str):
        value = time.fromisoformat(value)
        if value.tzinfo:
            raise ValueError
    elif pa.types.is_duration(arrow) and not isinstance(value, int | timedelta):
        value = _as_integer(value, pa.int64())
    # Arrow would take a time with nanoseconds for one of Python's, and cut them off.
    scalar = pa.scalar(value)
    if getattr(arrow, "unit", None) == "ns" and hasattr(scalar.type, "unit"):
        scalar = from_values([value], with_unit(scalar.type, "ns"))[0]
    fitted = scalar.cast(arrow)
    if pa.types.is_timestamp(scalar.type) and fitted.cast(scalar.type) != scalar:
        raise ValueError
    return fitted
