"""An expression fitted to a schema, so that it gives the right value or fails."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from shardwright.columns.convert import Column, conform, to_values
from shardwright.columns.observe import observe_array
from shardwright.columns.shape import JSON, Shape, column_type
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError
from shardwright.steps.base import require_columns
from shardwright.steps.expressions.parsing import parse, require_row_by_row
from shardwright.steps.expressions.tree import (
    POLARS_ERRORS,
    Node,
    function_of,
    inputs_of,
    kind_of,
    reason,
    set_inputs,
    to_expression,
    to_tree,
)

_CAN_OVERFLOW = {"Plus", "Minus", "Multiply", "Mul", "Abs", "Negate", "IntDiv"}
_DIVIDES = {"Div", "TrueDivide", "IntDiv", "Rem"}
_NULL_TESTS = (["Boolean", "IsNull"], ["Boolean", "IsNotNull"])
# A column of ones, which also gives the frame its height when the expression uses no other.
_ONES = "shardwright ones"


class RowFault(Exception):
    """The expression has no value for at least one of the rows."""


@lru_cache(maxsize=256)
def _compile(sql: str, fields: tuple[tuple[str, pa.DataType], ...]) -> Program:
    return Program(sql, pa.schema(fields))


def compile_expression(sql: str, schema: pa.Schema) -> Program:
    """Raises StepError if the expression does not fit these columns."""
    return _compile(sql, tuple(zip(schema.names, schema.types, strict=True)))


class Program:
    type: pa.DataType

    def __init__(self, sql: str, schema: pa.Schema) -> None:
        self._sql = sql
        self._schema = schema
        tree = parse(sql)
        self._used = list(dict.fromkeys(to_expression(tree).meta.root_names()))
        try:
            require_columns(schema, self._used)
        except StepError as error:
            quotes = """ For a text, put single quotes inside YAML's own: "'text'"."""
            raise StepError(f"{error}{quotes if kind_of(tree) == 'Column' else ''}") from None
        self._copied = self._used[0] if kind_of(tree) == "Column" else None
        if self._copied is not None:
            self.type = schema.field(self._copied).type
            return
        # The frame's name for each text taken from a JSON column, with that column and the keys.
        self._json_texts: dict[str, tuple[str, list[str]]] = {}
        tree = self._reach_into_json(tree, as_text=False)
        try:
            self._empty = self._frame(schema.empty_table())
            self._expression = self._widened(self._guard(tree), tree)
            result = self._evaluate(self._empty)
            require_row_by_row(sql, self._expression, self._empty.schema)
        except (*POLARS_ERRORS, pa.ArrowException) as error:
            types = ", ".join(f"{name} is {type_name(schema.field(name).type)}" for name in self._used)
            raise StepError(
                f"{sql!r} cannot be worked out{f' ({types})' * bool(types)}: {reason(error)}"
            ) from None
        shape = Shape()
        observe_array(shape, result, lambda index: 0)
        self.type = column_type(shape)

    def run(self, table: pa.Table) -> Column:
        if self._copied is not None:
            return table[self._copied]
        try:
            return conform(self._evaluate(self._frame(table)), self.type)
        except POLARS_ERRORS as error:
            overflow = "`i128` to `i64`" in str(error)
            cause = "an integer overflows 64 bits. Cast it to DOUBLE first." if overflow else reason(error)
            raise RowFault(f"{self._sql!r} fails: {cause}") from None

    def _evaluate(self, frame: pl.DataFrame) -> Column:
        result = frame.with_columns(self._expression.alias(_ONES))[_ONES]
        return result.to_arrow(compat_level=pl.CompatLevel.oldest())

    def _frame(self, table: pa.Table) -> pl.DataFrame:
        columns = {name: table[name] for name in self._used if table[name].type != JSON}
        for name, (column, keys) in self._json_texts.items():
            columns[name] = pa.array([_text_at(v, keys) for v in to_values(table[column])], pa.string())
        return pl.DataFrame(pa.table({**columns, _ONES: np.ones(table.num_rows, np.int8)}))

    def _reach_into_json(self, node: Node, as_text: bool) -> Node:
        """A JSON value has no one type, so it may only be cast, as `->>` does, or tested for null."""
        inner, keys = node, list[str]()
        while function_of(inner)[:2] == ["StructExpr", "FieldByName"]:
            keys.insert(0, function_of(inner)[2])
            inner = inputs_of(inner)[0]
        if kind_of(inner) == "Column" and self._schema.field(inner["Column"]).type == JSON:
            column = inner["Column"]
            if not as_text:
                raise StepError(
                    f"{self._sql!r} uses {column!r}, which is stored as JSON since its values have no one "
                    f"type. Say which is meant: CAST({column} AS TEXT), CAST({column} AS DOUBLE) or "
                    f"{column}->>'key'."
                )
            name = "->".join([column, *map(repr, keys)])
            self._json_texts[name] = column, keys
            return {"Column": name}
        as_text = kind_of(node) == "Cast" or function_of(node) in _NULL_TESTS
        set_inputs(node, [self._reach_into_json(child, as_text) for child in inputs_of(node)])
        return node

    def _guard(self, node: Node) -> Node:
        """Mend, from the leaves up, each place where polars would give a wrong value or none."""
        set_inputs(node, [self._guard(child) for child in inputs_of(node)])
        inputs = [to_expression(child) for child in inputs_of(node)]
        types = [self._type_of(child) for child in inputs_of(node)]
        function = function_of(node)

        def taking(*changed: pl.Expr) -> pl.Expr:
            set_inputs(node, [to_tree(expression) for expression in changed])
            return to_expression(node)

        if kind_of(node) == "Ternary" and types[0] == pl.Null:
            return to_tree(taking(inputs[0].cast(pl.Boolean), *inputs[1:]))
        if kind_of(node) == "Cast" and types[0] == pl.String and self._type_of(node).is_temporal():
            if self._type_of(node) != pl.Date:
                raise StepError(f"{self._sql!r} casts text to a time. Use STRPTIME(text, 'format').")
            return to_tree(inputs[0].str.to_date("%Y-%m-%d", strict=node["Cast"]["options"] == "Strict"))
        if not function or not inputs:
            return node
        if pl.Null in types and not self._works(node):
            return to_tree(pl.lit(None))
        if function[:2] == ["StructExpr", "FieldByName"] and not self._works(node):
            raise StepError(f"{self._sql!r} asks for the field {function[2]!r}, which no row has.")
        operator, integers = str(function[-1]), all(dtype.is_integer() for dtype in types)
        if operator in _CAN_OVERFLOW and integers:
            return to_tree(taking(*(operand.cast(pl.Int128) for operand in inputs)).cast(pl.Int64))
        if function == ["ListExpr", "Sum"] and isinstance(types[0], pl.List) and types[0].inner.is_integer():
            return to_tree(taking(inputs[0].cast(pl.List(pl.Int128))).cast(pl.Int64))
        if function[0] == "Pow" and types[0].is_integer():
            return to_tree(taking(inputs[0].cast(pl.Float64), *inputs[1:]))
        if operator in _DIVIDES and types[1].is_numeric() and not inputs[1].meta.root_names():
            # polars multiplies by a constant's reciprocal, so that 49 / 49 is not 1; not so by a column's.
            return to_tree(taking(inputs[0], inputs[1] * pl.col(_ONES)))
        return node

    def _widened(self, node: Node, written: Node) -> pl.Expr:
        """Integers come out as int64, as the readers give them, unless a cast asks for another type."""
        dtype = self._type_of(node)
        asked = kind_of(written) == "Cast" and dtype != pl.Int128
        keep = asked or not dtype.is_integer() or dtype == pl.UInt64
        return to_expression(node) if keep else to_expression(node).cast(pl.Int64, strict=True)

    def _type_of(self, node: Node) -> pl.DataType:
        return self._empty.lazy().select(to_expression(node)).collect_schema().dtypes()[0]

    def _works(self, node: Node) -> bool:
        try:
            self._empty.clear(2).with_columns(to_expression(node).alias(_ONES))
        except POLARS_ERRORS:
            return False
        return True


def _text_at(value: Any, keys: list[str]) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
