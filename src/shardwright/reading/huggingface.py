"""Hand a dataset to Hugging Face's `datasets`."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import conform_table
from shardwright.columns.labels import is_list, of_integer_columns
from shardwright.columns.media_features import of_media_columns
from shardwright.columns.observe import MixedValues, UnstorableValue, observe_array
from shardwright.columns.shape import Shape, schema_of
from shardwright.errors import ShardwrightError
from shardwright.reading.collator import warn_unless_for_trl
from shardwright.reading.formats import optional_import
from shardwright.reading.order.base import RowOrder
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.stream import read_batches, read_rows, rows_per_batch


def to_huggingface(order: RowOrder, rows: RowLookup) -> Any:
    """`datasets` maps only Arrow streams, so the rows are copied to one, in a folder that goes at exit."""
    datasets = optional_import("datasets")
    if order.length is None:
        warn_unless_for_trl(() if rows.schema is None else rows.schema.names)
        features = None if rows.schema is None else _features(datasets, rows.schema, rows)
        return datasets.IterableDataset.from_generator(
            partial(read_rows, order, rows, range(order.end)), features
        )
    tables = (batch.to_table() for batch in read_batches(order, rows, range(order.end), rows_per_batch(rows)))
    path = os.path.join(_folder(os.getpid()), f"{uuid.uuid4().hex}.arrow")
    if rows.schema is not None or not order.length:
        _write(path, rows.fetch(np.empty(0, np.int64), BlockPool(0)).to_table().schema, tables)
    else:
        _write_mapped(path, tables)
    with pa.ipc.open_stream(path) as written:
        features = _features(datasets, written.schema, rows)
    warn_unless_for_trl(features)
    return datasets.Dataset.from_file(path, datasets.DatasetInfo(features=features))


def _features(datasets: Any, schema: pa.Schema, rows: RowLookup) -> Any:
    features = datasets.Features.from_arrow_schema(schema)
    named = datasets.Features.from_dict(of_media_columns(rows.media_features, schema))
    for column, names in of_integer_columns(rows.label_names, schema).items():
        named[column] = datasets.ClassLabel(names=names)
    for column, item in named.items():
        features[column] = datasets.Sequence(item) if is_list(schema.field(column).type) else item
    return features


def _write(path: str, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    with pa.ipc.new_stream(path, schema) as writer:
        for table in tables:
            writer.write_table(conform_table(table, schema))


def _write_mapped(path: str, tables: Iterator[pa.Table]) -> None:
    """A map's types are known only after its last row, so its batches wait on disk until then."""
    shape, schemas, count = Shape(), set(), 0
    with tempfile.TemporaryFile() as waiting:
        try:
            for table in tables:
                for name, column in zip(table.schema.names, table.columns, strict=True):
                    observe_array(shape.field(name, 0), column, lambda index: 0)
                with pa.ipc.new_stream(waiting, table.schema) as writer:
                    writer.write_table(table)
                schemas.add(table.schema)
                count += 1
            waiting.seek(0)
            schema = schemas.pop() if len(schemas) == 1 else schema_of(shape)
            _write(path, schema, (pa.ipc.open_stream(waiting).read_all() for _ in range(count)))
        except (UnstorableValue, MixedValues) as error:
            raise ShardwrightError(f"the map's rows do not fit one Arrow schema: {error}") from None


@cache
def _folder(process: int) -> str:
    folder = tempfile.mkdtemp(prefix="shardwright-datasets-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # A forked child inherits this, and must leave the folder alone.
            shutil.rmtree(folder, ignore_errors=True)

    return folder
