"""Parquet and JSONL, under the file names by which `datasets` finds splits."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import pyarrow as pa

from shardwright.columns.convert import conform_table
from shardwright.columns.shape import JSON
from shardwright.errors import ShardwrightError
from shardwright.reading.rows.batch import OutputBatch

FILE_BYTES = 500_000_000
ROW_GROUP_BYTES = 32 << 20
# `datasets` knows numbers of five digits.
_MAX_FILES = 99_999
_JSON_LEAVES = (
    pa.types.is_null,
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_float64,
    pa.types.is_string,
)


def write_parquet(folder: Path, split: str, batches: Iterator[OutputBatch], stored: pa.Schema) -> None:
    try:
        _write_files(folder, split, "parquet", batches, partial(_parquet_file, stored.metadata))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise ShardwrightError(f"Parquet cannot hold these columns: {error}. Export them as jsonl.") from None


def write_jsonl(folder: Path, split: str, batches: Iterator[OutputBatch], stored: pa.Schema) -> None:
    _write_files(folder, split, "jsonl", batches, _jsonl_file)


def _write_files(
    folder: Path,
    split: str,
    suffix: str,
    batches: Iterator[OutputBatch],
    fill: Callable[[Path, Iterator[OutputBatch], float], None],
) -> None:
    """`fill` writes batches to a file until it has a given size."""
    (data := folder / "data").mkdir(exist_ok=True)
    paths: list[Path] = []
    for first in batches:
        paths.append(data / f"{split}-{len(paths)}")
        fill(paths[-1], chain([first], batches), FILE_BYTES if len(paths) < _MAX_FILES else float("inf"))
    for number, path in enumerate(paths):
        path.rename(data / f"{split}-{number:05}-of-{len(paths):05}.{suffix}")


def _parquet_file(
    metadata: dict[bytes, bytes] | None, path: Path, batches: Iterator[OutputBatch], size: float
) -> None:
    from pyarrow import parquet

    groups = _row_groups(batches)
    first = next(groups).replace_schema_metadata(metadata)
    with open(path, "xb") as file, parquet.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for group in chain([first], groups):
            writer.write_table(group)
            if file.tell() >= size:
                break


def _row_groups(batches: Iterator[OutputBatch]) -> Iterator[pa.Table]:
    """Takes no batch beyond the group that it yields, so that the next file can go on from there."""
    tables, size = [], 0
    for batch in batches:
        tables.append(_for_parquet(batch.to_table()))
        size += tables[-1].nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.concat_tables(tables)
            tables, size = [], 0
    if tables:
        yield pa.concat_tables(tables)


def _for_parquet(table: pa.Table) -> pa.Table:
    """Parquet has no struct without fields, so a column with one is written as JSON.

    Where JSON would not keep the column's other values, only the empty objects are.
    """
    if table.num_rows and not table.num_columns:
        raise pa.ArrowInvalid("there are none, and its rows would be lost")
    fields = []
    for field in table.schema:
        held = _without_empty_structs(field.type)
        fields.append(
            field if held == field.type else field.with_type(JSON if _fits_json(field.type) else held)
        )
    return conform_table(table, pa.schema(fields))


def _without_empty_structs(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow):
        return (
            pa.struct([(f.name, _without_empty_structs(f.type)) for f in arrow]) if arrow.num_fields else JSON
        )
    if pa.types.is_list(arrow) or pa.types.is_fixed_size_list(arrow):
        # Arrow cannot read back lists of the fixed size 0 that it wrote.
        return pa.list_(_without_empty_structs(arrow.value_type), getattr(arrow, "list_size", 0) or -1)
    return arrow


def _fits_json(arrow: pa.DataType) -> bool:
    if pa.types.is_struct(arrow) or pa.types.is_list(arrow):
        return all(_fits_json(arrow.field(index).type) for index in range(arrow.num_fields))
    return any(is_leaf(arrow) for is_leaf in _JSON_LEAVES)


def _as_text(value: object) -> object:
    """Times in ISO 8601, bytes in base64, decimals and UUIDs as strings."""
    return value.isoformat() if hasattr(value, "isoformat") else msgspec.to_builtins(value)


# Not msgspec, which writes NaN and infinity as null.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_text).encode


def _jsonl_file(path: Path, batches: Iterator[OutputBatch], size: float) -> None:
    with open(path, "xb") as file:
        for batch in batches:
            lines = "".join([_encode(row) + "\n" for row in batch.to_rows()])
            file.write(lines.encode(errors="backslashreplace"))
            if file.tell() >= size:
                break
