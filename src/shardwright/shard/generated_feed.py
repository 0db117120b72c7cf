"""A shard's rows from a generator, or from data that was in memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from shardwright.columns.block import Block
from shardwright.generators.base import GeneratedFile
from shardwright.generators.blocks import gather_blocks
from shardwright.shard.feeds import ReadCounter, SourceFeed
from shardwright.shard.heartbeat import LOADING_CODE, READING
from shardwright.sources.declared import apply_declarations
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.scan import Scan


@dataclass(frozen=True)
class GeneratedFeed(SourceFeed):
    @property
    def file(self) -> GeneratedFile:
        assert isinstance(self.piece.file, GeneratedFile)
        return self.piece.file

    def _blocks(self, counter: ReadCounter, checksum: RangeChecksum) -> Iterator[Block]:
        return self.generate(counter)

    def generate(self, counter: ReadCounter) -> Iterator[Block]:
        beat = counter.workspace.heartbeat
        scan = Scan(self.piece, self.source, counter, lines=self.file.rows_before)
        beat.enter(LOADING_CODE)
        items = self.file.load(counter.workspace.store, lambda: scan.lines + 1)
        beat.enter(READING)
        # A pass that is given up lets the generator close its files and connections before the next begins.
        with closing(items):
            for block in gather_blocks(items, scan, beat.at_row, self.max_rows):
                if (declared := apply_declarations(block, scan)) is not None:
                    yield declared
        scan.finish()

    def _is_worth_finishing(self, checksum: RangeChecksum) -> bool:
        return False

    def _check_unchanged(self) -> None:
        """There is no file to look at."""
