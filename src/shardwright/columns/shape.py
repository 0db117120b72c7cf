"""What kinds of value a column has held, and the one Arrow type that holds them all.

Merging shapes is a plain union, so the inferred type cannot depend on how rows were cut into
blocks, shards or files.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from typing import Final

import msgspec
import pyarrow as pa

from shardwright.columns.type_names import decode_schema, encode_schema

JSON: Final = pa.json_()
# An object with more keys than this, at all depths together, is a mapping and not a record.
MAX_FIELDS = 256
# Arrow's IPC format refuses types nested deeper than 64.
MAX_DEPTH = 48

# Kinds of value. Any other Arrow type is the kind that `kind_of` gives it.
BOOL, INT, FLOAT, STRING, LIST, OBJECT = "bool", "int", "float", "string", "list", "object"
# A value that only JSON holds, or a column that is JSON already.
UNTYPED = "json"
# CSV cells are text that may read as something else. Where they disagree, they stay text.
CELL_BOOL, CELL_INT, CELL_FLOAT, CELL_TEXT = "cell_bool", "cell_int", "cell_float", "cell_text"
# A workbook's cells may also be dates.
CELL_DATE, CELL_TIMESTAMP = "cell_date", "cell_timestamp"
CELL_TIME_TYPES = {CELL_DATE: pa.date32(), CELL_TIMESTAMP: pa.timestamp("us")}
# Flags on integers: one that no float64 equals, and one that only uint64 holds.
INEXACT, PAST_INT64 = "inexact", "past_int64"
# Flags on timestamps: one outside the years 1677 to 2262 that nanoseconds span, and one that needs them.
PAST_NANOSECONDS, NEEDS_NANOSECONDS = "past_ns", "needs_ns"
# `null:float` is an Arrow column of that kind with only nulls. It counts only where no value has been seen.
ONLY_NULLS = "null:"
# `list:768` is a list of that fixed size.
FIXED_LIST = "list:"

_FLAGS = {INEXACT, PAST_INT64, PAST_NANOSECONDS, NEEDS_NANOSECONDS}
_PLAIN = {BOOL: pa.bool_(), INT: pa.int64(), FLOAT: pa.float64(), STRING: pa.string()}
_PLAIN_KINDS = {arrow: kind for kind, arrow in _PLAIN.items()}
_CELLS = {CELL_BOOL: BOOL, CELL_INT: INT, CELL_FLOAT: FLOAT, CELL_TEXT: STRING}
_ANY_CELL = _CELLS.keys() | CELL_TIME_TYPES.keys()


class Shape(msgspec.Struct, omit_defaults=True):
    """The kinds of value seen in a column, a struct's field or a list's items. A table has only `fields`."""

    # Each kind, with the line on which it was first seen.
    kinds: dict[str, int] = {}
    item: Shape | None = None
    fields: dict[str, Shape] = {}
    # The line on which this field first appeared.
    since: int = 0

    def field(self, name: str, line: int) -> Shape:
        if name not in self.fields:
            self.fields[name] = Shape(since=line)
        return self.fields[name]

    def items(self) -> Shape:
        if self.item is None:
            self.item = Shape()
        return self.item

    def merge(self, other: Shape, offset: int = 0) -> None:
        """Take in a shape of later rows, whose lines are `offset` further on."""
        if UNTYPED in self.kinds:
            return
        for kind, line in other.kinds.items():
            self.kinds.setdefault(kind, line + offset)
        if other.item is not None:
            self.items().merge(other.item, offset)
        for name, field in other.fields.items():
            self.field(name, field.since + offset).merge(field, offset)

    def widen(self, other: Shape, offset: int = 0) -> None:
        """`merge` for a table's shape. It collapses JSON columns, so that ever new keys do not grow it."""
        for name, column in other.fields.items():
            mine = self.field(name, column.since + offset)
            mine.merge(column, offset)
            mine.collapse()

    def collapse(self) -> None:
        """If only JSON can hold this column, whatever follows, keep just the line that made it so."""
        if UNTYPED in self.kinds and len(self.kinds) == 1:
            return
        if column_type(self) == JSON and not self._may_resolve():
            self.kinds, self.item, self.fields = {UNTYPED: first_json_line(self)}, None, {}

    def _may_resolve(self) -> bool:
        # A later cell can still turn the cells into text, and a first value outranks any nulls.
        has_cells = UNTYPED not in self.kinds and not self.kinds.keys().isdisjoint(_ANY_CELL)
        return has_cells or all(kind.startswith(ONLY_NULLS) for kind in self.kinds)

    def until(self, line: int) -> Shape:
        """This shape as it was after `line`."""
        return Shape(
            kinds={kind: first for kind, first in self.kinds.items() if first <= line},
            item=self.item and self.item.until(line),
            fields={name: field.until(line) for name, field in self.fields.items() if field.since <= line},
        )

    def lines(self) -> set[int]:
        """Every line on which this shape grew."""
        children = [*self.fields.values(), *([self.item] if self.item else [])]
        return {self.since, *self.kinds.values()}.union(*(child.lines() for child in children))

    def field_count(self) -> int:
        own = sum(1 + field.field_count() for field in self.fields.values())
        return own + (self.item.field_count() if self.item else 0)


def kind_of(leaf: pa.DataType) -> str:
    """The kind of an Arrow type that is neither a list nor a struct."""
    return _PLAIN_KINDS.get(leaf) or encode_schema(pa.schema([("", leaf)]))


@lru_cache(maxsize=256)
def _type_of(kind: str) -> pa.DataType:
    return _PLAIN[kind] if kind in _PLAIN else decode_schema(kind).field(0).type


def schema_of(table: Shape) -> pa.Schema:
    return pa.schema([(name, column_type(column)) for name, column in table.fields.items()])


def column_type(column: Shape) -> pa.DataType:
    """The Arrow type that holds every value seen, unchanged; JSON if there is none."""
    is_leaf = column.item is None and not column.fields
    found = _resolve(column) if is_leaf or column.field_count() <= MAX_FIELDS else None
    return JSON if found is None else found


def first_json_line(column: Shape) -> int:
    """The line with which a JSON column stopped fitting an Arrow type."""
    lines = sorted(column.lines())
    return lines[bisect_left(lines, True, hi=len(lines) - 1, key=lambda line: _is_json(column, line))]


def _is_json(column: Shape, line: int) -> bool:
    return bool(column_type(column.until(line)) == JSON)


def _resolve(shape: Shape) -> pa.DataType | None:
    if shape.item is None and not shape.fields:
        return _resolve_leaf(tuple(shape.kinds))
    return _resolve_any(shape)


@lru_cache(maxsize=1024)
def _resolve_leaf(kinds: tuple[str, ...]) -> pa.DataType | None:
    return _resolve_any(Shape(dict.fromkeys(kinds, 0)))


def _resolve_any(shape: Shape) -> pa.DataType | None:
    if kinds := {kind for kind in shape.kinds if not kind.startswith(ONLY_NULLS)}:
        return _resolve_kinds(_read_cells(kinds), shape)
    declared = {kind.removeprefix(ONLY_NULLS) for kind in shape.kinds}
    found = _resolve_kinds(declared, shape)
    return pa.null() if found is None and len(declared) > 1 else found


def _resolve_kinds(kinds: set[str], shape: Shape) -> pa.DataType | None:
    flags = kinds & _FLAGS
    kinds -= flags
    if not kinds:
        return pa.null()
    if UNTYPED in kinds:
        return None
    if kinds == {OBJECT}:
        fields = [(name, _resolve(field)) for name, field in shape.fields.items()]
        return None if any(found is None for _, found in fields) else pa.struct(fields)
    lists = {kind for kind in kinds if kind == LIST or kind.startswith(FIXED_LIST)}
    if lists == kinds:
        item = _resolve(shape.item or Shape())
        size = int(min(lists).removeprefix(FIXED_LIST)) if len(lists) == 1 and LIST not in lists else -1
        return None if item is None else pa.list_(item, size)
    if lists or OBJECT in kinds:
        return None
    return _widest([_type_of(kind) for kind in sorted(kinds)], flags)


def _read_cells(kinds: set[str]) -> set[str]:
    cells = kinds & _ANY_CELL
    if not cells:
        return kinds
    others = kinds - cells
    if cells <= CELL_TIME_TYPES.keys() and STRING not in others:
        return others | {kind_of(CELL_TIME_TYPES[CELL_TIMESTAMP if CELL_TIMESTAMP in cells else CELL_DATE])}
    numeric = cells <= {CELL_INT, CELL_FLOAT} and not (CELL_FLOAT in cells and INEXACT in others)
    if STRING in others or not (numeric or cells == {CELL_BOOL}):
        return others | {STRING}
    return others | {_CELLS[cell] for cell in cells}


def _as_decimal(integer: pa.DataType) -> pa.DataType:
    """With the digits of the type's largest value. Arrow's own promotion gives int64 one too few."""
    return pa.decimal128(len(str(2 ** (integer.bit_width - pa.types.is_signed_integer(integer)))))


def _widest(leaves: list[pa.DataType], flags: set[str]) -> pa.DataType | None:
    if len(leaves) == 1:
        return leaves[0]
    if all(pa.types.is_integer(leaf) or pa.types.is_floating(leaf) for leaf in leaves):
        if any(map(pa.types.is_floating, leaves)):
            return None if INEXACT in flags else pa.float64()
        if all(map(pa.types.is_unsigned_integer, leaves)):
            return max(leaves, key=lambda leaf: leaf.bit_width)
        return None if PAST_INT64 in flags else pa.int64()
    if all(pa.types.is_timestamp(leaf) and leaf.tz for leaf in leaves) and len({t.tz for t in leaves}) > 1:
        leaves = [pa.timestamp(leaf.unit, "UTC") for leaf in leaves]
    if flags & {PAST_NANOSECONDS, NEEDS_NANOSECONDS} == {PAST_NANOSECONDS}:
        leaves = [
            pa.timestamp("us", t.tz) if pa.types.is_timestamp(t) and t.unit == "ns" else t for t in leaves
        ]
    if any(map(pa.types.is_decimal, leaves)):
        leaves = [_as_decimal(leaf) if pa.types.is_integer(leaf) else leaf for leaf in leaves]
    families = (pa.types.is_timestamp, pa.types.is_duration, pa.types.is_decimal, pa.types.is_time)
    if any(all(map(in_family, leaves)) for in_family in (*families, pa.types.is_date, pa.types.is_map)):
        try:
            schemas = [pa.schema([("", leaf)]) for leaf in leaves]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            return None
    return None
