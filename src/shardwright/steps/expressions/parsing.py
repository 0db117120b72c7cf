"""From SQL text to an expression whose value depends on its row alone."""

from __future__ import annotations

import re

import polars as pl

from shardwright.errors import JobError
from shardwright.steps.expressions.polars_compat import (
    POLARS_ERRORS,
    Node,
    Op,
    inputs_of,
    is_regex_search,
    name_in,
    op_of,
    parses_time_without_format,
    reason,
    require_known_polars,
    require_no_hidden_arithmetic,
    to_expression,
    to_tree,
    walk,
)
from shardwright.steps.expressions.spelling import (
    for_polars,
    interval_literals,
    operator_advice,
    refuse_python_habits,
    without_text,
)

# polars reads the clock while it parses, so these leave only a constant in the expression.
_CLOCK = re.compile(r"\b(current_(date|time|timestamp)|localtime|localtimestamp)\b|\b(now|today)\s*\(")
_RANDOM = re.compile(r"\b(rand|random|uuid|gen_random_uuid)\s*\(")
_EQUALS_NULL = re.compile(r"(=|<>)\s*null\b")
_OTHER_ROWS = re.compile(r"\bselect\b|\)\s*over\b")


def parse(sql: str) -> Node:
    """Raises JobError for anything but one expression over one row."""
    require_known_polars()
    bare = without_text(sql)
    if _CLOCK.search(bare):
        raise JobError(f"{sql!r} reads the clock, so no two runs would agree. Write the date itself.")
    if _RANDOM.search(bare):
        raise JobError(f"{sql!r} is random, so no two runs would agree. To sample rows, use a split step.")
    if _OTHER_ROWS.search(bare):
        raise _not_row_by_row(sql)
    if _EQUALS_NULL.search(bare):
        raise JobError(f"{sql!r} compares with NULL, which is never true. Write IS NULL or IS NOT NULL.")
    refuse_python_habits(sql)
    spelt = for_polars(sql)
    try:
        tree = to_tree(pl.sql_expr(spelt))
        for node in walk(tree):
            _try_pattern(node)
    except POLARS_ERRORS as error:
        raise JobError(
            f"{sql!r} is not an SQL expression that polars knows: {reason(error)}{operator_advice(sql)}"
        ) from None
    if any(op_of(node) is Op.SEVERAL_COLUMNS for node in walk(tree)):
        raise JobError(f"{sql!r} stands for several columns. Name each one.")
    if op_of(tree) is Op.ALIAS and not _parses(f"({spelt}\n)"):
        # polars takes a stray last word for an alias, so that `n > 10k` would mean `n > 10`.
        raise JobError(
            f"{sql!r} has {name_in(tree)!r} left over at its end. An operator is missing, or a "
            "column's name with a space in it needs double quotes."
        )
    if any(op_of(node) is Op.OTHER_ROWS for node in walk(tree)):
        raise _not_row_by_row(sql)
    if any(map(_guesses_format, walk(tree))):
        raise JobError(
            f"{sql!r} would guess a date format from other rows. Give the format, as in "
            "DATE(day, '%Y-%m-%d') or STRPTIME(time, '%Y-%m-%d %H:%M:%S')."
        )
    for literal in interval_literals(sql):
        if _has_wrapped(literal, tree):
            raise JobError(
                f"{sql!r} overflows in {literal}: past 292 years, one can only be added to a time."
            )
    require_no_hidden_arithmetic(sql, tree)
    return tree


def require_row_by_row(sql: str, expression: pl.Expr, schema: pl.Schema) -> None:
    """Ask polars whether each value depends on its row alone. That needs the types, which `parse` lacks."""
    # Beside a column, a constant counts as one value for each row.
    beside = pl.struct(expression.alias("value"), pl.col(schema.names()[-1]).alias("other"))
    if not beside.meta.is_row_separable(schema=schema):
        raise _not_row_by_row(sql)


def _parses(sql: str) -> bool:
    try:
        pl.sql_expr(sql)
    except POLARS_ERRORS:
        return False
    return True


def _has_wrapped(interval: str, tree: Node) -> bool:
    """polars keeps an interval as it is written after `time +`, and elsewhere in 64 bits of nanoseconds."""
    if not _parses(interval) or to_tree(pl.sql_expr(interval)) not in walk(tree, into_lambdas=True):
        return False
    start = "TIMESTAMP '1970-01-01 00:00:00'"
    true, held = (
        pl.sql_expr(f"CAST({sum} AS BIGINT)") for sum in (f"{start} + {interval}", f"{interval} + {start}")
    )
    return bool(pl.select((true - held).abs() > 1).item())


def _try_pattern(node: Node) -> None:
    """A wrong regular expression would otherwise fail every row."""
    if is_regex_search(node):
        pattern = inputs_of(node)[1]
        if op_of(pattern) is Op.CONSTANT:
            pl.select(pl.lit("").str.contains(to_expression(pattern)))


def _guesses_format(node: Node) -> bool:
    return parses_time_without_format(node) and any(op_of(part) is Op.COLUMN for part in walk(node))


def _not_row_by_row(sql: str) -> JobError:
    return JobError(
        f"{sql!r} looks at other rows or makes new ones, and SQL runs row by row here: "
        "aggregates, windows, subqueries and UNNEST cannot be used."
    )
