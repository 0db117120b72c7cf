"""Merge what the steps found on each shard, in a way that does not depend on how the files were cut."""

from __future__ import annotations

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from shardwright.cache.blobs import read_checked
from shardwright.cache.findings import Amount, Histogram, SourceFlow, StepFindings
from shardwright.cache.manifest import StepReport
from shardwright.cache.sampled_rows import (
    SampledRow,
    decode_sample,
    plain_row,
    redact_rows,
    without_cut_words,
)
from shardwright.columns.type_names import decode_schema
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.units import Shard, StoredRow
from shardwright.shard.records import Record
from shardwright.shard.sample_ranks import highest_admitted, lowest
from shardwright.shard.sink import read_row
from shardwright.shard.step_stats import StepStats, measures_of
from shardwright.steps.base import GlobalFilter

_READS_AT_ONCE = 8


class _Share(NamedTuple):
    """One step's part of one record."""

    shard: Shard
    record: Record
    report: StepReport
    stats: StepStats


def gather_findings(builder: Builder) -> list[StepFindings]:
    """In the order of the report's steps."""
    builder.dispatcher.monitor.begin("collecting the dropped rows")
    places = _Places(builder)
    findings = [_of_step(own, index, places) for own in builder.parts for index in range(len(own.plan.steps))]
    # A shard knows only the steps of its own stage, since later ones are not part of its key.
    redactors = [redact for own in builder.parts for step in own.plan.steps if (redact := step.redactor())]
    rows = [row for step in findings for rows in step.samples.values() for row in rows]
    redact_rows(rows, [*redactors, without_cut_words])
    return findings


def _of_step(builder: Builder, index: int, places: _Places) -> StepFindings:
    step = builder.plan.steps[index]
    shares = [
        _Share(shard, record, record.steps[index], record.stats.get(index, StepStats()))
        for shard in builder.shards
        for record in builder.records_of(shard)
        if index in record.steps
    ]
    found = StepFindings({}, builder.plan.job.redact(step.about))
    found.is_complete = all(index in share.record.stats for share in shares)
    found.tokenizer = next(iter(step.assets()), "") if step.makes_input_ids else ""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for shard, _, report, stats in shares:
        flow = found.sources.setdefault(shard.source, SourceFlow())
        if report.rows_in:  # The leftovers of `pack` were counted when they first came to it.
            flow.before += Amount(report.rows_in, stats.bytes_in, stats.tokens_in)
        flow.after += Amount(report.rows_out, stats.bytes_out, stats.tokens_out)
        flow.reasons = by_count(Counter(flow.reasons) + Counter(stats.reasons))
        for name, counts in stats.values.items():
            values[name].update(counts)
    found.values = {name: by_count(counts) for name, counts in sorted(values.items())}
    for name, measure in measures_of(step).items():
        total = np.zeros(len(measure.edges) + 1, np.int64)
        for share in shares:
            if len(bins := share.stats.histograms.get(name, ())) == len(total):
                total += bins
        if total.any():
            marks = measure.minimum, measure.maximum
            found.histograms.append(
                Histogram(
                    name, measure.edges.tolist(), total.tolist(), measure.log, *marks, measure.description
                )
            )
    found.samples = _merged_samples(builder, index, shares, places)
    if isinstance(step, GlobalFilter) and builder.copies.get(index):
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            found.samples[step.reason] = list(pool.map(places.read_copy, builder.copies[index]))
    return found


def by_count(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _merged_samples(
    builder: Builder, index: int, shares: list[_Share], places: _Places
) -> dict[str, list[SampledRow]]:
    """For each reason, the samples of its sources, taking turns."""
    best: dict[tuple[str, str], list[SampledRow]] = defaultdict(list)

    def can_add(share: _Share) -> bool:
        """Soon true of few shards, so few blobs are read."""
        ranks = share.stats.lowest_ranks.items()
        return any(rank <= highest_admitted(best[reason, share.shard.source]) for reason, rank in ranks)

    def read(share: _Share) -> dict[str, list[SampledRow]]:
        return decode_sample(read_checked(builder.plan.store, share.stats.sample))

    wanted = filter(can_add, shares)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        while some := list(islice(wanted, _READS_AT_ONCE)):
            for share, by_reason in zip(some, pool.map(read, some), strict=True):
                is_exact = share.record.lines_lost_at is None or index <= share.record.lines_lost_at
                for reason, rows in by_reason.items():
                    group = reason, share.shard.source
                    both = best[group] + [places.placed(row, share.shard, is_exact) for row in rows]
                    ranks = np.array([row.rank for row in both], np.uint64)
                    best[group] = [both[at] for at in lowest(ranks, np.arange(len(both)))]
            builder.dispatcher.monitor.tick()
    turns: dict[str, list[tuple[int, SampledRow]]] = defaultdict(list)
    for (reason, _), rows in sorted(best.items()):
        turns[reason] += enumerate(rows)
    return {reason: [row for _, row in sorted(rows, key=itemgetter(0))] for reason, rows in turns.items()}


class _Places:
    """Turns a shard's lines into those of its file."""

    def __init__(self, builder: Builder) -> None:
        self._store, self._tick = builder.plan.store, builder.dispatcher.monitor.tick
        self._offsets = builder.dispatcher.line_offsets(builder.shards)

    def placed(self, row: SampledRow, shard: Shard, is_exact: bool) -> SampledRow:
        row.source, row.line_is_exact = shard.source, is_exact
        row.file, row.line = shard.place(row.line, self._offsets[shard])
        return row

    def read_copy(self, pair: tuple[StoredRow, StoredRow]) -> SampledRow:
        first, copy = map(self._read, pair)
        copy.copy_of = first
        return copy

    def _read(self, stored: StoredRow) -> SampledRow:
        record = stored.record
        output, schema = record.outputs[stored.split], decode_schema(record.schema)
        table, line = read_row(self._store, output, schema, stored.number, self._tick)
        return self.placed(SampledRow(line, plain_row(table, 0)), stored.shard, record.lines_lost_at is None)
