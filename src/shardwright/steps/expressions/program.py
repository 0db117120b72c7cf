"""An SQL expression compiled for one schema. It gives the right value or fails, and never overflows."""

from __future__ import annotations

import json
from copy import deepcopy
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
from shardwright.steps.expressions.comparisons import align_comparison
from shardwright.steps.expressions.parsing import parse, require_row_by_row
from shardwright.steps.expressions.polars_compat import (
    INT128,
    POLARS_ERRORS,
    Node,
    Op,
    column_named,
    inputs_of,
    is_function,
    is_strict_cast,
    lambda_of,
    name_in,
    op_of,
    overflowed_bits,
    reason,
    set_inputs,
    set_lambda,
    to_expression,
    to_tree,
)
from shardwright.steps.expressions.spelling import chained_comparison, has_chain, operator_advice
from shardwright.steps.expressions.time_arithmetic import OUT_OF_RANGE, guard_times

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
        self._has_chain = has_chain(sql)
        self._used = list(dict.fromkeys(to_expression(tree).meta.root_names()))
        try:
            require_columns(schema, self._used)
        except StepError as error:
            quotes = """ For a text, put single quotes inside YAML's own: "'text'"."""
            raise StepError(f"{error}{quotes if op_of(tree) is Op.COLUMN else ''}") from None
        self._copied = self._used[0] if op_of(tree) is Op.COLUMN else None
        if self._copied is not None:
            self.type = schema.field(self._copied).type
            return
        # The frame's name for each text taken from a JSON column, with that column and the keys.
        self._json_texts: dict[str, tuple[str, list[str]]] = {}
        tree = self._reach_into_json(tree, as_text=False)
        try:
            self._empty = self._frame(schema.empty_table())
            self._expression = self._widened(guard_times(self._guard(tree), self._type_of), tree)
            result = self._evaluate(self._empty)
            require_row_by_row(sql, self._expression, self._empty.schema)
        except (*POLARS_ERRORS, pa.ArrowException) as error:
            types = ", ".join(f"{name} is {type_name(schema.field(name).type)}" for name in self._used)
            raise StepError(
                f"{sql!r} cannot be worked out{f' ({types})' * bool(types)}: {reason(error)}"
                f"{operator_advice(sql)}"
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
            bits = overflowed_bits(error)
            cause = f"an integer overflows {bits} bits. Cast it to DOUBLE first." if bits else reason(error)
            if OUT_OF_RANGE in cause:
                cause = "a time or an interval overflows 64 bits, which in nanoseconds is at 292 years."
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
        while op_of(inner) is Op.FIELD:
            keys.insert(0, name_in(inner))
            inner = inputs_of(inner)[0]
        if op_of(inner) is Op.COLUMN and self._schema.field(name_in(inner)).type == JSON:
            column = name_in(inner)
            if not as_text:
                raise StepError(
                    f"{self._sql!r} uses {column!r}, which is stored as JSON since its values have no one "
                    f"type. Say which is meant: CAST({column} AS TEXT), CAST({column} AS DOUBLE) or "
                    f"{column}->>'key'."
                )
            name = "->".join([column, *map(repr, keys)])
            self._json_texts[name] = column, keys
            return column_named(name)
        as_text = op_of(node) in (Op.CAST, Op.NULL_TEST)
        set_inputs(node, [self._reach_into_json(child, as_text) for child in inputs_of(node)])
        return node

    def _guard(self, node: Node) -> Node:
        """Rewrite, from the leaves up, each node for which polars would give a wrong value or none."""
        set_inputs(node, [self._guard(child) for child in inputs_of(node)])
        inputs = [to_expression(child) for child in inputs_of(node)]
        types = [self._type_of(child) for child in inputs_of(node)]
        op = op_of(node)
        if lambda_of(node) is not None:
            self._guard_lambda(node, types)
            # A lambda that does not fit its list fails here.
            self._empty.with_columns(to_expression(node).alias(_ONES))
        self._guard_comparison(node, types)

        def taking(*changed: pl.Expr) -> pl.Expr:
            set_inputs(node, [to_tree(expression) for expression in changed])
            return to_expression(node)

        if op is Op.CASE and types[0] == pl.Null:
            return to_tree(taking(inputs[0].cast(pl.Boolean), *inputs[1:]))
        if op is Op.CAST and types[0] == pl.String and self._type_of(node).is_temporal():
            if self._type_of(node) != pl.Date:
                raise StepError(f"{self._sql!r} casts text to a time. Use STRPTIME(text, 'format').")
            return to_tree(inputs[0].str.to_date("%Y-%m-%d", strict=is_strict_cast(node)))
        if not is_function(node) or not inputs:
            return node
        if pl.Null in types and not self._works(node):
            return to_tree(pl.lit(None))
        if op is Op.FIELD and not self._works(node):
            raise StepError(f"{self._sql!r} asks for the field {name_in(node)!r}, which no row has.")
        if wide := _wide_inputs(node, types):
            return to_tree(taking(*wide).cast(pl.Int64))
        if op is Op.POWER and types[0].is_integer():
            return to_tree(taking(inputs[0].cast(pl.Float64), *inputs[1:]))
        if op in (Op.DIVIDE, Op.INTEGER_DIVIDE) and types[1].is_numeric() and not inputs[1].meta.root_names():
            # polars multiplies by a constant's reciprocal, so that 49 / 49 is not 1; not so by a column's.
            return to_tree(taking(inputs[0], inputs[1] * pl.col(_ONES)))
        return node

    def _guard_comparison(self, node: Node, types: list[pl.DataType]) -> None:
        # Only the types tell `a = b = c` on numbers from `a > 1 = flag`.
        is_mixed = pl.Boolean in types and any(dtype not in (pl.Boolean, pl.Null) for dtype in types)
        if self._has_chain and op_of(node) is Op.COMPARISON and is_mixed:
            raise StepError(chained_comparison(self._sql))
        align_comparison(self._sql, node, types)

    def _guard_lambda(self, node: Node, input_types: list[pl.DataType]) -> None:
        """If `node` applies a lambda to each item of a list, make an overflow in that lambda fail."""
        if (body := lambda_of(node)) is not None and isinstance(input_types[0], pl.List | pl.Array):
            item_type = input_types[0].inner
            body = self._guard_in_lambda(body, item_type)
            set_lambda(node, guard_times(body, lambda part: self._type_of(_with_null_item(part, item_type))))

    def _guard_in_lambda(self, node: Node, item_type: Any) -> Node:
        """Results keep the type that polars gives them, so that a list of token ids stays narrow."""
        set_inputs(node, [self._guard_in_lambda(child, item_type) for child in inputs_of(node)])
        types = [self._type_of(_with_null_item(child, item_type)) for child in inputs_of(node)]
        self._guard_lambda(node, types)
        self._guard_comparison(node, types)
        if not (wide := _wide_inputs(node, types)):
            return node
        dtype = self._type_of(_with_null_item(node, item_type))
        set_inputs(node, [to_tree(expression) for expression in wide])
        return to_tree(to_expression(node).cast(dtype))

    def _widened(self, node: Node, written: Node) -> pl.Expr:
        """Integers come out as int64, as the readers give them, unless a cast asks for another type."""
        dtype = self._type_of(node)
        asked = op_of(written) is Op.CAST and dtype != INT128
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


def _wide_inputs(node: Node, types: list[pl.DataType]) -> list[pl.Expr]:
    """For arithmetic on integers, its inputs in 128 bits, where it cannot wrap round. Otherwise none."""
    op = op_of(node)
    if op in (Op.ARITHMETIC, Op.INTEGER_DIVIDE) and all(dtype.is_integer() for dtype in types):
        return [to_expression(child).cast(INT128) for child in inputs_of(node)]
    if op is Op.LIST_SUM and isinstance(types[0], pl.List) and types[0].inner.is_integer():
        return [to_expression(inputs_of(node)[0]).cast(pl.List(INT128))]
    return []


def _with_null_item(node: Node, item_type: Any) -> Node:
    """A copy of a part of a lambda that has a type outside it: a typed null stands for the argument."""
    if op_of(node) is Op.LAMBDA_ARGUMENT:
        return to_tree(pl.lit(None).cast(item_type))
    copy = deepcopy(node)
    set_inputs(copy, [_with_null_item(child, item_type) for child in inputs_of(node)])
    return copy


def _text_at(value: Any, keys: list[str]) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
