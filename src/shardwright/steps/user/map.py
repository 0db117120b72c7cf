"""`map`: update the columns with what the user's function returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardwright.cache.manifest import StepReport
from shardwright.columns.block import ColumnBlock, Lines
from shardwright.columns.convert import transposed
from shardwright.columns.labels import LabelNames
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.tensors import without_tensors
from shardwright.errors import DataError
from shardwright.job.steps import Names
from shardwright.steps.base import Batch, StepContext, require_columns
from shardwright.steps.user.call import CallContext, UserCall, WrongReturn
from shardwright.steps.user.formats import PythonBatch, Values, batch_for, named_columns
from shardwright.steps.user.named_keys import named_keys
from shardwright.steps.user.settings import CallSettings

_EMPTY_RESULTS = "batches_left_unchanged"
_LEFT_OUT = "not_returned"


class MapSettings(CallSettings):
    """Update the columns with what a function returns."""

    remove_columns: Names = Field(default_factory=list)
    """Input columns to drop after the call."""


class Map(UserCall):
    kind = "map"
    settings_type = MapSettings
    short_for = "fn"
    reshapes = True

    def __init__(self, settings: MapSettings, base: Path) -> None:
        super().__init__(settings, base)
        self._removed = settings.remove_columns

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        return {name: names for name, names in given.items() if name not in self._removed}

    def details(self, report: StepReport) -> dict[str, Any]:
        if not report.counts.get(_EMPTY_RESULTS) or report.rows_out + report.rejected == report.rows_in:
            return {}
        note = (
            "it changes the number of rows, but where it returned {} for a batch, the batch's rows were kept "
            "as they were. To drop them, return an empty list for each column, or list the input's columns "
            "in remove_columns."
        )
        return {"note": note}

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        """The input columns that stay. Those that the function adds are known only once it has run."""
        require_columns(schema, self._removed)
        return pa.schema([field for field in schema if field.name not in self._removed])

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        context = cast(CallContext, context)
        columns, lines = self._map_batch(batch, context) if self._batched else self._map_rows(batch, context)
        if not len(lines):
            return []
        for name in columns:
            if not isinstance(name, str):
                raise WrongReturn(f"the column name {name!r} is not a string")
        try:
            table = context.typed(ColumnBlock(columns, lines))
        except (UnstorableValue, MixedValues):
            # Only now, since a search for tensors inside every value would slow all other maps.
            for name, values in columns.items():
                columns[name] = without_tensors(values, nested=True) if isinstance(values, list) else values
            table = context.typed(ColumnBlock(columns, lines))
        return [Batch(table, lines, batch.split)]

    def _updated(self, argument: dict[str, Any], returned: Mapping[str, Any] | None) -> dict[str, Any]:
        for name in self._removed:
            argument.pop(name, None)
        if returned is not None:
            argument.update(returned)
        return argument

    def _map_batch(self, batch: Batch, context: CallContext) -> tuple[dict[str, Values], Lines]:
        given = batch_for(self._function, batch.table, self._format)
        returned = self._call_batch(given.argument, len(batch))
        added = None if returned is None or returned is given.argument else named_columns(returned)
        updated = self._updated(named_columns(given.argument), added)
        traced = given.trace(updated)
        columns = {name: given.column(name, values) for name, values in updated.items()}
        lengths = {name: len(values) for name, values in columns.items()}
        if not lengths and added is not None:
            context.drop(batch, np.ones(len(batch), bool), _LEFT_OUT)
            return {}, batch.lines[:0]
        if not lengths:
            raise WrongReturn("it leaves no column")
        if added is not None and not added:
            context.count(_EMPTY_RESULTS, 1)
        if len(set(lengths.values())) > 1:
            # A fault of the job and not of a row, so it is never skipped.
            raise DataError(
                f"{self.label} gave columns of different lengths: {lengths}",
                line=int(batch.lines.min()),
                last_line=int(batch.lines.max()),
                advice="A function that changes the number of rows must return every column, "
                "or the step must list the others in remove_columns.",
            )
        rows = max(lengths.values())
        if traced is not None or not rows:
            returned_rows = np.zeros(0, np.int64) if traced is None else traced
            context.drop(batch, np.bincount(returned_rows, minlength=len(batch)) == 0, _LEFT_OUT)
            return columns, batch.lines[returned_rows]
        if not (rows == len(batch) and _any_unchanged(columns, batch.table)):
            context.lose_lines()
        return columns, batch.lines if rows == len(batch) else np.full(rows, batch.lines.min())

    def _map_rows(self, batch: Batch, context: CallContext) -> tuple[dict[str, Values], Lines]:
        given = PythonBatch(batch.table, named_keys(self._function))
        results = self._call_rows(batch, context, self._map_row, transposed(given.argument, len(batch)))
        kept = np.fromiter(results, np.int64, len(results))
        if len(kept) < len(batch):
            given.narrow(kept)
        mapped = results.values()
        columns = {
            name: given.column(name, [row.get(name) for row in mapped])
            for name in dict.fromkeys(chain.from_iterable(mapped))
        }
        return columns, batch.lines[kept]

    def _map_row(self, row: dict[str, Any]) -> dict[str, Any]:
        returned = self._function(row)
        if not (returned is None or isinstance(returned, dict | Mapping)):
            raise WrongReturn(f"it returned a {type(returned).__name__}, where a dict or None is needed")
        return self._updated(row, None if returned is row else returned)


def _any_unchanged(columns: Mapping[str, Values], table: pa.Table) -> bool:
    """Whether a column came back as it was given, which shows that the rows kept their order."""
    kept = (name for name in table.schema.names if isinstance(columns.get(name), pa.ChunkedArray))
    return any(table[name].equals(columns[name]) for name in kept)
