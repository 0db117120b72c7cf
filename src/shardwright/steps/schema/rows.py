"""Check each row against a schema's rules: all of them but `unique`, which needs other rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column, to_values
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError, excerpt
from shardwright.steps.base import Batch, StepContext, require_columns
from shardwright.steps.schema.rules import ColumnRule, Rules
from shardwright.steps.schema.types import coerce, coerced_type, fits

if TYPE_CHECKING:
    from shardwright.steps.schema.checking import BoundCheck

# The cause for each row that fails, by its index. A row's first fault is the one told.
Faults = dict[int, str]


class RowChecker:
    """Rules fitted to one Arrow schema. Making one raises StepError for a fault of a whole column."""

    def __init__(self, rules: Rules, schema: pa.Schema) -> None:
        require_columns(schema, [rule.name for rule in rules.columns if rule.required and not rule.regex])
        matched = [(name, rule) for rule in rules.columns for name in _names_for(rule, schema)]
        self._kept = _kept_columns(rules, schema, list(dict.fromkeys(name for name, _ in matched)))
        matched += [(name, rules.every) for name in self._kept if rules.every]
        self._not_null = list(dict.fromkeys(name for name, rule in matched if not rule.nullable))
        types = {name: schema.field(name).type for name in self._kept}
        for name, rule in matched:
            types[name] = _checked_type(name, types[name], rule)
        self.schema = pa.schema([schema.field(name).with_type(arrow) for name, arrow in types.items()])
        wanted = [(check, self.schema.field(name)) for name, rule in matched for check in rule.checks]
        wanted += [(check, None) for check in rules.wide_checks]
        self._checks: list[BoundCheck] = []
        if wanted:
            from shardwright.steps.schema import checking

            self._checks = [checking.BoundCheck(check, field, rules.pandas) for check, field in wanted]

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        faults: Faults = {}
        table = batch.table.select(self._kept)
        for index, field in enumerate(self.schema):
            if table[index].type != field.type:
                table = table.set_column(
                    index, field, pa.chunked_array(_coerced(table[index], field, 0, faults))
                )
        for name in self._not_null:
            for row in _rows(table[name].is_null(nan_is_null=True).to_numpy()):
                faults.setdefault(row, f"column {name!r} has no value, and is not nullable")
        warnings = []
        for check in self._checks:
            failing = check.failing(table)
            context.tick()
            if check.only_warns:
                warnings.append((f"{check.column or 'row'} fails {check.label}", int(failing.sum())))
                continue
            for row in _rows(failing):
                if row not in faults:
                    faults[row] = _cause(check, table, row)
        # Reported last: if a check raises, the build tries the batch again, and rows would count twice.
        for warning, rows in warnings:
            if rows:
                context.count(warning, rows)
        passing = np.ones(len(batch), np.bool_)
        for row in sorted(faults):
            context.reject(batch, row, faults[row])
            passing[row] = False
        return [batch.holding(table).keep(passing)]


def _names_for(rule: ColumnRule, schema: pa.Schema) -> list[str]:
    names = [
        name for name in schema.names if (re.match(rule.name, name) if rule.regex else name == rule.name)
    ]
    if rule.required and not names:
        raise StepError(f"no column matches {rule.name!r}. There are: {', '.join(schema.names[:30])}.")
    return names


def _kept_columns(rules: Rules, schema: pa.Schema, named: list[str]) -> list[str]:
    present = [name for name in schema.names if name in named]
    if rules.ordered and present != named:
        raise StepError(f"the columns are in the order {', '.join(present)}, and not {', '.join(named)}")
    if rules.strict is True and (others := [name for name in schema.names if name not in named]):
        raise StepError(f"the schema is strict, and does not list the column {others[0]!r}")
    if rules.strict and not present:
        raise StepError("the schema is strict, and lists none of the columns")
    return present if rules.strict else list(schema.names)


def _checked_type(name: str, arrow: pa.DataType, rule: ColumnRule) -> pa.DataType:
    if rule.dtype is None:
        return arrow
    if rule.coerce:
        return coerced_type(arrow, rule.dtype, name)
    if not fits(arrow, rule.dtype):
        mixed = " since its values have no one type" if arrow == JSON else ""
        raise StepError(
            f"column {name!r} is {type_name(arrow)}{mixed}, and the schema asks for {rule.dtype}. To convert "
            "it, and be told the rows that do not fit, add coerce: true or give its type in source.types."
        )
    return arrow


def _coerced(column: Column, field: pa.Field, first: int, faults: Faults) -> list[pa.Array]:
    """The column in the field's type, with a null and a fault for each value that does not fit."""
    try:
        converted = coerce(column, field.type)
    except pa.ArrowInvalid:
        if len(column) == 1:
            faults.setdefault(
                first, f"column {field.name!r} cannot hold {_value(column, 0)} as {type_name(field.type)}"
            )
            return [pa.nulls(1, field.type)]
        half = len(column) // 2
        return _coerced(column[:half], field, first, faults) + _coerced(
            column[half:], field, first + half, faults
        )
    return list(converted.chunks) if isinstance(converted, pa.ChunkedArray) else [converted]


def _rows(mask: NDArray[np.bool_]) -> Iterator[int]:
    return map(int, np.flatnonzero(mask))


def _cause(check: BoundCheck, table: pa.Table, row: int) -> str:
    if check.column is None:
        return f"the row fails the check {excerpt(check.label)}"
    value = _value(table[check.column], row)
    return f"column {check.column!r} fails the check {excerpt(check.label)} with {value}"


def _value(column: Column, row: int) -> str:
    value = to_values(column.slice(row, 1))[0]
    return excerpt("null" if value is None else repr(value) if isinstance(value, str) else str(value), 80)
