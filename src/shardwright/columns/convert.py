"""Convert values to their inferred Arrow type and back, unchanged."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from shardwright.columns.buffers import from_python
from shardwright.columns.nanoseconds import exact_values, holds_nanoseconds
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.shape import JSON
from shardwright.columns.tensors import as_nested_lists

Column: TypeAlias = pa.Array | pa.ChunkedArray

FAR_AND_FINE = (
    "it has both nanoseconds and dates outside the years 1677 to 2262, and no timestamp type holds both. "
    "Declare it as timestamp[us] in source.types, which drops the nanoseconds."
)


def to_values(column: Column) -> list[Any]:
    """Python values; those of a JSON column as they were written."""
    values: list[Any] = exact_values(column) if holds_nanoseconds(column.type) else column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        values = json.loads(f"[{','.join('null' if text is None else text for text in values)}]")
    return values


def to_columns(table: pa.Table | pa.RecordBatch) -> dict[str, list[Any]]:
    return {name: to_values(column) for name, column in zip(table.schema.names, table.columns, strict=True)}


def to_rows(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    return transposed(to_columns(table), table.num_rows)


def transposed(columns: Mapping[str, Sequence[Any]], rows: int) -> list[dict[str, Any]]:
    if not columns:
        return [{} for _ in range(rows)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def from_values(values: Sequence[Any], arrow: pa.DataType) -> Column:
    """`values` as `arrow`, a type that was inferred from them, and maybe from others too."""
    try:
        if arrow == JSON:
            texts = [None if value is None else _encode(value) for value in values]
            return JSON.wrap_array(pa.array(texts, pa.string()))
        try:
            return from_python(values, arrow)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            return from_python([_plain(value, arrow) for value in values], arrow)
    except (pa.ArrowException, UnicodeEncodeError, OverflowError, RecursionError) as error:
        if isinstance(error, MemoryError):
            raise
        raise UnstorableValue(str(error)) from None


def _from_numpy(value: object) -> object:
    if isinstance(value, np.ndarray | np.bool_ | np.number):
        return value.tolist()
    raise MixedValues(
        f"it holds {type(value).__name__} values beside others, so neither an Arrow type nor JSON "
        "fits it. Give the column one type."
    )


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_from_numpy).encode


def _plain(value: Any, arrow: pa.DataType) -> Any:
    """`value` without what pyarrow refuses: arrays of many dimensions, and large integers for a float."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict) and pa.types.is_struct(arrow):
        return {field.name: _plain(value.get(field.name), field.type) for field in arrow}
    if isinstance(value, list | tuple) and hasattr(arrow, "value_type"):
        return [_plain(item, arrow.value_type) for item in value]
    return float(value) if isinstance(value, int) and pa.types.is_floating(arrow) else value


def conform(column: Column, arrow: pa.DataType) -> Column:
    """`column` as `arrow`, a type that was inferred from it, and maybe from others too."""
    if column.type == arrow:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([conform(chunk, arrow) for chunk in column.chunks], arrow)
    if column.null_count == len(column):
        return pa.nulls(len(column), arrow)
    if isinstance(column.type, pa.FixedShapeTensorType):
        return conform(as_nested_lists(column), arrow)
    if arrow == JSON and isinstance(column.type, pa.JsonType):
        return JSON.wrap_array(column.storage.cast(pa.string()))
    if arrow == JSON:
        is_fine = holds_nanoseconds(column.type)
        return from_values(
            exact_values(column) if is_fine else column.to_pylist(maps_as_pydicts="strict"), JSON
        )
    if pa.types.is_dictionary(column.type):
        return conform(column.dictionary_decode(), arrow)
    if isinstance(column.type, pa.BaseExtensionType):
        return conform(column.storage, arrow)
    mask = column.is_null() if column.null_count else None
    if pa.types.is_struct(arrow) and arrow.num_fields:
        present = dict(zip(column.type.names, column.flatten(), strict=True))
        children = [conform(present.get(f.name, pa.nulls(len(column))), f.type) for f in arrow]
        return pa.StructArray.from_arrays(children, fields=list(arrow), mask=mask)
    if pa.types.is_list(arrow):
        offsets = np.zeros(len(column) + 1, np.int64)
        np.cumsum(column.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
        items = conform(column.flatten(), arrow.value_type)
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, type=arrow, mask=mask)
    if pa.types.is_fixed_size_list(arrow) and pa.types.is_fixed_size_list(column.type) and arrow.list_size:
        items = column.values.slice(column.offset * arrow.list_size, len(column) * arrow.list_size)
        if (held := column.flatten()).null_count == len(held):  # What lies under a null list does not count.
            items = pa.nulls(len(items))
        return pa.FixedSizeListArray.from_arrays(conform(items, arrow.value_type), type=arrow, mask=mask)
    try:
        # Inference has shown that these integers are exact as floats; Arrow's own test stops at 2**53.
        return column.cast(arrow, safe=not pa.types.is_floating(arrow))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UnstorableValue(
            FAR_AND_FINE if "out of bounds timestamp" in str(error) else str(error)
        ) from None


def can_widen(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether values stored as `old` can be cast to `new`, with the same result as reading them again."""
    if old == new or pa.types.is_null(old):
        return True
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        wider = {field.name: field.type for field in new}
        return all(field.name in wider and can_widen(field.type, wider[field.name]) for field in old)
    if pa.types.is_list(old) and pa.types.is_list(new):
        return can_widen(old.value_type, new.value_type)
    if pa.types.is_integer(old):
        return new in (pa.int64(), pa.float64())
    return bool(pa.types.is_floating(old) and new == pa.float64())


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly the columns of `schema`; those that it lacks are null."""
    if table.schema.equals(schema):
        return table
    present = dict(zip(table.schema.names, table.columns, strict=True))
    columns = [conform(present.get(field.name, pa.nulls(table.num_rows)), field.type) for field in schema]
    return make_table(columns, schema, table.num_rows)


def make_table(columns: Sequence[Column], schema: pa.Schema, rows: int) -> pa.Table:
    """A table that has `rows` rows even if it has no columns."""
    if not columns:
        return pa.table({"": pa.nulls(rows)}).select([])
    return pa.Table.from_arrays(list(columns), schema=schema)
