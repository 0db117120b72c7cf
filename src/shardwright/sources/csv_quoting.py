"""Whether a TSV file quotes its cells. Many never do, and then a quote is a character like any other."""

from __future__ import annotations

import numpy as np

from shardwright.errors import BadFile
from shardwright.sources.content import open_content
from shardwright.sources.csv_fast import misplaced_quotes
from shardwright.sources.csv_records import QUOTE
from shardwright.sources.lines import find_all, read_lines
from shardwright.sources.progress import Reading

# So many doubled quotes before the first misplaced one are no accident.
_CONVINCING_PAIRS = 20
_TAB = b"\t"


def is_quoted(reading: Reading, width: int) -> bool:
    """Reads ahead as far as it takes, so that the answer is one for the whole file."""
    ahead = reading.look_ahead()
    pairs, inside, starts_a_cell, encloses, lines_are_rows = 0, False, False, False, width > 1
    try:
        for lines in read_lines(open_content(ahead).chunks, ahead):
            octets = np.frombuffer(lines.data, np.uint8)
            quotes, tabs = find_all(lines.data, QUOTE), find_all(lines.data, _TAB)
            misplaced = misplaced_quotes(lines.data, quotes, _TAB, inside=inside)
            sound = quotes[: misplaced.argmax()] if misplaced.any() else quotes
            pairs += int((octets[sound[not inside :: 2] + 1] == QUOTE[0]).sum())
            starts_a_cell |= bool(np.isin(octets[quotes - 1], list(b"\t\n")).any())
            if pairs >= _CONVINCING_PAIRS:
                return True
            if misplaced.any():
                return _as_text(reading) if starts_a_cell else False
            breaks = np.concatenate([tabs, lines.ends, find_all(lines.data, b"\r")])
            encloses |= bool((quotes.searchsorted(breaks) % 2 != inside).any())
            pairs += width == 1 and b'""' in lines.data
            widths = np.diff(tabs.searchsorted(lines.ends), prepend=0) + 1
            lines_are_rows &= bool(
                ((widths == width) | (np.diff(lines.ends, prepend=-1) <= 2) & (widths == 1)).all()
            )
            inside ^= len(quotes) % 2 == 1
    except BadFile:
        pass  # Reading meets it again, with its line.
    if not inside and (pairs or (encloses and not lines_are_rows)):
        return True
    return _as_text(reading)


def _as_text(reading: Reading) -> bool:
    reading.note(
        "cells start with a quote, but the file does not seem to quote its cells, so the quotes were kept. "
        "Set source.options.quoted to settle it."
    )
    return False
