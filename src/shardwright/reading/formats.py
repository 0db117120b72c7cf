"""A batch as Python, Arrow, numpy, torch, pandas or polars. No format changes a value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.labels import is_list
from shardwright.columns.shape import JSON
from shardwright.errors import JobError
from shardwright.reading.arguments import one_of
from shardwright.reading.arrays import to_array
from shardwright.reading.rows.base import Tokens
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.token_batches import OWN_LOSS_MASKS, token_arrays

FORMATS = ("python", "arrow", "numpy", "torch", "pandas", "polars")
# torch has few operations on unsigned numbers wider than a byte.
_SIGNED = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}
# Beside one of these, which say what to learn, a column `label` is no class.
_TARGETS = {"labels", "seq_lengths", "assistant_masks", *OWN_LOSS_MASKS}


def optional_import(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise JobError(f"this needs {name}, which is not installed: pip install {name}") from None


def formatter(format: str, tokens: Tokens) -> Callable[[OutputBatch], Any]:
    match one_of("format", format, FORMATS):
        case "python":
            return OutputBatch.to_columns
        case "arrow":
            return OutputBatch.to_table
        case "numpy":
            return _to_numpy
        case "torch":
            _keep_freed_pages()
            return partial(_to_torch, optional_import("torch"), tokens)
        case "pandas":
            return partial(_to_pandas, optional_import("pandas"))
    return lambda batch: to_polars(batch.to_table())


def _keep_freed_pages() -> None:
    """glibc hands a freed batch's pages back to the system, unless it has seen a larger allocation go.

    Faulting them in again for every batch halves the speed. These pages are never touched.
    """
    np.empty(16 << 20, np.uint8)


def _to_numpy(batch: OutputBatch) -> dict[str, NDArray[Any]]:
    return {name: to_array(batch, name) for name in batch.columns}


def _to_torch(torch: Any, tokens: Tokens, batch: OutputBatch) -> dict[str, Any]:
    arrays, others = token_arrays(batch, tokens)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for name in others:
        column = batch.columns[name]
        if isinstance(column, list) and column and all(isinstance(value, torch.Tensor) for value in column):
            tensors[name] = torch.stack(column) if len({value.shape for value in column}) == 1 else column
        else:
            tensors[name] = _tensor(torch, to_array(batch, name, dates=False))
    if tokens.classifier and "label" in others and "labels" in arrays and _TARGETS.isdisjoint(batch.columns):
        if isinstance(label := tensors["label"], torch.Tensor):
            tensors["labels"] = label.float() if label.is_floating_point() else label.long()
        elif _lacks_numbers(batch.column("label")):
            del tensors["labels"]  # Unlabelled rows can be predicted, and must not be trained on as text.
    return tensors


def _lacks_numbers(column: Any) -> bool:
    """Whether this is a column of numbers with a null in it."""
    if isinstance(column, list):
        return type(None) in (types := set(map(type, column))) and str not in types
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null, is_list
    return bool(column.null_count) and any(is_kind(column.type) for is_kind in kinds)


def _tensor(torch: Any, array: NDArray[Any]) -> Any:
    """A tensor of numbers; of anything else, a list."""
    if array.dtype.kind in "biufc":
        return torch.from_numpy(array.astype(_SIGNED.get(array.dtype, array.dtype), copy=False))
    return [_tensor(torch, value) if isinstance(value, np.ndarray) else value for value in array.tolist()]


def _to_pandas(pandas: Any, batch: OutputBatch) -> Any:
    columns = {}
    for name in batch.columns:
        column = batch.column(name)
        if isinstance(column, list):
            array = to_array(batch, name)
            columns[name] = pandas.Series(array if array.ndim == 1 else list(array))
        elif column.type == JSON or (pa.types.is_nested(column.type) and to_array(batch, name).ndim == 1):
            # Arrow would give JSON as text, and turn nested integers into floats beside a null.
            columns[name] = pandas.Series(to_array(batch, name), dtype=object)
        else:
            columns[name] = column.to_pandas(integer_object_nulls=True)
    return pandas.DataFrame(columns, index=pandas.RangeIndex(batch.rows))


def to_polars(table: pa.Table) -> Any:
    import polars

    plain = pa.schema(
        (field.name, pa.string() if field.type == JSON else field.type) for field in table.schema
    )
    return polars.from_arrow(table if plain == table.schema else table.cast(plain))
