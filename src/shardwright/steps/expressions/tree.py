"""A polars expression as plain data, which is the only form in which polars lets one be edited."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl

Node = Any
# A panic is no Exception.
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def to_tree(expression: pl.Expr) -> Node:
    return json.loads(expression.meta.serialize(format="json"))


def to_expression(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def kind_of(node: Node) -> str:
    return str(next(iter(node))) if isinstance(node, dict) else str(node)


def function_of(node: Node) -> list[Any]:
    """What a node does, such as ["StructExpr", "FieldByName", "url"] or ["Plus"]; else nothing."""
    if kind_of(node) == "BinaryExpr":
        return [node["BinaryExpr"]["op"]]
    if kind_of(node) != "Function":
        return []
    path, part = [], node["Function"]["function"]
    while isinstance(part, dict) and len(part) == 1:
        [(name, part)] = part.items()
        path.append(name)
    return [*path, part]


def _slots(node: Node) -> list[tuple[Any, Any]]:
    kind = kind_of(node)
    if kind == "Function":
        return [(node[kind]["input"], index) for index in range(len(node[kind]["input"]))]
    keys: dict[str, tuple[str | int, ...]] = {
        "Alias": (0,),
        "BinaryExpr": ("left", "right"),
        "Cast": ("expr",),
        "Eval": ("expr",),
        "Ternary": ("predicate", "truthy", "falsy"),
    }
    return [(node[kind], key) for key in keys.get(kind, ())]


def inputs_of(node: Node) -> list[Node]:
    return [holder[key] for holder, key in _slots(node)]


def set_inputs(node: Node, inputs: list[Node]) -> None:
    for (holder, key), value in zip(_slots(node), inputs, strict=True):
        holder[key] = value


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in inputs_of(node):
        yield from walk(child)


def reason(error: BaseException) -> str:
    """polars' message without its query plan and its advice on the Python API."""
    return str(error).strip().split("\n\n")[0].replace("\n", " ")
