"""The columns that the rows of named sources have in the job's steps.

Up to the job's first barrier each source keeps its own columns and types, so its work does not depend
on the other sources. It only gains, as nulls, a column of theirs without which a step would fail.
After that barrier, or at the end, all rows get one schema.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from shardwright.columns.joining import join_schemas
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import decode_schema, encode_schema, type_name
from shardwright.coordinator.units import Shard
from shardwright.errors import DataError, StepError, excerpt
from shardwright.job.source import SOURCE_COLUMN
from shardwright.shard.joining import Join
from shardwright.shard.stages import Stage
from shardwright.shard.step_runner import step_name
from shardwright.steps.base import GlobalFilter, Step

# Pairs of a place and a note.
Notes = list[tuple[str, str]]

_LACKED = "it has no column {!r}, so that is null for its rows in the job's steps"


def schemas_by_source(shards: Iterable[Shard]) -> dict[str, pa.Schema]:
    """Of the latest rows of each source that has any."""
    found = {shard.source: shard.records[-1].schema for shard in shards if shard.records[-1].outputs}
    return {name: decode_schema(schema) for name, schema in found.items()}


def first_joins(stage: Stage, shards: Sequence[Shard], notes: Notes) -> dict[str, Join]:
    """For the job's first stage, by source."""
    own = schemas_by_source(shards)
    for name, schema in own.items():
        if SOURCE_COLUMN in schema.names:
            raise StepError(
                f"sources.{name}: its rows have a column {SOURCE_COLUMN!r} already. "
                "Rename or remove it in the source's own steps."
            )
    own = {name: schema.append(pa.field(SOURCE_COLUMN, pa.string())) for name, schema in own.items()}
    if not stage.steps:
        return {name: Join(encode_schema(joined), name) for joined in [_joined(own, notes)] for name in own}
    joined, joins = _joined(own, []), {}
    for name, schema in own.items():
        for field in _needed(list(stage.steps.values()), schema, joined):
            schema = schema.append(field)
            notes.append((f"source {name}", _LACKED.format(excerpt(field.name))))
        joins[name] = Join(encode_schema(schema), name)
    return joins


def explain_null(error: DataError, notes: Notes) -> None:
    """A step has refused a null. If `first_joins` may have put it there, no file is at fault."""
    columns = re.findall(r"column '(.*?)' is null", error.cause)
    for place, note in notes:
        if note in map(_LACKED.format, columns):
            cause = f"The {place} has no such column: give it one in its own steps, as with rename_columns."
            error.advice = f"{cause}\n{error.advice}"


def later_joins(before: Stage, shards: Sequence[Shard], notes: Notes) -> dict[str, Join]:
    """For the stage after the job's first, by source. Those that have the joined schema need none."""
    own = schemas_by_source(shards)
    joined = _joined(own, notes)
    if own and before.barrier and isinstance(before.barrier[1], GlobalFilter):
        try:
            before.barrier[1].output_schema(joined)
        except StepError as error:
            raise StepError(f"{step_name(*before.barrier)}, on the rows of all sources: {error}") from None
    return {name: Join(encode_schema(joined)) for name, schema in own.items() if not schema.equals(joined)}


def leftovers_join(schemas: Iterable[str]) -> Join | None:
    """For the shard in which a carry-over step gets the leftovers of all sources, if their types differ."""
    distinct = dict.fromkeys(schemas)
    return Join(encode_schema(join_schemas(map(decode_schema, distinct)))) if len(distinct) > 1 else None


def check_same_columns(shards: Sequence[Shard], step: str) -> None:
    """A null where a carry-over step gives a mask, say, would be no valid row."""
    found = {s.source: record.schema for s in shards if (record := s.records[-1]).outputs or record.tails}
    names = {source: decode_schema(schema).names for source, schema in found.items()}
    if len(set(map(tuple, names.values()))) > 1:
        listed = "; ".join(f"{source} has {', '.join(columns)}" for source, columns in names.items())
        raise StepError(
            f"{step} gives the sources different columns: {listed}. "
            "In the sources' own steps, add a column to all of them or remove it from all."
        )


def _joined(own: Mapping[str, pa.Schema], notes: Notes) -> pa.Schema:
    joined = join_schemas(own.values())
    for field in joined:
        types = {
            name: schema.field(field.name).type for name, schema in own.items() if field.name in schema.names
        }
        if field.type == JSON and JSON not in types.values():
            listed = ", ".join(f"{excerpt(type_name(arrow), 60)} in {name}" for name, arrow in types.items())
            notes.append(
                (
                    "sources",
                    f"column {excerpt(field.name)!r} is stored as JSON, since it is {listed}. "
                    "To avoid that, give it one type under each source's `types`.",
                )
            )
    return pa.schema(sorted(joined, key=lambda field: field.name == SOURCE_COLUMN))


def _needed(steps: Sequence[Step], own: pa.Schema, joined: pa.Schema) -> list[pa.Field]:
    """The fewest of the other sources' columns with which the steps get as far as with all."""
    extra = [field for field in joined if field.name not in own.names]
    if not extra or (reached := _steps_passed(steps, [*own])) == len(steps):
        return []
    if (furthest := _steps_passed(steps, [*own, *extra])) <= reached:
        return []
    for field in list(extra):
        fewer = [other for other in extra if other is not field]
        if _steps_passed(steps, [*own, *fewer]) >= furthest:
            extra = fewer
    return extra


def _steps_passed(steps: Sequence[Step], fields: list[pa.Field]) -> int:
    schema = pa.schema(fields)
    for passed, step in enumerate(steps):
        try:
            schema = step.output_schema(schema)
        except StepError:
            return passed
    return len(steps)
