"""The `pack` step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardwright.cache.manifest import StepReport
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, CarryOverStep, Step, StepContext
from shardwright.steps.tokens.bins import fill_rows
from shardwright.steps.tokens.documents import Documents
from shardwright.steps.tokens.output import IDS, KEEP_MASK, MASKS
from shardwright.steps.tokens.own_masks import note_dropped_masks, own_masks, tokens_that_are_on
from shardwright.steps.tokens.ragged import Ragged

LENGTHS = "seq_lengths"
MAX_LENGTH = 1 << 30

# best_fit chooses among this many tokens at a time, or this many rows' worth if that is more.
_WINDOW_TOKENS = 1 << 21
_WINDOW_ROWS = 128
# Of the rows less full than this, the emptiest few are taken apart and tried with later documents.
_WELL_FILLED = 0.995
_RETRIED_ROWS = 32
# Each batch looks at all waiting parts, so those of many tiny batches are joined.
_PARTS_KEPT = 64


class PackSettings(Settings):
    """Join documents into rows of at most `length` tokens."""

    length: Positive
    method: Literal["concat", "best_fit"] = "concat"


class Pack(CarryOverStep):
    """Join documents into rows of at most `length` tokens, and lose none.

    The rows depend on the order of a shard's documents alone, not on how batches cut it.
    """

    kind = "pack"
    settings_type = PackSettings

    def __init__(self, settings: PackSettings, base: str | Path) -> None:
        if settings.length > MAX_LENGTH:
            raise JobError(f"pack: length is at most {MAX_LENGTH}, not {settings.length}.")
        self._length = settings.length
        self._method = settings.method
        self._waiting: dict[str, list[Documents]] = {}
        self._reads_own_masks = True

    def follow(self, earlier: Sequence[Step]) -> None:
        # A mask that was there before the job made the ids describes other ids.
        for step in reversed(earlier):
            if step.kind in ("map", "add", "rename_columns"):
                break
            if step.makes_input_ids:
                self._reads_own_masks = False
                break

    def fingerprint(self) -> object:
        return [self._length, self._method, *["own masks"] * self._reads_own_masks]

    def details(self, report: StepReport) -> dict[str, Any]:
        slots = report.counts.get("rows", 0) * self._length
        fill = report.counts["tokens"] / slots if slots else None
        return {"length": self._length, "method": self._method, "fill": fill}

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        if IDS not in schema.names:
            raise StepError(f"there is no column {IDS!r}. Put a tokenize or chat step before pack.")
        items = {
            name: _item_type(schema.field(name)) for name in (IDS, MASKS, LENGTHS) if name in schema.names
        }
        is_masked = MASKS in items or any(name != KEEP_MASK for name in self._own_masks(schema))
        items = {IDS: items[IDS]} | ({MASKS: pa.int8()} if is_masked else {}) | {LENGTHS: pa.int32()}
        return pa.schema([(name, pa.list_(item)) for name, item in items.items()])

    def _own_masks(self, schema: pa.Schema) -> list[str]:
        return own_masks(schema) if self._reads_own_masks else []

    def start(self, context: StepContext) -> None:
        self._waiting = {}

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        masks = self._own_masks(batch.table.schema)
        note_dropped_masks(batch.table.schema, masks, context.note)
        lists = _lists(batch.table)
        faults = _faults(lists)
        for name in masks:
            lists = lists.append_column(name, batch.table[name])
        usable = np.ones(len(batch), np.bool_)
        usable[list(faults)] = False
        documents = _documents(lists.filter(usable) if faults else lists, batch.lines[usable], masks, context)
        too_long = int(np.count_nonzero(documents.lengths > self._length))
        if self._method == "best_fit":
            documents = documents.no_longer_than(self._length)
        waiting = [*self._waiting.get(batch.split, ()), documents]
        if len(waiting) > _PARTS_KEPT:
            waiting = [Documents.join(waiting)]
        if self._method == "concat":
            rows, waiting = self._concatenated(waiting, batch.split)
        else:
            rows, waiting = self._fitted_windows(waiting, batch.split, context)

        for index, cause in sorted(faults.items()):
            context.reject(batch, index, cause)
        self._waiting[batch.split] = waiting
        if self._method == "best_fit":
            context.count("documents_cut", too_long)
        return self._counted(rows, context)

    def finish(self, context: StepContext) -> Iterable[Batch]:
        rows = []
        for split, documents in self._left():
            if self._method == "best_fit":
                fitted, rest = self._fitted(documents, split, 0 if self.last else _RETRIED_ROWS, context)
                rows += fitted
                self._waiting[split] = [rest]
            elif self.last:
                rows.append(documents.packed(np.array([len(documents.lengths)]), split))
                self._waiting[split] = []
        return self._counted(rows, context)

    def tail(self) -> Iterable[Batch]:
        return [documents.one_a_row(split) for split, documents in self._left()]

    def _left(self) -> Iterator[tuple[str, Documents]]:
        for split, waiting in sorted(self._waiting.items()):
            if any(part.tokens for part in waiting):
                yield split, Documents.join(waiting)

    def _counted(self, rows: list[Batch], context: StepContext) -> list[Batch]:
        """Count the output and not the input, since a shard's leftovers enter this step twice."""
        context.count("rows", sum(map(len, rows)))
        context.count("tokens", sum(len(batch.table[IDS].chunk(0).values) for batch in rows))
        return rows

    def _concatenated(self, waiting: list[Documents], split: str) -> tuple[list[Batch], list[Documents]]:
        """The full rows, and what is left."""
        tokens = sum(part.tokens for part in waiting)
        if tokens < self._length:
            return [], waiting
        row_ends = np.arange(self._length, tokens + 1, self._length)
        documents = Documents.join(waiting).cut_at(row_ends)
        counts = np.diff(np.searchsorted(documents.ends(), row_ends, side="right"), prepend=0)
        full, rest = documents.split(int(counts.sum()))
        return [full.packed(counts, split)], [rest]

    def _fitted_windows(
        self, waiting: list[Documents], split: str, context: StepContext
    ) -> tuple[list[Batch], list[Documents]]:
        """The rows of each complete window, and what is left."""
        window = max(_WINDOW_TOKENS, min(_WINDOW_ROWS * self._length, MAX_LENGTH - self._length))
        retried = min(_RETRIED_ROWS, window // self._length // 2)
        rows = []
        while sum(part.tokens for part in waiting) >= window:
            documents = Documents.join(waiting)
            now, later = documents.split(int(np.searchsorted(documents.ends(), window)) + 1)
            fitted, rest = self._fitted(now, split, retried, context)
            rows += fitted
            waiting = [rest, later]
        return rows, waiting

    def _fitted(
        self, documents: Documents, split: str, retried: int, context: StepContext
    ) -> tuple[list[Batch], Documents]:
        """Rows, and the documents of up to `retried` poorly filled ones."""
        lengths = documents.lengths.tolist()
        rows = fill_rows(lengths, self._length, context.tick)
        filled = [sum(lengths[index] for index in row) for row in rows]
        emptiest = sorted(range(len(rows)), key=filled.__getitem__)[:retried]
        poor = {number for number in emptiest if filled[number] < _WELL_FILLED * self._length}
        rest = documents.take(sorted(index for number in poor for index in rows[number]))
        good = [row for number, row in enumerate(rows) if number not in poor]
        if not good:
            return [], rest
        ordered = documents.take([index for row in good for index in row])
        return [ordered.packed(np.array([len(row) for row in good]), split)], rest


def _item_type(field: pa.Field) -> pa.DataType:
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    item = field.type.value_type if isinstance(field.type, kinds) else None
    if pa.null() in (field.type, item):
        return pa.int64()
    if item is not None and (pa.types.is_integer(item) or (field.name == MASKS and item == pa.bool_())):
        return item
    raise StepError(f"the column {field.name!r} holds {field.type}, not lists of integers.")


def _lists(table: pa.Table) -> pa.Table:
    """The columns that packing reads, as one kind of list."""
    fields = [field for field in table.schema if field.name in (IDS, MASKS, LENGTHS)]
    lists = {field.name: table[field.name].cast(pa.large_list(_item_type(field))) for field in fields}
    return pa.table(lists).combine_chunks()


def _faults(lists: pa.Table) -> dict[int, str]:
    """Why rows cannot be packed, by their index."""
    faults: dict[int, str] = {}

    def note(rows: Any, cause: str) -> None:
        faults.update({index: cause for index in rows.tolist() if index not in faults})

    columns = {name: lists[name].chunk(0) for name in lists.schema.names}
    for name, column in columns.items():
        note(np.flatnonzero(column.is_null()), f"{name} is null")
        if (items := column.flatten()).null_count:
            note(column.value_parent_indices().filter(items.is_null()).to_numpy(), f"{name} holds a null")
    sizes = {name: column.value_lengths().fill_null(0).to_numpy() for name, column in columns.items()}
    if MASKS in columns:
        note(np.flatnonzero(sizes[MASKS] != sizes[IDS]), f"{MASKS} and {IDS} differ in length")
    if LENGTHS in columns:
        parts = columns[LENGTHS].flatten().fill_null(0).to_numpy()
        owners = np.repeat(np.arange(lists.num_rows), sizes[LENGTHS])
        wrong = np.flatnonzero(np.bincount(owners, parts, lists.num_rows) != sizes[IDS])
        note(np.union1d(wrong, owners[parts < 0]), f"{LENGTHS} does not add up to the length of {IDS}")
    return faults


def _documents(lists: pa.Table, lines: np.ndarray, masks: list[str], context: StepContext) -> Documents:
    """From rows without faults. `masks` are the columns of their own to apply."""
    ids = Ragged.from_arrow(lists[IDS])
    columns, lengths = {IDS: ids.values}, ids.lengths
    on = {name: tokens_that_are_on(lists[name], name, ids, context.note) for name in masks}
    kept = on.pop(KEEP_MASK, None)
    if MASKS in lists.schema.names:
        on[MASKS] = Ragged.from_arrow(lists[MASKS]).values != 0
    if on:
        columns[MASKS] = np.logical_and.reduce(list(on.values())).view(np.int8)
    if LENGTHS in lists.schema.names:
        # Rows that were packed before keep their documents apart.
        parts = Ragged.from_arrow(lists[LENGTHS])
        lengths, lines = parts.values.astype(np.int64), np.repeat(lines, parts.lengths)
    if kept is not None and not kept.all():
        context.count("padding_tokens_left_out", len(kept) - int(np.count_nonzero(kept)))
        columns = {name: values[kept] for name, values in columns.items()}
        lengths = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[kept], minlength=len(lengths))
    return Documents(columns, lengths[lengths > 0], lines[lengths > 0])
