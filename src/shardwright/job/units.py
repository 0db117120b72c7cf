"""Durations, sizes and shares as people write them."""

import math
import re
from collections.abc import Iterable

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_QUANTITY = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*([a-z]*)\s*")


def _pattern(units: Iterable[str]) -> str:
    """For a JSON Schema, whose patterns cannot ignore case."""
    spelt = ("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in units if unit)
    return rf"\s*[0-9.]+([eE][0-9]+)?\s*({'|'.join(spelt)})?\s*"


DURATION_PATTERN, SIZE_PATTERN = _pattern(_SECONDS), _pattern(_BYTES)
SHARE_OR_COUNT_PATTERN = r"\s*[0-9.]+([eE]-?[0-9]+)?\s*%?\s*"


def _parse(value: object, units: dict[str, float] | dict[str, int], wanted: str) -> float:
    amount = 0.0
    if isinstance(value, int | float) and not isinstance(value, bool):
        amount = value
    elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())) and match[2] in units:
        amount = float(match[1]) * units[match[2]]
    if not 0 < amount < math.inf:
        raise ValueError(f"{value!r} is not {wanted}")
    return amount


def parse_duration(value: object) -> float:
    """Seconds."""
    return _parse(value, _SECONDS, "a duration above zero, such as 90, 30s, 5m or 2h")


def parse_size(value: object) -> int:
    """Bytes."""
    return math.ceil(_parse(value, _BYTES, "a size above zero, such as 4096, 64MB or 1GiB"))


def parse_share_or_count(value: object) -> int | float:
    """A count as an int, or a share of the whole as a float."""
    text = str(value).strip()
    if re.fullmatch(r"\d+", text):
        return int(text)
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ValueError(f"{value!r} is neither a count, such as 100, nor a share, such as 5% or 0.05")
    return share


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.0f} B" if unit == "B" else f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"


def counted(number: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
