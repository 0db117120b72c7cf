"""Notes on the source's columns that only all the files together can give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from shardwright.columns.shape import CELL_FLOAT, CELL_INT, CELL_TEXT, Shape
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.units import Shard
from shardwright.errors import describe_place, excerpt
from shardwright.shard.records import Record
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.discovery.checks import Notes, check_partitions
from shardwright.sources.places import find_member
from shardwright.sources.scan import LONE_ROW

_INVISIBLE = "\u200b\ufeff"


class _Read(NamedTuple):
    """A shard that read some rows."""

    file: str
    record: Record
    columns: dict[str, Shape]


def check_columns(plan: Plan, shards: Sequence[Shard], schema: pa.Schema) -> Notes:
    """Pairs of a place and a note. `schema` is that of the rows written."""
    reads = [
        _Read(shard.file, record, record.typings[0].seen.fields)
        for shard in shards
        if shard.piece and (record := shard.records[0]).typings
        if record.rows_read > record.rows_rejected - record.rejected_by_steps
    ]
    first_files: dict[str, str] = {}
    for read in reads:
        for name in read.columns:
            first_files.setdefault(name, read.file)
    if reads:
        yield from check_partitions(plan.listing.partitions, first_files, plan.job.source)
        for shard in shards:
            names = shard.records[0].lone_header if shard.piece else []
            if names and first_files.keys().isdisjoint(names):
                yield shard.file, LONE_ROW
    yield from _unrelated_files(reads)
    yield from _odd_cells(reads)
    for name in schema.names:
        if name in first_files and name != name.strip().strip(_INVISIBLE):
            yield (
                first_files[name],
                f"the column name {name[:100]!r} has a space round it, which was kept. "
                "A rename_columns step takes it off.",
            )


def _unrelated_files(reads: Sequence[_Read]) -> Notes:
    """Files that share no column with those that hold the most rows, nor with any file that does."""
    columns: dict[str, frozenset[str]] = {}
    for read in reads:
        columns[read.file] = columns.get(read.file, frozenset()).union(read.columns)
    rows: dict[frozenset[str], int] = {}
    examples: dict[frozenset[str], str] = {}
    for read in reads:
        if names := columns[read.file]:
            rows[names] = rows.get(names, 0) + read.record.rows_read
            examples.setdefault(names, read.file)
    if not rows:
        return
    # In a tie, a lone JSON object is the likelier stranger.
    main = max(rows, key=lambda names: (rows[names], not examples[names].endswith(".json")))
    related = main.union(*(names for names in rows if not names.isdisjoint(main)))
    for file, names in columns.items():
        if names.isdisjoint(related):
            yield (
                file,
                f"it shares no column with {examples[main]!r}, so the rows of each are null in the other's "
                "columns. If one is not data, leave it out of source.paths. If it is CSV with no header, "
                "add one, or if no file has one, set source.options.names.",
            )


def _odd_cells(reads: Sequence[_Read]) -> Notes:
    totals: dict[str, CellTally] = {}
    files: dict[str, tuple[str, int]] = {}
    for read in reads:
        for name, tally in read.record.odd_cells.items():
            # The cell's row may have been set aside for another fault.
            if name in read.columns and CELL_TEXT in read.columns[name].kinds:
                total = totals.setdefault(name, CellTally(odd=tally.odd, line=tally.line))
                total.numbers += tally.numbers
                total.words += tally.words
                members = read.record.members or [(0, read.file)]
                files.setdefault(name, find_member(members, tally.line))
    for read in reads if totals else ():
        for name, column in read.columns.items():
            is_numeric = CELL_INT in column.kinds or CELL_FLOAT in column.kinds
            if is_numeric and name in totals and name not in read.record.odd_cells:
                totals[name].numbers += read.record.rows_read
    for name, total in totals.items():
        if total.is_mostly_numbers:
            yield (
                describe_place(*files[name]),
                f"the column {excerpt(name)!r} holds numbers, but was read as text because of cells such as "
                f"{total.odd!r}. Correct them, or give its type in source.types: string keeps them, and "
                "float64 makes their rows bad rows.",
            )
