"""Make arithmetic on times and intervals fail where polars would wrap round or give null.

The same sum is worked out roughly in floats, which cannot wrap. A result far from that is wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import polars as pl

from shardwright.steps.expressions.polars_compat import (
    Node,
    Op,
    inputs_of,
    op_of,
    set_inputs,
    to_expression,
    to_tree,
)

TypeOf = Callable[[Node], pl.DataType]

# polars has no expression that raises, so this text is cast to a number, and its error quotes it.
OUT_OF_RANGE = "time out of range"
_NANOSECONDS_IN = {"ns": 1, "us": 10**3, "ms": 10**6}
# In nanoseconds. Wrapping round is off by at least 2**64, and the estimate by far less.
_TOLERANCE = 2.0**62


def in_nanoseconds(time: pl.Expr, dtype: Any, number: Any) -> pl.Expr:
    """A date, a timestamp, a time of day or a duration as a count of the type `number`."""
    factor = 86_400 * 10**9 if dtype == pl.Date else _NANOSECONDS_IN[getattr(dtype, "time_unit", "ns")]
    return time.to_physical().cast(number) * factor


def guard_times(node: Node, type_of: TypeOf) -> Node:
    """Each outermost piece of such arithmetic gets one check, so that the expression grows little."""
    if not _is_time_arithmetic(node, type_of):
        set_inputs(node, [guard_times(child, type_of) for child in inputs_of(node)])
        return node
    estimate = _estimate(node, type_of)
    result = to_expression(node)
    gap = (in_nanoseconds(result, type_of(node), pl.Float64) - estimate).abs()
    is_wrong = estimate.is_finite() & (gap.is_null() | (gap > _TOLERANCE))
    check = pl.when(is_wrong).then(pl.lit(OUT_OF_RANGE)).cast(pl.Int8, strict=True)
    return to_tree(pl.when(check.is_null()).then(result))


def _is_time_arithmetic(node: Node, type_of: TypeOf) -> bool:
    return op_of(node) in (Op.ARITHMETIC, Op.DIVIDE, Op.ADD_INTERVAL) and type_of(node).is_temporal()


def _estimate(node: Node, type_of: TypeOf) -> pl.Expr:
    """Also guards what lies below the arithmetic, in place."""
    inputs, estimates = inputs_of(node), []
    for place, child in enumerate(inputs):
        if _is_time_arithmetic(child, type_of):
            estimates.append(_estimate(child, type_of))
            continue
        dtype, inputs[place] = type_of(child), guard_times(child, type_of)
        value = to_expression(inputs[place])
        estimates.append(in_nanoseconds(value, dtype, pl.Float64) if dtype.is_temporal() else value)
    set_inputs(node, inputs)
    rough = deepcopy(node)
    if op_of(node) is not Op.ADD_INTERVAL:
        set_inputs(rough, [to_tree(estimate.cast(pl.Float64)) for estimate in estimates])
        return to_expression(rough)
    # Months have no fixed length, so the interval is added to 1970 in milliseconds, which reach far enough.
    set_inputs(rough, [to_tree(pl.lit(0).cast(pl.Datetime("ms"))), inputs[1]])
    return estimates[0] + in_nanoseconds(to_expression(rough), pl.Datetime("ms"), pl.Float64)
