"""One schema for rows that were typed apart, as those of a job's named sources are."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from shardwright.columns.convert import conform_table
from shardwright.columns.observe import MixedValues, observe_array
from shardwright.columns.shape import JSON, ONLY_NULLS, Shape, column_type
from shardwright.columns.type_names import type_name


def join_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All columns in the order of their first use, each in the type that inference gives to files."""
    types: dict[str, dict[pa.DataType, None]] = {}
    for schema in schemas:
        for field in schema:
            types.setdefault(field.name, {})[field.type] = None
    return pa.schema([(name, _join(list(found))) for name, found in types.items()])


def _join(types: list[pa.DataType]) -> pa.DataType:
    return types[0] if len(types) == 1 else column_type(_shape_of(types))


def _shape_of(types: Iterable[pa.DataType]) -> Shape:
    """As if a value of each type had been seen."""
    shape = Shape()
    for arrow in types:
        observe_array(shape, pa.nulls(0, arrow), int)
    pending = [shape]
    while pending:
        part = pending.pop()
        part.kinds = {kind.removeprefix(ONLY_NULLS): 0 for kind in part.kinds}
        pending += [*part.fields.values(), *filter(None, [part.item])]
    return shape


def in_joined_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`schema` was chosen without a look at the values, so this raises MixedValues where one would change."""
    for field in table.schema:
        if (wanted := schema.field(field.name).type) not in (field.type, JSON):
            shape = _shape_of([wanted])
            before = column_type(shape)
            observe_array(shape, table[field.name], int)
            if column_type(shape) != before:
                raise MixedValues(
                    f"column {field.name!r} has values that {type_name(wanted)} cannot hold exactly"
                )
    return conform_table(table, schema)
