"""The steps that check a job's `schema`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from shardwright.cache.layout import digest
from shardwright.errors import JobError
from shardwright.job.checks import SchemaSettings
from shardwright.job.loading import load_checks
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.dedup.duplicate_filter import DuplicateFilter
from shardwright.steps.hashing import Hashes, hash_rows
from shardwright.steps.schema.rows import RowChecker
from shardwright.steps.schema.rules import BuiltIn, Rules, rules_from_pandera, rules_from_settings
from shardwright.steps.user.code import UserCode

_NAMES_CODE = re.compile(r".+:[^\W\d][\w.]*(?<!\.yaml)(?<!\.yml)(?<!\.json)")
_MOST_CHECKERS = 64

# By the schema's key and the columns that it was fitted to.
_checkers: dict[tuple[str, bytes], RowChecker] = {}


def schema_steps(checks: str | SchemaSettings, base: Path) -> list[Step]:
    """The row checks, then a step for each `unique`, so that a row which fails a check is no first copy."""
    source: SchemaSettings | UserCode
    if not isinstance(checks, str):
        source = checks
    elif _NAMES_CODE.fullmatch(checks):
        source = UserCode(checks, base)
        source.check()
    elif checks.endswith(".py"):
        raise JobError(f"schema: name the schema or the model in that file, as in {checks}:schema")
    else:
        source = load_checks(checks, base)
    rows = CheckRows(source)
    return [rows, *(Unique(columns, required) for columns, required in rows.rules().unique)]


class CheckRows(Step):
    kind = "schema"

    def __init__(self, source: SchemaSettings | UserCode) -> None:
        self._source = source
        self._key = digest(source.fingerprint() if isinstance(source, UserCode) else repr(self.rules()))

    def rules(self) -> Rules:
        if isinstance(self._source, UserCode):
            return rules_from_pandera(self._source.load(), self._source.label)
        return rules_from_settings(self._source)

    def fingerprint(self) -> object:
        return self._key

    def released_fingerprint(self) -> object:
        return (
            digest(self._source.released_fingerprint()) if isinstance(self._source, UserCode) else self._key
        )

    def check(self) -> None:
        rules = self.rules()
        for rule in filter(None, [*rules.columns, rules.every]):
            if rule.regex and (problem := _python_problem(rule.name)):
                raise JobError(f"schema: {rule.name!r} is not a regular expression: {problem}")
            for check in rule.checks:
                if isinstance(check, BuiltIn) and "pattern" in check.arguments:
                    _check_pattern(check.arguments["pattern"], rule.name)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        return self._checker(schema).schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        return self._checker(batch.table.schema).apply(batch, context)

    def _checker(self, schema: pa.Schema) -> RowChecker:
        key = self._key, schema.serialize().to_pybytes()
        if key not in _checkers:
            if len(_checkers) >= _MOST_CHECKERS:
                _checkers.clear()
            _checkers[key] = RowChecker(self.rules(), schema)
        return _checkers[key]


def _python_problem(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        return str(error)
    return ""


def _check_pattern(pattern: str, column: str) -> None:
    """Either Python's syntax or polars' will do."""
    if problem := _python_problem(pattern):
        import polars as pl

        try:
            pl.select(pl.lit("").str.contains(pattern))
        except pl.exceptions.PolarsError:
            raise JobError(
                f"schema, column {column!r}: {pattern!r} is not a regular expression: {problem}"
            ) from None


class Unique(DuplicateFilter):
    """Across all shards and splits, the first occurrence stays. Null is not a value, so it may repeat."""

    kind = "schema"
    across_splits = True

    def __init__(self, columns: Sequence[str], required: bool) -> None:
        self._columns = list(columns)
        self._required = required
        names = ", ".join(map(repr, columns))
        self.fault = (
            f"column {names} must be unique, and an earlier row has this value"
            if len(columns) == 1
            else f"columns {names} must be unique together, and an earlier row has these values"
        )

    @property
    def label(self) -> str:
        return f"unique {', '.join(self._columns)}"

    def fingerprint(self) -> object:
        return ["unique", self._columns, self._required]

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._columns if self._required else [])
        return schema

    def hash(self, table: pa.Table, context: StepContext) -> tuple[Hashes, None]:
        return hash_rows(table.select([name for name in self._columns if name in table.schema.names])), None
