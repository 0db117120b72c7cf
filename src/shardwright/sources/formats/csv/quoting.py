"""Whether a TSV file quotes its cells. Many never do, and then a quote is a character like any other."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from shardwright.errors import BadFile
from shardwright.sources.content import open_content
from shardwright.sources.formats.csv.fast import misplaced_quotes
from shardwright.sources.formats.csv.records import QUOTE, Dialect
from shardwright.sources.io.lines import LineChunk, Offsets, find_all, read_lines
from shardwright.sources.scan import Scan

# So many signs of quoting before the first misplaced quote are no accident.
_CONVINCING_SIGNS = 40


def is_quoted(scan: Scan, width: int) -> bool:
    """Reads ahead as far as it takes, so that the answer is one for the whole file."""
    ahead = scan.look_ahead()
    evidence = _QuotingEvidence(width)
    # The reader gets the same error later, and reports it with its line.
    with suppress(BadFile):
        for lines in read_lines(open_content(ahead).chunks, ahead):
            evidence.add(lines)
            if evidence.misplaced or evidence.signs >= _CONVINCING_SIGNS:
                break
    if evidence.says_quoted():
        return True
    if evidence.starts_a_cell:
        scan.note(
            "cells start with a quote, but the file does not seem to quote its cells, "
            "so the quotes were kept. Set source.options.quoted to settle it."
        )
    return False


@dataclass
class _QuotingEvidence:
    width: int
    # Signs of quoting: doubled quotes, and lone CRs within quotes.
    signs: int = 0
    misplaced: bool = False
    inside: bool = False
    starts_a_cell: bool = False
    encloses_a_break: bool = False
    # Whether each line has as many cells as the header if quotes mean nothing.
    lines_are_rows: bool = True

    def add(self, lines: LineChunk) -> None:
        octets = np.frombuffer(lines.data, np.uint8)
        quotes, tabs, returns = (find_all(lines.data, byte) for byte in (QUOTE, b"\t", b"\r"))
        self.starts_a_cell |= bool(np.isin(octets[quotes - 1], list(b"\t\n")).any())
        misplaced = misplaced_quotes(lines.data, quotes, Dialect(b"\t"), inside=self.inside)
        self.misplaced = bool(misplaced.any())
        valid_until = quotes[misplaced.argmax()] if self.misplaced else len(octets)

        def enclosed(offsets: Offsets) -> int:
            return int((quotes.searchsorted(offsets[offsets < valid_until]) % 2 != self.inside).sum())

        self.signs += int((octets[quotes[quotes < valid_until] + 1] == QUOTE[0]).sum())
        self.signs += enclosed(returns[octets[returns + 1] != ord("\n")])
        self.encloses_a_break |= enclosed(tabs) + enclosed(lines.ends) > 0
        widths = np.diff(tabs.searchsorted(lines.ends), prepend=0) + 1
        blank = np.isin(octets[np.concatenate([[0], lines.ends[:-1] + 1])], list(b"\r\n"))
        self.lines_are_rows &= self.width > 1 and bool(((widths == self.width) | blank).all())
        self.inside ^= len(quotes) % 2 == 1

    def says_quoted(self) -> bool:
        if self.signs >= _CONVINCING_SIGNS:
            return True
        needed = self.signs > 0 or (self.encloses_a_break and not self.lines_are_rows)
        return needed and not self.misplaced and not self.inside
