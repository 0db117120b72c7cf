"""How far a reader has come."""

from __future__ import annotations

from dataclasses import dataclass, field

from shardwright.errors import BadRow
from shardwright.job.source import Source
from shardwright.sources.piece import Piece, ReadWatch


@dataclass
class Scan:
    """One pass over a piece. Without a watch it is a look ahead, which reports nothing."""

    piece: Piece
    source: Source
    watch: ReadWatch | None = None
    size: int = 0
    lines: int = 0
    # The pass on whose behalf this one looks ahead, and which must not seem stalled meanwhile.
    parent: Scan | None = None
    _noted: set[str] = field(default_factory=set)

    def look_ahead(self) -> Scan:
        return Scan(self.piece, self.source, parent=self)

    @property
    def is_look_ahead(self) -> bool:
        return self.watch is None

    def advance(self) -> None:
        if self.watch:
            self.watch.advance(min(self.size, self.piece.size), self.lines)
        elif self.parent:
            self.parent.advance()

    def finish(self) -> None:
        self.size = self.piece.size
        self.advance()

    def bad_row(self, fault: BadRow) -> None:
        if self.watch:
            self.watch.bad_row(fault)

    def count(self, what: str, number: int) -> None:
        if self.watch and number:
            self.watch.count(what, number)

    def note(self, remark: str) -> None:
        if self.watch and remark not in self._noted:
            self._noted.add(remark)
            self.watch.note(remark)
