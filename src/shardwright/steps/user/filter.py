"""`filter: {fn}`."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import to_rows, to_values
from shardwright.steps.base import Batch, StepContext
from shardwright.steps.user.call import CallContext, UserCall, WrongReturn
from shardwright.steps.user.formats import as_column, batch_for
from shardwright.steps.user.named_keys import named_keys

_REASON = "returned_false"


class FunctionFilter(UserCall):
    kind = "filter"

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        if self._batched:
            given = batch_for(self._function, batch.table, self._format)
            returned = as_column(self._call_batch(given.argument, len(batch)))
            answers = returned if isinstance(returned, list) else to_values(returned)
            if len(answers) != len(batch):
                raise WrongReturn(f"it gave {len(answers)} answers for {len(batch)} rows")
            return [context.drop(batch, ~np.array(list(map(_holds, answers)), bool), _REASON)]
        seen, names = named_keys(self._function), batch.table.schema.names
        rows = to_rows(batch.table.select([name for name in names if seen is None or name in seen]))
        held = self._call_rows(
            batch, cast(CallContext, context), lambda row: _holds(self._function(row)), rows
        )
        if len(held) < len(batch):  # The others were set aside.
            batch = batch.keep(np.isin(np.arange(len(batch)), list(held)))
        return [context.drop(batch, ~np.fromiter(held.values(), bool, len(held)), _REASON)]


def _holds(answer: Any) -> bool:
    if isinstance(answer, dict):
        raise WrongReturn("a filter returns true or false, and this returned a dict: use map")
    if isinstance(answer, Awaitable | Iterator):  # These are true whatever they would give.
        raise WrongReturn(f"a filter returns true or false, and this returned a {type(answer).__name__}")
    return bool(answer)
