"""The rows of several datasets, with one range of ids after the other."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import Column, conform
from shardwright.columns.labels import LabelNames
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import type_name
from shardwright.errors import ShardwrightError
from shardwright.reading.arguments import ArgumentError, one_of
from shardwright.reading.order.base import Ints, edges_of, groups
from shardwright.reading.rows.base import RowLookup, Tokens
from shardwright.reading.rows.batch import OutputBatch, Values
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.rows.mapped import ChosenColumns
from shardwright.reading.rows.stored import take

_ONE_CHUNK_BYTES = 256 << 20


class JoinedRows(RowLookup):
    """Has every source's columns. Where a source lacks one, it is null."""

    def __init__(self, children: Sequence[RowLookup]) -> None:
        self._children = children
        self.starts = edges_of([child.count for child in children])
        self.count, self.bytes = int(self.starts[-1]), sum(child.bytes for child in children)
        schemas = [child.schema for child in children if child.schema is not None]
        self.schema = _common_schema(schemas) if len(schemas) == len(children) else None
        self.path = children[0].path if len({child.path for child in children}) == 1 else None
        pad_id = next((child.tokens.pad_id for child in children if child.tokens.pad_id is not None), None)
        self.tokens = Tokens(
            pad_id,
            max(child.tokens.pack_length for child in children),
            tuple(dict(pair for child in reversed(children) for pair in child.tokens.other_ids).items()),
            all(child.tokens.classifier for child in children),
        )
        self.label_names = _common_label_names(children)
        self.media_features = dict(pair for child in children[::-1] for pair in child.media_features.items())

    def identity(self) -> list[str]:
        return [name for child in self._children for name in child.identity()]

    def with_columns(self, names: list[str]) -> RowLookup:
        if self.schema is None:
            return ChosenColumns(self, names)
        schema = pa.schema([self.schema.field(one_of("column", name, self.schema.names)) for name in names])
        joined = JoinedRows(
            [
                child.with_columns([name for name in names if child.schema and name in child.schema.names])
                for child in self._children
            ]
        )
        joined.schema = schema
        return joined

    def _shares(self, ids: Ints) -> list[tuple[RowLookup, Ints, Ints]]:
        """Each source that has some of `ids`, its own ids for them, and their places."""
        sources = groups(self.starts.searchsorted(ids, "right") - 1)
        return [(self._children[i], ids[places] - self.starts[i], places) for i, places in sources]

    def expect(self, ids: Ints, pool: BlockPool) -> None:
        for child, own, _ in self._shares(ids):
            child.expect(own, pool)

    def fetch(self, ids: Ints, pool: BlockPool) -> OutputBatch:
        shares = self._shares(ids) or [(self._children[0], ids, ids)]
        batches = [child.fetch(own, pool) for child, own, _ in shares]
        order = np.argsort(np.concatenate([places for _, _, places in shares]))
        columns: dict[str, Values] = {}
        if self.schema is not None:
            for field in self.schema:
                columns[field.name] = _merged(
                    [_as_type(batch, field) for batch in batches], field.type, order
                )
            return OutputBatch(columns, len(ids))
        known = [name for child in self._children if child.schema for name in child.schema.names]
        for name in dict.fromkeys([*known, *(name for batch in batches for name in batch.columns)]):
            values: list[object] = []
            for batch in batches:
                values += batch.values(name) if name in batch.columns else [None] * batch.rows
            columns[name] = [values[index] for index in order.tolist()]
        return OutputBatch(columns, len(ids))


def _common_label_names(children: Sequence[RowLookup]) -> LabelNames:
    common: LabelNames = {}
    for column, names in {k: v for child in children for k, v in child.label_names.items()}.items():
        if all(child.label_names.get(column, names) == names for child in children):
            common[column] = names
        else:
            logging.getLogger("shardwright").warning(
                "The labels in column %r have other names in one dataset than in another, so one number may "
                "stand for two labels. Give their jobs' encode_labels the same `names`.",
                column,
            )
    return common


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    types: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        known = types.setdefault(field.name, field.type)
        if JSON in (known, field.type):
            types[field.name] = JSON
            continue
        try:
            pair = [pa.schema([("", known)]), pa.schema([("", field.type)])]
            types[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0].type
        except pa.ArrowException:
            raise ArgumentError(
                f"column {field.name!r} is {type_name(known)} in one dataset and {type_name(field.type)} in "
                "another. Leave it out with select_columns, or give it one type with map."
            ) from None
    return pa.schema(types)


def _as_type(batch: OutputBatch, field: pa.Field) -> Column:
    if field.name not in batch.columns:
        return pa.nulls(batch.rows, field.type)
    column = batch.arrow(field.name)
    if column.type == field.type:
        return column
    try:
        return conform(column, JSON) if field.type == JSON else column.cast(field.type)
    except (pa.ArrowException, UnstorableValue, MixedValues) as error:
        raise ShardwrightError(
            f"column {field.name!r} is {type_name(field.type)} in the mixture, which cannot hold one of its "
            f"values: {error}. Leave it out with select_columns, or give it one type with map."
        ) from None


def _merged(columns: list[Column], arrow: pa.DataType, order: Ints) -> Column:
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    whole = pa.chunked_array(chunks, arrow)
    if (order[1:] > order[:-1]).all():
        return whole
    if whole.nbytes < _ONE_CHUNK_BYTES:
        return take(whole, order)
    # `take` makes one array, whose offsets could overflow.
    return pa.chunked_array([whole.slice(index, 1).chunk(0) for index in order.tolist()], arrow)
