"""`Dataset.filter`: find the rows for which an SQL condition or a function holds."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.errors import JobError, ShardwrightError, StepError
from shardwright.reading.arguments import ArgumentError, one_of
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.scan import scan

if TYPE_CHECKING:
    from shardwright.reading.dataset import Dataset

# Given a batch and the position of its first row, whether to keep each row.
_Test = Callable[[OutputBatch, int], list[bool] | NDArray[np.bool_]]


def matching_positions(dataset: Dataset, condition: str | Callable[[Any], Any], batched: bool) -> Ints:
    rows = dataset._rows
    test: _Test
    if isinstance(condition, str):
        test = sql = _SqlTest(condition, dataset.column_names)
        if rows.schema is not None:
            rows = rows.with_columns(sql.columns)
            assert rows.schema is not None
            sql.holds(rows.schema.empty_table(), 0)  # A wrong condition fails before anything is read.
    elif callable(condition):
        test = partial(_test_batch if batched else _test_rows, condition)
    else:
        raise ArgumentError(f"filter needs an SQL condition or a function, not {condition!r}.")
    found, start = [np.empty(0, np.int64)], 0
    for batch in scan(dataset._order, rows):
        found.append(start + np.flatnonzero(test(batch, start)))
        start += batch.rows
    return np.concatenate(found)


def _test_rows(function: Callable[[Any], Any], batch: OutputBatch, start: int) -> list[bool]:
    answers: list[bool] = []
    for row in batch.to_rows():
        try:
            answers.append(_truth(function(row)))
        except Exception as error:
            error.add_note(f"filter was at row {start + len(answers)} of the dataset.")
            raise
    return answers


def _test_batch(function: Callable[[Any], Any], batch: OutputBatch, start: int) -> list[bool]:
    answers = function(batch.to_columns())
    sized = hasattr(answers, "__len__") and not isinstance(answers, str | bytes | Mapping)
    if not sized or len(answers) != batch.rows:
        found = f"{len(answers)} answers" if sized else f"a {type(answers).__name__}"
        raise ShardwrightError(
            f"the function given to filter returned {found} for {batch.rows} rows. With batched=True it "
            "must give true or false for each row."
        )
    return [_truth(answer) for answer in (answers.to_pylist() if hasattr(answers, "to_pylist") else answers)]


def _truth(answer: Any) -> bool:
    if isinstance(answer, dict | Awaitable | Iterator):  # These are true whatever they hold.
        raise ShardwrightError(
            f"the function given to filter returned a {type(answer).__name__}. It must return true or false."
        )
    return bool(answer)


class _SqlTest:
    """The SQL of the job's `filter` step. Its methods import it, since that imports polars."""

    def __init__(self, sql: str, names: list[str]) -> None:
        from shardwright.steps.expressions.parsing import parse
        from shardwright.steps.expressions.polars_compat import to_expression

        self._sql = sql
        try:
            used = to_expression(parse(sql)).meta.root_names()
        except JobError as error:
            raise ArgumentError(str(error)) from None
        self.columns = [one_of("column", name, names) for name in dict.fromkeys(used)]

    def __call__(self, batch: OutputBatch, start: int) -> NDArray[np.bool_]:
        columns = {name: batch.columns.get(name, pa.nulls(batch.rows)) for name in self.columns}
        return self.holds(OutputBatch(columns, batch.rows, batch.stored).to_table(), start)

    def holds(self, table: pa.Table, start: int) -> NDArray[np.bool_]:
        from shardwright.steps.expressions.program import RowFault, compile_expression

        try:
            program = compile_expression(self._sql, table.schema)
        except StepError as error:
            raise ArgumentError(str(error)) from None
        if program.type not in (pa.bool_(), pa.null()):
            raise ArgumentError(f"{self._sql!r} does not give true or false. Compare it with something.")
        try:
            return np.asarray(program.run(table).cast(pa.bool_()).fill_null(False))
        except RowFault as fault:
            if table.num_rows <= 1:
                raise ShardwrightError(f"row {start} of the dataset: {fault}") from None
        middle = table.num_rows // 2  # Halved until the row is found.
        return np.concatenate([self.holds(table[:middle], start), self.holds(table[middle:], start + middle)])
