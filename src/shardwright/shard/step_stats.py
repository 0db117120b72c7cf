"""What one step did on one shard, beyond counting rows: sizes, reasons, a sample of its drops, histograms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.sampled_rows import (
    Redactor,
    SampledRow,
    encode_sample,
    plain_row,
    redact_rows,
    short_text,
)
from shardwright.columns.labels import is_list
from shardwright.columns.sizes import value_bytes
from shardwright.shard.sample_ranks import highest_admitted, lowest, rank_rows
from shardwright.steps.base import Batch, Reasons, Step, Workspace
from shardwright.steps.measures import Measure
from shardwright.steps.tokens.output import IDS

TOKENS_PER_ROW = Measure("tokens per row", 1, 1e6, log=True)


class StepStats(msgspec.Struct, omit_defaults=True):
    # Of the rows that it was given, and of those that it gave.
    bytes_in: int = 0
    bytes_out: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    reasons: dict[str, int] = {}
    # A blob of `SampledRow`s by reason, and the lowest rank of each, which tells whether it is worth reading.
    sample: str = ""
    lowest_ranks: dict[str, int] = {}
    histograms: dict[str, list[int]] = {}
    values: dict[str, dict[str, int]] = {}


def measures_of(step: Step) -> dict[str, Measure]:
    return {measure.name: measure for measure in [*step.measures, *[TOKENS_PER_ROW] * step.makes_input_ids]}


class StatsCollector:
    def __init__(self, step: Step, workspace: Workspace, redactors: Sequence[Redactor]) -> None:
        self._workspace, self._redactors = workspace, redactors
        self._measures, self._tokenizes = measures_of(step), step.makes_input_ids
        self._stats = StepStats()
        self._samples: dict[str, list[SampledRow]] = {}

    def add_input(self, table: pa.Table) -> None:
        self._stats.bytes_in += value_bytes(table)
        self._stats.tokens_in += int(_token_counts(table).sum())

    def add_output(self, table: pa.Table, sign: int = 1) -> None:
        self._stats.bytes_out += sign * value_bytes(table)
        tokens = _token_counts(table)
        self._stats.tokens_out += sign * int(tokens.sum())
        if self._tokenizes and len(tokens):
            self.measure(TOKENS_PER_ROW.name, tokens)

    def measure(self, name: str, values: NDArray[np.number]) -> None:
        counts = self._measures[name].histogram(values) + self._stats.histograms.get(name, 0)
        self._stats.histograms[name] = counts.tolist()

    def count_values(self, name: str, values: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> None:
        counts = self._stats.values.setdefault(name, {})
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.string())
        for entry in array.drop_null().value_counts().to_pylist():
            counts[entry["values"]] = counts.get(entry["values"], 0) + entry["counts"]

    def count_drops(self, reason: str, rows: int) -> None:
        self._stats.reasons[reason] = self._stats.reasons.get(reason, 0) + rows

    def drop(
        self, batch: Batch, rows: NDArray[np.int64], reasons: Reasons, detail: Callable[[int], str] | None
    ) -> None:
        def sampled(index: int, rank: int) -> SampledRow:
            said = short_text(detail(index)) if detail else ""
            return SampledRow(int(batch.lines[index]), plain_row(batch.table, index), rank, said)

        every_rank = rank_rows(batch.table, rows)
        for reason, own in _by_reason(reasons, rows):
            indices, ranks = rows[own], every_rank[own]
            self.count_drops(reason, len(indices))
            sample = self._samples.get(reason, [])
            admitted = np.flatnonzero(ranks <= np.uint64(highest_admitted(sample)))
            if not len(admitted):
                continue
            indices, held = indices[admitted], len(sample)
            ranks = np.concatenate([np.array([row.rank for row in sample], np.uint64), ranks[admitted]])
            lines = np.concatenate([np.array([row.line for row in sample], np.int64), batch.lines[indices]])
            self._samples[reason] = [
                sample[at] if at < held else sampled(int(indices[at - held]), int(ranks[at]))
                for at in lowest(ranks, lines)
            ]

    def close(self) -> StepStats:
        """After the last row. May be called again."""
        if self._samples and not self._stats.sample:
            redact_rows((row for rows in self._samples.values() for row in rows), self._redactors)
            with self._workspace.new_blob() as blob:
                blob.write(encode_sample(self._samples))
                self._stats.sample = blob.keep()
            self._stats.lowest_ranks = {reason: rows[0].rank for reason, rows in self._samples.items()}
        return self._stats


def _by_reason(reasons: Reasons, rows: NDArray[np.int64]) -> Iterator[tuple[str, NDArray[np.bool_] | slice]]:
    """Each reason, with which of `rows` have it."""
    if isinstance(reasons, str):
        yield reasons, slice(None)
        return
    given = reasons if isinstance(reasons, pa.Array) else pa.array(reasons, pa.string())
    encoded = given.take(rows).dictionary_encode()
    codes = encoded.indices.to_numpy()
    for code in np.unique(codes).tolist():
        yield encoded.dictionary[code].as_py(), codes == code


def _token_counts(table: pa.Table) -> NDArray[np.int64]:
    index = table.schema.get_field_index(IDS)
    chunks = table.column(index).chunks if index >= 0 and is_list(table.field(index).type) else []
    lengths = [chunk.value_lengths().drop_null().to_numpy() for chunk in chunks]
    return np.concatenate([np.zeros(0, np.int64), *lengths])
