"""Read a piece of any format as blocks, with the job's `columns`, `types` and `origin` applied."""

from __future__ import annotations

import difflib
from collections.abc import Iterator

import pyarrow as pa

from shardwright.columns.block import Block
from shardwright.columns.shape import Shape, column_type
from shardwright.errors import JobError, excerpt
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.casting import arrow_type
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.content import open_content
from shardwright.sources.declared import ORIGIN, apply_declarations
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.partition_columns import declared_with_partition
from shardwright.sources.piece import Piece, ReadListener
from shardwright.sources.places import Members
from shardwright.sources.scan import Scan


def read_blocks(
    piece: Piece,
    source: Source,
    listener: ReadListener,
    odd_cells: dict[str, CellTally] | None = None,
    members: Members | None = None,
    checksum: RangeChecksum | None = None,
    lone_header: list[str] | None = None,
) -> Iterator[Block]:
    """The piece's rows in order, in blocks that are never empty.

    At the end, `odd_cells` gets the tally of each column that has a cell which is no number.
    `members` gets each file as it begins, if the piece has several.
    `lone_header` gets the names in a CSV file that has no other line.
    """
    tallies: dict[str, CellTally] = {}
    scan = Scan(piece, source, listener, checksum=checksum)
    scan.members = scan.members if members is None else members
    content = open_content(scan)
    declare = declared_with_partition if piece.file.partition else apply_declarations
    for block in content.format.read(content, scan):
        if (declared := declare(block, scan)) is not None:
            block.tally(tallies)
            yield declared
    if odd_cells is not None:
        odd_cells.update((name, tally) for name, tally in tallies.items() if tally.odd is not None)
    if lone_header is not None:
        lone_header += scan.lone_header
    scan.finish()


def count_lines(piece: Piece, source: Source, listener: ReadListener) -> int:
    """The lines of one piece of a cut file, without parsing them."""
    scan = Scan(piece, source, listener)
    content = open_content(scan)
    scan.lines = content.format.count_lines(content, scan)
    scan.finish()
    return scan.lines


def source_schema(shape: Shape, source: Source) -> pa.Schema:
    """The types inferred from `shape`, with the job's `columns`, `types` and `origin` applied."""
    if len(shape.fields) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(list(shape.fields.values())[limits.MAX_COLUMNS].since)
    types = {
        name: arrow_type(source.types[name])
        if name in source.types
        else column_type(shape.fields.get(name) or Shape())
        for name in source.columns or shape.fields
    }
    return pa.schema(types | ORIGIN if source.origin else types)


def check_settled(shape: Shape, source: Source) -> None:
    """Refuses a name under `columns` or `types` that no file has. `shape` must cover every file."""
    # A source with no rows has no columns for `types` to miss.
    for key, names in (("columns", source.columns or []), ("types", source.types if shape.fields else {})):
        for name in names:
            if name not in shape.fields:
                nearest = difflib.get_close_matches(name, shape.fields, n=1)
                advice = f"Did you mean {excerpt(nearest[0])!r}?" if nearest else "Check its spelling."
                raise JobError(f"source.{key} names {name!r}, which no file has. {advice}")
