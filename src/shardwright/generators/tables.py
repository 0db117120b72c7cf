"""Other libraries' tables as Arrow batches."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import pyarrow as pa

from shardwright.columns.convert import Column, from_values, make_table
from shardwright.columns.observe import MixedValues, UnstorableValue, observe_values
from shardwright.columns.shape import Shape, column_type
from shardwright.errors import DataError
from shardwright.job.python_sources import is_instance
from shardwright.steps.user.formats import as_column

_TABLES = ("pyarrow.Table", "pyarrow.RecordBatch", "pandas.DataFrame", "polars.DataFrame")


def is_table(value: object) -> bool:
    return is_instance(value, *_TABLES)


def batches_of(table: Any, wanted: Container[str] | None) -> Iterator[pa.RecordBatch]:
    """They may share the table's memory."""
    if is_instance(table, "pandas.DataFrame"):
        table = _from_pandas(table, wanted)
    elif is_instance(table, "polars.DataFrame"):
        # A slice of the newer string type would hold on to the text of all rows.
        import polars

        table = table.to_arrow(compat_level=polars.CompatLevel.oldest())
    yield from [table] if isinstance(table, pa.RecordBatch) else table.to_batches()


def _from_pandas(frame: Any, wanted: Container[str] | None) -> pa.Table:
    """pyarrow's own conversion refuses a column of mixed values, and turns text beside bytes into bytes."""
    index = frame.index
    # Integers with no name only number the rows.
    if any(name is not None for name in index.names) or index.dtype.kind not in "iu":
        is_copy = index.name in frame.columns and frame[index.name].tolist() == index.tolist()
        frame = frame if is_copy else frame.reset_index(allow_duplicates=True)
    frame = frame.loc[:, [not wanted or str(name) in wanted for name in frame.columns]]
    names = [str(name) for name in frame.columns]
    columns = [_column(name, frame.iloc[:, place]) for place, name in enumerate(names)]
    schema = pa.schema([(name, column.type) for name, column in zip(names, columns, strict=True)])
    return make_table(columns, schema, len(frame))


def _column(name: str, series: Any) -> Column:
    try:
        values = as_column(series)
        if not isinstance(values, list):
            return values
        observe_values(shape := Shape(), values, int)
        return from_values(values, column_type(shape))
    except (UnstorableValue, MixedValues, pa.ArrowException, TypeError) as error:
        raise DataError(f"column {name!r} of the data frame: {error}") from None
