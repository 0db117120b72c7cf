"""Count a column's numbers and its other cells, so that a few of those can be named for making it text."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns.buffers import is_valid
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.formats.csv.numbers import NUMBER, with_decimal_point

_SAMPLED = 5
_SHORT = 40
_FEW_WORDS = 20
# Postcodes, phone numbers and long ids are rightly text, and so are no odd cells.
_NUMBER_OR_CODE = rf"{NUMBER.pattern}|0[0-9]+|\+[0-9]{{7,}}"
_SPACES = " \u00a0\u202f"
_FORMATTED = f"[-+\u2212($€£¥<>~'{_SPACES}]*[0-9]+([,_'{_SPACES}][0-9]{{3}})*([.,][0-9]*)?[-%)$€£{_SPACES}]*"
_THOUSANDS = r"^-?[1-9][0-9]{0,2}([,_][0-9]{3})+(\.[0-9]+)?$"
_MISSING = (
    r" *(n/?a|n\.a\.|nan|null|none|nil|missing|unknown|[-+]?inf(inity)?|\\n|<na>|#[a-z/0-9]+[!?]?|[-?.#]*|"
    "\u2013|\u2014) *"
)
_LIKE_A_NUMBER = f"(?i)^({_NUMBER_OR_CODE}|{_FORMATTED}|{_MISSING})$"
_is_like_a_number = re.compile(_LIKE_A_NUMBER).match


def tally_text(tally: CellTally, cells: pa.Array, line_of: Callable[[int], int], decimal: str) -> None:
    """Count cells that are not all numbers. A sample spares ordinary text a pass over them."""
    if tally.words > _FEW_WORDS and not tally.numbers:
        tally.words += len(cells) - cells.null_count
        return
    filled = np.flatnonzero(is_valid(cells))
    sample = (cells[index].as_py() for index in filled[:: max(1, len(filled) // _SAMPLED)].tolist())
    if any(len(cell) < _SHORT and _is_like_a_number(cell) for cell in sample):
        if pc.ascii_is_decimal(cells).true_count == len(filled):
            tally.numbers += len(filled)  # A column of codes, which is spared the slower patterns.
            return
        pointed = cells if decimal == "." else with_decimal_point(cells)
        is_number = pc.match_substring_regex(pointed, f"^({_NUMBER_OR_CODE})$")
        odd = pc.indices_nonzero(pc.invert(is_number))
        others = pointed.take(odd)
        tally.numbers += len(filled) - len(odd) + pc.match_substring_regex(others, _THOUSANDS).true_count
        tally.words += len(odd) - pc.match_substring_regex(others, _LIKE_A_NUMBER).true_count
        first = odd[0].as_py() if len(odd) else None
    else:
        tally.words += len(filled)
        first = int(filled[0])
    if tally.odd is None and first is not None:
        tally.odd, tally.line = cells[first].as_py()[:_SHORT], line_of(first)
