"""Check a column's Arrow type against a schema's `dtype`, and convert to it for `coerce`."""

from __future__ import annotations

import pyarrow as pa

from shardwright.columns.convert import Column, to_values
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError
from shardwright.job.dtypes import ANY, plain_dtype


def fits(arrow: pa.DataType, dtype: str) -> bool:
    """Numbers must match exactly; times in any unit. A column of nothing but nulls fits every type."""
    return _fits(arrow, plain_dtype(dtype))


def _fits(arrow: pa.DataType, plain: str) -> bool:
    if plain == ANY or pa.types.is_null(arrow):
        return True
    if plain.startswith("list"):
        is_list = isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        return is_list and (plain == "list" or _fits(arrow.value_type, plain[len("list<") : -1]))
    try:
        return plain_dtype(type_name(arrow)) == plain
    except ValueError:
        return False


def coerced_type(arrow: pa.DataType, dtype: str, column: str) -> pa.DataType:
    if not pa.types.is_null(arrow) and fits(arrow, dtype):
        return arrow
    try:
        target = _arrow_type(plain_dtype(dtype), utc="utc" in dtype.lower())
        pa.nulls(1, pa.string() if arrow == JSON else arrow).cast(target)
    except (ValueError, pa.ArrowException):
        if pa.types.is_null(arrow):
            return arrow
        raise StepError(f"column {column!r} is {type_name(arrow)}, which cannot become {dtype}") from None
    return target


def _arrow_type(plain: str, utc: bool) -> pa.DataType:
    if plain.startswith("list<"):
        return pa.list_(_arrow_type(plain[len("list<") : -1], utc))
    if plain == "timestamp":
        return pa.timestamp("us", "UTC" if utc else None)
    return pa.type_for_alias({"date": "date32", "time": "time64[us]"}.get(plain, plain))


def coerce(column: Column, target: pa.DataType) -> Column:
    """Raises ArrowInvalid if a value would lose more than a float's last digits."""
    if column.type == JSON:
        texts = column.cast(pa.string()).to_pylist()
        values = to_values(column)
        column = pa.array(
            [v if isinstance(v, str) else t for v, t in zip(values, texts, strict=True)], pa.string()
        )
    converted = column.cast(target)
    if _loses(column, converted):
        raise pa.ArrowInvalid("a value would be changed")
    return converted


def _loses(column: Column, converted: Column) -> bool:
    """What Arrow's own safe cast lets through: 5 as true, noon as a date, 1e300 as a float32."""
    import pyarrow.compute as pc

    source, target = column.type, converted.type
    if pa.types.is_list(target):
        return _loses(pc.list_flatten(column), pc.list_flatten(converted))
    if pa.types.is_null(source) or pa.types.is_string(source):
        return False
    if pa.types.is_floating(source) and pa.types.is_floating(target):
        return not pc.is_finite(column.cast(pa.float64())).equals(pc.is_finite(converted.cast(pa.float64())))
    if pa.types.is_boolean(target) or pa.types.is_date(target) or pa.types.is_time(target):
        return pa.types.is_time(target) or not converted.cast(source).equals(column)
    return False
