"""What the steps that work on one column of text have in common."""

from __future__ import annotations

from importlib.util import find_spec

import pyarrow as pa

from shardwright.columns.type_names import type_name
from shardwright.errors import JobError, StepError
from shardwright.steps.base import require_columns


def require_web_extra(kind: str, *modules: str) -> None:
    """Raise JobError if one of the modules is not installed. Imports none of them."""
    if not all(map(find_spec, modules)):
        raise JobError(f"{kind} needs the web extra: pip install 'shardwright[web]'")


def require_text(schema: pa.Schema, name: str, *, or_bytes: bool = False) -> None:
    """Raise StepError unless the column can be cast to `large_string`, or to `large_binary` if allowed."""
    require_columns(schema, [name])
    found = schema.field(name).type
    if _held(found) not in (pa.string(), pa.large_string(), pa.null()) and not (or_bytes and is_bytes(found)):
        raise StepError(
            f"the column {name!r} holds {type_name(found)}, not text. Name another with `column`."
        )


def is_bytes(arrow: pa.DataType) -> bool:
    return _held(arrow) in (pa.binary(), pa.large_binary())


def _held(arrow: pa.DataType) -> pa.DataType:
    return arrow.value_type if pa.types.is_dictionary(arrow) else arrow


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """In the place of the column of that name, or else at the end."""
    if name in table.schema.names:
        return table.set_column(table.schema.get_field_index(name), name, values)
    return table.append_column(name, values)
