"""A shard as the flow's process knows it, from stage to stage."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardwright.errors import printable
from shardwright.job.source import DEFAULT_SPLIT
from shardwright.shard.feeds import PartsFeed, SourceFeed
from shardwright.shard.records import Record
from shardwright.sources.piece import Piece
from shardwright.sources.places import Members, find_member

LEFTOVERS = "the leftovers of all shards"


@dataclass(eq=False, slots=True)
class Shard:
    # None for the shard that a carry-over step, such as `pack`, makes of the rows that the others left over.
    piece: Piece | None
    # The shard of the piece before, in a file that was cut. A portion has none.
    previous: Shard | None = None
    # Its finished record of each stage so far.
    records: list[Record] = field(default_factory=list)
    checkpoints: list[Record] = field(default_factory=list)
    # Lines in its piece, once they are known.
    lines: int | None = None
    # The sizes of the file's earlier pieces, in all.
    bytes_before: int = 0
    built: bool = False
    # In a job with named sources: its own, and how many of `records` are of that source's stages.
    source: str = ""
    source_stages: int = 0
    # The shard whose rows this one gives once more, for a step such as `mix`.
    original: Shard | None = None

    @property
    def reads_source(self) -> bool:
        """Only these count as shards in what the user is told."""
        return self.piece is not None and self.original is None

    def repeated(self) -> Shard:
        """One that begins with this one's latest rows of `train`, and has counted nothing so far."""
        last = self.records[-1]
        outputs = {DEFAULT_SPLIT: last.outputs[DEFAULT_SPLIT]}
        records = [Record("") for _ in self.records[:-1]]
        records.append(Record("", schema=last.schema, outputs=outputs, lines_lost_at=last.lines_lost_at))
        return replace(self, records=records, checkpoints=[], built=False, original=self.original or self)

    @property
    def file(self) -> str:
        return self.piece.file.name if self.piece else LEFTOVERS

    @property
    def label(self) -> str:
        piece, name = self.piece, printable(self.file)
        return f"{name} ({piece.index + 1} of {piece.count})" if piece and piece.count > 1 else name

    @property
    def members(self) -> Members:
        return self.records[0].members if self.records else []

    def place(self, line: int, lines_before: int) -> tuple[str, int]:
        """The file and its line, for a line of the shard. `lines_before` are those of the earlier pieces."""
        return find_member(self.members, line) if self.members else (self.file, line + lines_before)

    def earlier(self) -> list[Shard]:
        """The shards of the same file that come before it."""
        shards, shard = [], self.previous
        while shard:
            shards.append(shard)
            shard = shard.previous
        return shards


class StoredRow(NamedTuple):
    """The `number`th row of a split in one of a shard's records."""

    shard: Shard
    record: Record
    split: str
    number: int


@dataclass(eq=False, slots=True)
class Unit:
    """One shard's work in one stage."""

    shard: Shard
    key: str
    feed: SourceFeed | PartsFeed
    # Where version 0.1 stored the same work.
    released_key: str = ""
    # Stands for what it reads, whatever the steps.
    input_key: str = ""
    # For a portion of a spread file: where the file's rows are stored.
    load_key: str = ""
    # It only copies finished rows into the schema of all sources, which does not count as building it.
    only_joins: bool = False
    record: Record | None = None
    # By the step's index: the key of each checkpoint that it may have, and those that it has.
    checkpoint_keys: dict[int, str] = field(default_factory=dict)
    checkpoints: dict[int, Record] = field(default_factory=dict)
