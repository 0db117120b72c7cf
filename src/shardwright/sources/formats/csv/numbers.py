"""Read CSV cells as numbers, where that loses nothing: `007` and a 30-digit id stay text."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.columns.buffers import to_arrow, to_numpy

NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# So many significant digits tell any two floats apart. More may be more than a float keeps.
_FLOAT_DIGITS = 17
_FLOAT_EXACT = 2.0**53
_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


def with_decimal_point(cells: pa.Array) -> pa.Array:
    """`3,5` becomes `3.5`. A point groups thousands in such a file, so its cell is made no number."""
    return pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


def read_numbers(cells: pa.Array) -> pa.Array | None:
    """The cells as int64 or else float64, if every one that is not null is a NUMBER that fits."""
    offsets = np.frombuffer(cells.buffers()[1], np.int32, cells.offset + len(cells) + 1)[cells.offset :]
    text = cells.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
    marks = text.translate(None, b"0123456789-")
    lengths = np.diff(offsets)
    if marks.translate(None, b".eE+") or np.count_nonzero(lengths) != len(cells) - cells.null_count:
        return None
    # Arrow's cast checks the rest of the grammar, but also takes 007, +7, 7. and 7.e1.
    chars = np.frombuffer(text + b"  ", np.uint8)
    starts, stops = (
        edge[lengths > 0] - offsets[0] if cells.null_count else edge - offsets[0]
        for edge in (offsets[:-1], offsets[1:])
    )
    negative = chars[starts] == ord("-")
    first = starts + negative
    is_zero = chars[first] == ord("0")
    padded = is_zero & (first + 1 < stops) & _is_digit(chars[first + 1])
    if padded.any() or (chars[first] == ord("+")).any() or not _is_digit(chars[stops - 1]).all():
        return None
    if marks.strip(b".") and (b".e" in text or b".E" in text):
        return None
    try:
        if not marks and not (negative & is_zero).any():
            return cells.cast(pa.int64())
        floats = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return floats if _loses_nothing(cells, floats, lengths) else None


def _is_digit(chars: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (chars >= ord("0")) & (chars <= ord("9"))


def _loses_nothing(cells: pa.Array, floats: pa.Array, lengths: NDArray[np.int32]) -> bool:
    sizes = np.abs(to_numpy(floats, np.float64, np.nan))
    # Any short cell that reads as zero is zero.
    doubtful = (sizes >= _FLOAT_EXACT) | ((sizes < _SMALLEST_NORMAL) & (lengths > 4))
    if lengths.max() > _FLOAT_DIGITS + 1:
        # Past the sign and leading zeros, a number of 1 or more still has its point.
        digits = to_numpy(pc.binary_length(pc.ascii_ltrim(cells, "-0.")), np.int32, 0) - (sizes >= 1)
        doubtful |= digits > _FLOAT_DIGITS
    return all(map(_is_kept_by_a_float, set(cells.take(to_arrow(np.flatnonzero(doubtful))).to_pylist())))


def _is_kept_by_a_float(cell: str) -> bool:
    """Whether the nearest float, printed to as many digits, gives the same number."""
    number = float(cell)
    try:
        if cell.lstrip("-").isdigit():
            return -(2**63) <= int(cell) < 2**63 and number == int(cell)
        digits = len(cell.lower().partition("e")[0].replace(".", "").strip("-0"))
        if digits <= _FLOAT_DIGITS and _SMALLEST_NORMAL <= abs(number) < _FLOAT_EXACT:
            return True
        return Decimal(cell) in (Decimal(repr(number)), Decimal(f"{number:.{max(0, digits - 1)}e}"))
    except (ArithmeticError, ValueError):
        return False
