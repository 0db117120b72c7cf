"""Run pandera's checks on a batch, and tell which rows fail. Importing this imports pandera."""

from __future__ import annotations

import re
from datetime import date
from typing import Any

import numpy as np
import pandera.polars as pandera
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import to_values
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError
from shardwright.steps.expressions.polars_compat import POLARS_ERRORS, reason
from shardwright.steps.schema.rules import BuiltIn

_ON_TEXT = ("str_matches", "str_contains", "str_startswith", "str_endswith", "str_length")


class BoundCheck:
    """A check, fitted to one column, or to whole rows if `column` is None."""

    def __init__(self, check: Any, column: pa.Field | None, pandas: bool) -> None:
        self.column = None if column is None else column.name
        self._pandas = pandas
        self._check = check
        if isinstance(check, BuiltIn):
            assert column is not None
            self.label = check.error or _label(check)
            try:
                self._check = _make(check, column.type)
                self.failing(pa.table([pa.nulls(2, column.type)], [column.name]))
            except (*POLARS_ERRORS, ValueError, TypeError, pa.ArrowException) as error:
                raise StepError(
                    f"{_label(check)} cannot be checked on the column {column.name!r}, which is "
                    f"{type_name(column.type)}: {reason(error)}"
                ) from None
        else:
            self.label = str(check.error or check.name)
        self.only_warns: bool = check.raise_warning

    def failing(self, table: pa.Table) -> NDArray[np.bool_]:
        table = table if self.column is None else table.select([self.column])
        if self.column is not None and table[0].null_count == len(table) and table[0].type == pa.null():
            return np.full(len(table), not self._check.ignore_na)
        passed = self._with_pandas(table) if self._pandas else self._with_polars(table)
        if passed.shape == (len(table),):
            return ~passed
        if passed.all():
            return np.zeros(len(table), np.bool_)
        raise StepError(
            f"the check {self.label} failed a batch as a whole. Checks see some rows at a time, so make it "
            "give true or false for each row."
        )

    def _with_polars(self, table: pa.Table) -> NDArray[np.bool_]:
        columns = [column.cast(pa.string()) if column.type == JSON else column for column in table.columns]
        # As in pandas, NaN is a missing value; polars would take it for the largest number.
        frame = pl.DataFrame(pa.table(columns, table.schema.names)).lazy().fill_nan(None)
        output = self._check(frame, self.column).check_output
        return np.asarray(output.collect().to_series().to_numpy(), np.bool_)

    def _with_pandas(self, table: pa.Table) -> NDArray[np.bool_]:
        import pandas as pd

        frame = pd.DataFrame(
            {
                name: pd.Series(to_values(column), dtype=object)
                if column.type == JSON or pa.types.is_nested(column.type)
                else column.to_pandas()
                for name, column in zip(table.schema.names, table.columns, strict=True)
            }
        )
        result = self._check(frame if self.column is None else frame[self.column])
        output = result.check_output
        if isinstance(output, pd.DataFrame):
            output = output.all(axis=1)
        if isinstance(output, pd.Series):
            # pandera leaves out the nulls that it lets pass.
            return np.asarray(
                output.reindex(frame.index, fill_value=True).fillna(self._check.ignore_na), np.bool_
            )
        return np.asarray(output, np.bool_)


def _label(check: BuiltIn) -> str:
    given = {name: value for name, value in check.arguments.items() if value is not None}
    shown = {name: value for name, value in given.items() if not (name.startswith("include") and value)}
    named = check.name == "str_length"
    parts = [f"{n}={v!r}" if named or n.startswith("include") else repr(v) for n, v in shown.items()]
    return f"{check.name}({', '.join(parts)})"


def _make(check: BuiltIn, arrow: pa.DataType) -> Any:
    if arrow == JSON:
        raise TypeError("its values have no one type. Give it one with dtype and coerce: true.")
    arguments = check.arguments
    if check.name not in _ON_TEXT:
        arguments = {n: v if n.startswith("include") else _as_type(v, arrow) for n, v in arguments.items()}
    elif arrow not in (pa.string(), pa.null()):
        raise TypeError("that check is for text")
    if "pattern" in arguments:
        # Without the group, polars would anchor only the first branch of a|b.
        pattern = f"^(?:{arguments['pattern']})" if check.name == "str_matches" else arguments["pattern"]
        if not _polars_reads(pattern):
            return _with_python_pattern(check)
        arguments = {"pattern": pattern}
    return getattr(pandera.Check, check.name)(**arguments, ignore_na=check.ignore_na)


def _polars_reads(pattern: str) -> bool:
    try:
        pl.select(pl.lit("").str.contains(pattern))
    except POLARS_ERRORS:
        return False
    return True


def _with_python_pattern(check: BuiltIn) -> Any:
    """A schema written for pandas may look ahead or refer back, which polars' patterns cannot."""
    pattern = re.compile(check.arguments["pattern"])
    find = pattern.match if check.name == "str_matches" else pattern.search
    return pandera.Check(lambda text: find(text) is not None, element_wise=True, ignore_na=check.ignore_na)


def _as_type(value: Any, arrow: pa.DataType) -> Any:
    """YAML spells times as text. Any other mismatch is refused, since polars might convert the column."""
    if isinstance(value, list):
        values = [_as_type(item, arrow) for item in value if item is not None]
        floats = pa.types.is_floating(arrow) or any(isinstance(item, float) for item in values)
        return [float(item) for item in values] if floats else values
    if pa.types.is_temporal(arrow) and isinstance(value, str | date):
        try:
            return pa.scalar(str(value)).cast(arrow).as_py()
        except pa.ArrowInvalid:
            if getattr(arrow, "tz", None) is None:
                raise
            return pa.scalar(str(value)).cast(pa.timestamp(arrow.unit)).cast(arrow).as_py()
    if not pa.types.is_null(arrow) and isinstance(value, str) != pa.types.is_string(arrow):
        raise TypeError(f"{value!r} is {'text' if isinstance(value, str) else 'not text: quote it'}")
    return value
