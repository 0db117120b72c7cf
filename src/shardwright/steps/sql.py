"""`filter` with a condition, and `add`."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
from pydantic import Discriminator, Field, Tag

from shardwright.cache.manifest import StepReport
from shardwright.columns.labels import LabelNames
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError
from shardwright.job.settings import Settings
from shardwright.steps.base import Batch, Reasons, Step, StepContext
from shardwright.steps.expressions.spelling import backslash_note, was_corrected
from shardwright.steps.user.settings import CallSettings

if TYPE_CHECKING:
    from shardwright.steps.expressions.program import Program

_FUNCTION_IN_FILE = re.compile(r"[\w./~-]+\.py:[\w.]+")
_REASONS = ["condition_false", "condition_null"]


def _compile(sql: str, schema: pa.Schema) -> Program:
    from shardwright.steps.expressions.program import compile_expression

    return compile_expression(sql, schema)


def _key_of(sql: str) -> object:
    return [sql, "corrected"] if was_corrected(sql) else sql


class _SqlStep(Step):
    _expressions: list[str]

    def check(self) -> None:
        from shardwright.steps.expressions.parsing import parse

        for sql in self._expressions:
            parse(sql)

    def details(self, report: StepReport) -> dict[str, Any]:
        notes = list(filter(None, map(backslash_note, self._expressions)))
        return {"notes": notes} if notes else {}

    def apply(self, batch: Batch, context: StepContext) -> Iterator[Batch]:
        from shardwright.steps.expressions.program import RowFault

        try:
            done = self._evaluate(batch, context)
        except RowFault as fault:
            context.tick()
            if len(batch) == 1:
                context.reject(batch, 0, str(fault))
                return
        else:
            yield done
            return
        middle = len(batch) // 2
        yield from self.apply(batch.slice(0, middle), context)
        yield from self.apply(batch.slice(middle, len(batch)), context)

    @abstractmethod
    def _evaluate(self, batch: Batch, context: StepContext) -> Batch: ...


class WhereSettings(Settings):
    """A filter by an SQL condition."""

    where: str
    """The condition, such as score > 0.5."""


def _form_of(value: object) -> str:
    """So that a mistake is explained in terms of the one form that was meant."""
    return "condition" if isinstance(value, dict) and "where" in value else "function"


_FilterMapping = Annotated[
    Annotated[WhereSettings, Tag("condition")] | Annotated[CallSettings, Tag("function")],
    Discriminator(_form_of),
]


class SqlFilter(_SqlStep):
    """Keep the rows for which the condition is true; null is not.

    The same key also takes a function, for which `from_settings` makes a `FunctionFilter` instead.
    """

    kind = "filter"
    settings_type = str | _FilterMapping
    description = "Keep the rows for which an SQL condition or a function holds."

    @classmethod
    def expand_short_form(cls, value: object) -> object:
        if isinstance(value, dict) and not value:
            raise ValueError("filter needs a condition, such as score > 0.5, or {fn: file.py:name}")
        if isinstance(value, dict) and "where" in value and (others := [k for k in value if k != "where"]):
            raise ValueError(f"a filter with where takes only name beside it, and this has {others[0]!r}")
        is_function = callable(value) or (isinstance(value, str) and _FUNCTION_IN_FILE.fullmatch(value))
        return {"fn": value} if is_function else value

    @classmethod
    def from_settings(cls, settings: str | WhereSettings | CallSettings, base: Path) -> Step:
        if isinstance(settings, str | WhereSettings):
            return cls(settings if isinstance(settings, str) else settings.where, base)
        from shardwright.steps.user.filter import FunctionFilter

        return FunctionFilter(settings, base)

    def __init__(self, condition: str, base: Path) -> None:
        self._condition = self.about = condition
        self._expressions = [condition]

    def fingerprint(self) -> object:
        return _key_of(self._condition)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        found = _compile(self._condition, schema).type
        if found not in (pa.bool_(), pa.null()):
            raise StepError(
                f"{self._condition!r} gives {type_name(found)}, not true or false. Compare it with something."
            )
        return schema

    def _evaluate(self, batch: Batch, context: StepContext) -> Batch:
        holds = _compile(self._condition, batch.table.schema).run(batch.table).cast(pa.bool_())
        reason: Reasons = _REASONS[0]
        if holds.null_count:
            is_null = holds.is_null().to_numpy(zero_copy_only=False)
            reason = pa.DictionaryArray.from_arrays(is_null.view("i1"), _REASONS)
        return context.drop(batch, ~holds.fill_null(False).to_numpy(zero_copy_only=False), reason)


class Add(_SqlStep):
    """Each expression sees the columns as those before it left them."""

    kind = "add"
    settings_type = Annotated[dict[str, str | bool | int | float], Field(min_length=1)]
    description = "New or replaced columns, from SQL expressions."

    def __init__(self, columns: Mapping[str, str | bool | int | float], base: Path) -> None:
        self._names = list(columns)
        self._expressions = [_as_sql(value) for value in columns.values()]

    def fingerprint(self) -> object:
        return [(name, _key_of(sql)) for name, sql in self._columns()]

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        for name, sql in self._columns():
            copied = given.get(sql.strip().strip('"'))
            given = {other: names for other, names in given.items() if other != name}
            given |= {name: copied} if copied else {}
        return given

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        for name, sql in self._columns():
            field, index = pa.field(name, _compile(sql, schema).type), schema.get_field_index(name)
            schema = schema.append(field) if index < 0 else schema.set(index, field)
        return schema

    def _evaluate(self, batch: Batch, context: StepContext) -> Batch:
        table = batch.table
        for name, sql in self._columns():
            column, index = _compile(sql, table.schema).run(table), table.schema.get_field_index(name)
            table = table.append_column(name, column) if index < 0 else table.set_column(index, name, column)
        return batch.holding(table)

    def _columns(self) -> Iterable[tuple[str, str]]:
        return zip(self._names, self._expressions, strict=True)


def _as_sql(value: str | bool | int | float) -> str:
    # The cast also spells infinity and NaN, which have no literal.
    return f"CAST('{value!r}' AS DOUBLE)" if isinstance(value, float) else str(value)
