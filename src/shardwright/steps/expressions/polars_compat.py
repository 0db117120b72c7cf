"""All that we rely on of polars and that it does not promise to keep.

Chiefly that is the JSON form of an expression, the only form in which polars lets one be edited.
Other modules pass its nodes around and never look inside. pyproject.toml caps polars for this file.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Any

import polars as pl

from shardwright.errors import ShardwrightError

Node = Any
# A panic is no Exception.
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
# polars marks this type as unstable.
INT128 = pl.Int128


class Op(Enum):
    """What a node does, as far as we treat it specially."""

    ADD_INTERVAL = auto()
    ALIAS = auto()
    ARITHMETIC = auto()
    CASE = auto()
    CAST = auto()
    COLUMN = auto()
    COMPARISON = auto()
    CONSTANT = auto()
    DIVIDE = auto()
    FIELD = auto()
    IN_LIST = auto()
    INTEGER_DIVIDE = auto()
    LAMBDA_ARGUMENT = auto()
    LIST_CONTAINS = auto()
    LIST_SUM = auto()
    NULL_TEST = auto()
    OTHER_ROWS = auto()
    PARSE_TIME = auto()
    POWER = auto()
    SEVERAL_COLUMNS = auto()
    TEXT_SEARCH = auto()
    OTHER = auto()


CAN_OVERFLOW = (Op.ARITHMETIC, Op.INTEGER_DIVIDE, Op.LIST_SUM, Op.POWER)

_BY_KIND = {
    "Alias": Op.ALIAS,
    "Cast": Op.CAST,
    "Column": Op.COLUMN,
    "Element": Op.LAMBDA_ARGUMENT,
    "Literal": Op.CONSTANT,
    "Selector": Op.SEVERAL_COLUMNS,
    "Ternary": Op.CASE,
    **dict.fromkeys(["Agg", "Len", "Explode", "Over", "SubPlan"], Op.OTHER_ROWS),
}
# By the start of what `_function` gives.
_BY_FUNCTION = {
    "Pow": Op.POWER,
    "Sql.IsIn": Op.IN_LIST,
    "ListExpr.Contains": Op.LIST_CONTAINS,
    "TemporalExpr.OffsetBy": Op.ADD_INTERVAL,
    "Sql.Binary.IntDiv": Op.INTEGER_DIVIDE,
    "StructExpr.FieldByName": Op.FIELD,
    "ListExpr.Sum": Op.LIST_SUM,
    "StringExpr.Contains": Op.TEXT_SEARCH,
    "StringExpr.Strptime": Op.PARSE_TIME,
    **dict.fromkeys(["Plus", "Minus", "Multiply", "Sql.Binary.Mul", "Abs", "Negate"], Op.ARITHMETIC),
    **dict.fromkeys(["TrueDivide", "Sql.Binary.Div", "Sql.Binary.Rem"], Op.DIVIDE),
    **dict.fromkeys(
        ["Eq", "NotEq", "EqValidity", "NotEqValidity", "Lt", "LtEq", "Gt", "GtEq"], Op.COMPARISON
    ),
    **dict.fromkeys(["Boolean.IsNull", "Boolean.IsNotNull"], Op.NULL_TEST),
}
# Where each kind of node keeps its inputs. A Function has a list of them.
_INPUT_KEYS: dict[str, tuple[str | int, ...]] = {
    "Alias": (0,),
    "BinaryExpr": ("left", "right"),
    "Cast": ("expr",),
    "Eval": ("expr",),
    "Filter": ("input", "by"),
    "Ternary": ("predicate", "truthy", "falsy"),
}
# Each is tried before any expression of the user's, and must have a node that does this.
_PROBES = {
    **dict.fromkeys(["a + b", "a - b", "a * b", "-a", "abs(a)"], Op.ARITHMETIC),
    **dict.fromkeys(["a / b", "a % b"], Op.DIVIDE),
    "a = b": Op.COMPARISON,
    "a IN (1, 2)": Op.IN_LIST,
    "array_contains(a, b)": Op.LIST_CONTAINS,
    "a + INTERVAL '1 day'": Op.ADD_INTERVAL,
    "a // b": Op.INTEGER_DIVIDE,
    "power(a, b)": Op.POWER,
    "array_sum(a)": Op.LIST_SUM,
    "CAST(a AS DATE)": Op.CAST,
    "CASE WHEN a THEN b END": Op.CASE,
    "date(a)": Op.PARSE_TIME,
    "array_filter(a, lambda x: x)": Op.LAMBDA_ARGUMENT,
}


def to_tree(expression: pl.Expr) -> Node:
    return json.loads(expression.meta.serialize(format="json"))


def to_expression(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def op_of(node: Node) -> Op:
    if not (path := _function(node)):
        return _BY_KIND.get(_kind(node), Op.OTHER)
    starts = (".".join(map(str, path[:length])) for length in (1, 2, 3))
    return next((_BY_FUNCTION[start] for start in starts if start in _BY_FUNCTION), Op.OTHER)


def is_function(node: Node) -> bool:
    """Operators count."""
    return bool(_function(node))


def name_in(node: Node) -> str:
    """The name of a COLUMN, an ALIAS or a FIELD."""
    if op_of(node) is Op.FIELD:
        return str(_function(node)[2])
    return str(node["Alias"][1] if op_of(node) is Op.ALIAS else node["Column"])


def column_named(name: str) -> Node:
    """Unlike `pl.col`, this takes no name for a pattern."""
    return {"Column": name}


def is_strict_cast(node: Node) -> bool:
    return bool(node["Cast"]["options"] == "Strict")


def is_regex_search(node: Node) -> bool:
    return op_of(node) is Op.TEXT_SEARCH and not _function(node)[2]["literal"]


def parses_time_without_format(node: Node) -> bool:
    return op_of(node) is Op.PARSE_TIME and _function(node)[2][1]["format"] is None


def inputs_of(node: Node) -> list[Node]:
    return [holder[key] for holder, key in _slots(node)]


def set_inputs(node: Node, inputs: list[Node]) -> None:
    for (holder, key), value in zip(_slots(node), inputs, strict=True):
        holder[key] = value


def lambda_of(node: Node) -> Node | None:
    """What the node works out for each item of the list that is its input, if it is of that kind."""
    return node["Eval"]["evaluation"] if _kind(node) == "Eval" else None


def set_lambda(node: Node, body: Node) -> None:
    node["Eval"]["evaluation"] = body


def walk(node: Node, *, into_lambdas: bool = False) -> Iterator[Node]:
    yield node
    body = lambda_of(node) if into_lambdas else None
    for child in inputs_of(node) + ([] if body is None else [body]):
        yield from walk(child, into_lambdas=into_lambdas)


@cache
def require_known_polars() -> None:
    """Raise if polars has renamed a node, which would otherwise switch off the guard against overflow."""
    for sql, op in _PROBES.items():
        try:
            nodes = list(walk(to_tree(pl.sql_expr(sql)), into_lambdas=True))
            known = op in map(op_of, nodes) and "a" in (name_in(n) for n in nodes if op_of(n) is Op.COLUMN)
        except (*POLARS_ERRORS, LookupError, TypeError, AttributeError, ValueError):
            known = False
        if not known:
            raise _unknown_form(sql)


def require_no_hidden_arithmetic(sql: str, tree: Node) -> None:
    """Raise if arithmetic lies below a kind of node that `walk` cannot enter."""

    def has_arithmetic(expression: pl.Expr) -> bool:
        return op_of(to_tree(expression)) in CAN_OVERFLOW or any(map(has_arithmetic, expression.meta.pop()))

    if any(not inputs_of(n) and has_arithmetic(to_expression(n)) for n in walk(tree, into_lambdas=True)):
        raise _unknown_form(sql)


def overflowed_bits(error: BaseException) -> int | None:
    """The width of the integer type into which a cast from INT128 has failed, if that is the error."""
    match = re.search(r"`i128` to `[iu](\d+)`", str(error))
    return int(match[1]) if match else None


def reason(error: BaseException) -> str:
    """polars' message without its query plan and its advice on the Python API."""
    return str(error).strip().split("\n\n")[0].replace("\n", " ").partition(" Hint: ")[0]


def _unknown_form(sql: str) -> ShardwrightError:
    return ShardwrightError(
        f"polars {pl.__version__} represents {sql!r} in a form that shardwright does not know, so an integer "
        "overflow could go unnoticed. Install the polars that shardwright requires (`pip check` tells), "
        "or use a function in place of SQL."
    )


def _kind(node: Node) -> str:
    return str(next(iter(node))) if isinstance(node, dict) else str(node)


def _function(node: Node) -> list[Any]:
    """Such as ["StructExpr", "FieldByName", "url"] or ["Plus"]; empty for other kinds of node."""
    if _kind(node) == "BinaryExpr":
        return [node["BinaryExpr"]["op"]]
    if _kind(node) != "Function":
        return []
    path, part = [], node["Function"]["function"]
    while isinstance(part, dict) and len(part) == 1:
        [(name, part)] = part.items()
        path.append(name)
    return [*path, part]


def _slots(node: Node) -> list[tuple[Any, Any]]:
    kind = _kind(node)
    if kind == "Function":
        return [(node[kind]["input"], index) for index in range(len(node[kind]["input"]))]
    return [(node[kind], key) for key in _INPUT_KEYS.get(kind, ())]
