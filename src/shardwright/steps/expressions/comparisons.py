"""Comparisons that polars gets wrong or refuses: with a list of floats, and with a quoted time."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from shardwright.errors import StepError
from shardwright.steps.expressions.polars_compat import (
    INT128,
    Node,
    Op,
    inputs_of,
    op_of,
    set_inputs,
    to_expression,
    to_tree,
    walk,
)
from shardwright.steps.expressions.time_arithmetic import in_nanoseconds

_NARROW_FLOATS = (pl.Float16, pl.Float32)
# A count since 1970 that falls between these is taken as meant. A year or a date in digits falls outside.
_LIKELY_YEARS = (1980, 2200)
_YEAR = 365.25 * 86_400e9
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


def align_comparison(sql: str, node: Node, types: list[pl.DataType]) -> None:
    """Give a constant the type of what it is compared with. `types` are those of the node's inputs."""
    op, inputs = op_of(node), inputs_of(node)
    if op not in (Op.COMPARISON, Op.IN_LIST, Op.LIST_CONTAINS):
        return
    for own, other in ((0, 1), (1, 0)):
        if any(op_of(part) in (Op.COLUMN, Op.LAMBDA_ARGUMENT) for part in walk(inputs[other])):
            continue
        value, constant = to_expression(inputs[own]), to_expression(inputs[other])
        held, written = _item_type(types[own]), _item_type(types[other])
        if held in _NARROW_FLOATS and written.is_float() and op is not Op.COMPARISON:
            # `=` rounds 0.7 to the column's precision, and a list does not.
            inputs[other] = to_tree(constant.cast(pl.List(held) if types[other].is_nested() else held))
        elif _is_written_time(held, written) and not types[own].is_nested():
            found = pl.select(constant).item()
            texts = found.drop_nulls() if types[other].is_nested() else [found]
            counts = [None if text is None else _nanoseconds_of(sql, str(text), held) for text in texts]
            inputs[own] = to_tree(in_nanoseconds(value, held, INT128))
            if types[other].is_nested():
                inputs[other] = to_tree(pl.lit([str(count) for count in counts]).cast(pl.List(INT128)))
            else:
                inputs[other] = to_tree(pl.lit(counts[0] and str(counts[0])).cast(INT128))
        else:
            if held in (pl.Datetime, pl.Date) and written.is_numeric():
                _refuse_number_for_time(sql, constant, held)
            continue
        set_inputs(node, inputs)
        return


def _refuse_number_for_time(sql: str, constant: pl.Expr, held: Any) -> None:
    """polars takes it for a count since 1970, so that 2024-01-31, which is 1992, lies before every row."""
    found = pl.select(constant).to_series()
    unit = pl.select(in_nanoseconds(pl.lit(1), held, pl.Int64)).item()
    for number in (found.explode() if found.dtype.is_nested() else found).drop_nulls():
        if number and not _LIKELY_YEARS[0] < 1970 + float(number) * unit / _YEAR < _LIKELY_YEARS[1]:
            raise StepError(
                f"{sql!r} compares a time with the number {number}. Write a date in quotes, as '2024-01-31'."
            )


def _item_type(dtype: pl.DataType) -> Any:
    return dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype


def _is_written_time(held: Any, written: Any) -> bool:
    """Text, or a TIMESTAMP literal beside a column with a zone, which polars refuses alike."""
    if written == pl.String:
        return held in (pl.Datetime, pl.Date, pl.Time)
    return bool(written == pl.Datetime and not written.time_zone and getattr(held, "time_zone", None))


def _nanoseconds_of(sql: str, text: str, held: Any) -> int:
    """Since 1970, or for a time of day since midnight. Text with no offset is in the column's zone."""
    zone = getattr(held, "time_zone", None)
    moment = None
    with suppress(ValueError):
        if held == pl.Time:
            moment = datetime.combine(datetime(1970, 1, 1), time.fromisoformat(text))
        else:
            moment = datetime.fromisoformat(text)
    if moment is None:
        example = "'13:30:00'" if held == pl.Time else "'2024-01-31' or '2024-01-31 13:30:00'"
        raise StepError(f"{sql!r} compares a time with {text!r}, which is none. Write it as {example}.")
    if moment.tzinfo and not zone:
        raise StepError(f"{sql!r} compares a time that has no zone with {text!r}. Leave out the offset.")
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
    digits = _PAST_MICROSECONDS.search(text)
    microseconds = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    return microseconds * 1000 + (int(digits[1].ljust(3, "0")) if digits else 0)
