"""A schema in one form, whether it was written in YAML or in Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import JobError
from shardwright.job.checks import Arguments, ColumnSettings, SchemaSettings
from shardwright.job.dtypes import plain_dtype


@dataclass(frozen=True)
class BuiltIn:
    """One of pandera's own checks. It is made once the column's type is known."""

    name: str
    arguments: dict[str, Any]
    ignore_na: bool
    raise_warning: bool
    error: str | None


@dataclass(frozen=True)
class ColumnRule:
    name: str
    dtype: str | None
    coerce: bool
    nullable: bool
    required: bool
    regex: bool
    # Each a BuiltIn or a pandera Check.
    checks: list[Any]


@dataclass(frozen=True)
class Rules:
    columns: list[ColumnRule]
    # Each entry is columns that are unique together, and whether they must be there.
    unique: list[tuple[list[str], bool]]
    strict: bool | str
    ordered: bool
    # Holds for every column.
    every: ColumnRule | None
    # The user's checks on whole rows.
    wide_checks: list[Any] = field(default_factory=list)
    # Whether the user's checks take pandas objects.
    pandas: bool = False


def rules_from_settings(schema: SchemaSettings) -> Rules:
    def checks_of(holder: ColumnSettings | SchemaSettings) -> list[Any]:
        return [_built_in(name, arguments) for name, arguments in holder.each_check()]

    columns = {name: column or ColumnSettings() for name, column in schema.columns.items()}
    return Rules(
        [_column_rule(name, column, schema, checks_of(column)) for name, column in columns.items()],
        _unique(columns, schema.unique),
        schema.strict,
        schema.ordered,
        _every(schema, checks_of(schema)),
    )


def _built_in(name: str, arguments: Arguments) -> BuiltIn:
    options = arguments.options or arguments
    return BuiltIn(name, arguments.own, options.ignore_na, options.raise_warning, options.error)


def rules_from_pandera(schema: Any, reference: str) -> Rules:
    from pandera.api.dataframe.container import DataFrameSchema

    if isinstance(schema, type) and hasattr(schema, "to_schema"):
        schema = schema.to_schema()
    modules = [kind.__module__ for kind in type(schema).__mro__]
    flavours = {name.split(".")[2] for name in modules if name.startswith("pandera.api.")}
    if not isinstance(schema, DataFrameSchema) or flavours.isdisjoint({"pandas", "polars"}):
        raise JobError(
            f"{reference} is a {type(schema).__name__}, where a DataFrameSchema or a DataFrameModel from "
            "pandera.polars or pandera.pandas is needed"
        )
    for part in (schema, *schema.columns.values()):
        if part.parsers or getattr(part, "default", None) is not None or schema.add_missing_columns:
            raise JobError(f"{reference} has parsers or defaults, which change values. Use a step for that.")
        if part.drop_invalid_rows:
            raise JobError(f"{reference} sets drop_invalid_rows. Set run.on_bad_row: skip instead.")
        if any(check.groupby is not None or check.name == "unique_values_eq" for check in part.checks):
            raise JobError(f"{reference} has a check on groups of rows, and checks run row by row.")
    try:
        return Rules(
            [_column_rule(name, c, schema, list(c.checks)) for name, c in schema.columns.items()],
            _unique(schema.columns, schema.unique),
            schema.strict,
            schema.ordered,
            _every(schema, []),
            list(schema.checks),
            pandas="pandas" in flavours,
        )
    except ValueError as error:
        raise JobError(f"{reference}: {error}") from None


def _dtype(holder: Any) -> str | None:
    if holder.dtype is None:
        return None
    plain_dtype(str(holder.dtype))
    return str(holder.dtype)


def _column_rule(name: object, column: Any, schema: Any, checks: list[Any]) -> ColumnRule:
    coerce = column.coerce or schema.coerce
    return ColumnRule(
        str(name), _dtype(column), coerce, column.nullable, column.required, column.regex, checks
    )


def _every(schema: Any, checks: list[Any]) -> ColumnRule | None:
    if schema.dtype is None and not checks:
        return None
    return ColumnRule(
        "", _dtype(schema), schema.coerce, nullable=True, required=False, regex=True, checks=checks
    )


def _unique(columns: dict[str, Any], joint: str | Sequence[Any] | None) -> list[tuple[list[str], bool]]:
    for name, column in columns.items():
        if column.unique and column.regex:
            raise JobError(f"schema: {name!r} is a pattern, and unique needs the name of a column")
    found = [([name], column.required) for name, column in columns.items() if column.unique]
    joint = [joint] if isinstance(joint, str) else list(joint or ())
    groups = [joint] if all(isinstance(name, str) for name in joint) else joint
    return found + [(list(dict.fromkeys(group)), True) for group in groups if group]
