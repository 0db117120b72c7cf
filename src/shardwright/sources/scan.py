"""A reader's position in a piece, and its way of reporting."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardwright.errors import BadRow
from shardwright.job.source import Source
from shardwright.sources.piece import Piece, ReadListener
from shardwright.sources.places import Members

if TYPE_CHECKING:
    from shardwright.sources.io.checksum import RangeChecksum

LONE_ROW = (
    "its only row was taken for the header, so it gives no rows. If it is data, add a header, or "
    "set source.options.header: false."
)


@dataclass
class Scan:
    """One pass over a piece. Its methods are those of `ReadListener`, to which it reports."""

    piece: Piece
    source: Source
    listener: ReadListener | None = None
    # The stored bytes and the lines passed so far.
    size: int = 0
    lines: int = 0
    # For a look ahead, the pass that waits for it and must not seem stalled meanwhile.
    parent: Scan | None = None
    checksum: RangeChecksum | None = None
    # The files read so far, where the piece has several.
    members: Members = field(default_factory=list)
    # The names in a CSV file that has nothing but its header, which may be a row.
    lone_header: list[str] = field(default_factory=list)
    # For a member of an archive: its bytes, the shard's lines before it, and the archives around it.
    member_chunks: Callable[[], Iterator[bytes]] | None = None
    lines_outside: int = 0
    depth: int = 0
    _noted: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if card_options := self.piece.file.card_options:
            own = self.source.options
            added = {k: v for k, v in json.loads(card_options).items() if k not in own.model_fields_set}
            self.source = self.source.model_copy(update={"options": own.model_copy(update=added)})

    def look_ahead(self) -> Scan:
        """A second pass from the piece's start, whose bad rows, counts and notes are dropped."""
        return Scan(self.piece, self.source, parent=self, member_chunks=self.member_chunks)

    def begin_member(self, name: str) -> None:
        """The lines that follow are this file's."""
        self.members.append((self.lines_outside + self.lines, name))

    @property
    def is_look_ahead(self) -> bool:
        return self.listener is None

    def advance(self) -> None:
        if self.listener:
            self.listener.advance(min(self.size, self.piece.size), self.lines)
        elif self.parent:
            self.parent.advance()

    def track(self, chunks: Iterator[bytes], *, stored: bool = True) -> Iterator[bytes]:
        """Reports progress with each chunk. Only stored bytes count towards `size`."""
        for chunk in chunks:
            self.size += len(chunk) if stored else 0
            self.advance()
            yield chunk

    def track_file(self, chunks: Iterator[bytes], offset: int) -> Iterator[bytes]:
        """`track` for the file's own bytes from `offset` on, which the checksum then need not read again."""
        return self.track(self.checksum.watch(chunks, offset) if self.checksum else chunks)

    def finish(self) -> None:
        self.size = self.piece.size
        self.advance()

    def bad_row(self, fault: BadRow) -> None:
        if self.listener:
            self.listener.bad_row(fault)

    def count(self, what: str, number: int) -> None:
        if self.listener and number:
            self.listener.count(what, number)

    def note(self, remark: str, member: str = "") -> None:
        """Of the members of an archive that have one note, the first is named."""
        if self.listener and remark not in self._noted:
            self._noted.add(remark)
            self.listener.note(f"in {member!r}, {remark}" if member else remark)
