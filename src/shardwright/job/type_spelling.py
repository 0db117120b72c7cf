"""Parse the type names under `source.types`, without importing pyarrow."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

_NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TIMES = ["date32", "time32[s]", "time32[ms]", "time64[us]", "time64[ns]"]
_UNITS = ("s", "ms", "us", "ns")
_LEAVES = [
    *("string", "bool", "binary", "json", "float16", "float32", "float64"),
    *_NUMBERS,
    *_TIMES,
    *(f"{family}[{unit}]" for family in ("timestamp", "duration") for unit in _UNITS),
]
_SYNONYMS = {
    "str": "string",
    "large_string": "string",
    "boolean": "bool",
    "int": "int64",
    "float": "float64",
    "double": "float64",
    "date": "date32",
    "date32[day]": "date32",
    "timestamp": "timestamp[us]",
}


class TypeSpelling(NamedTuple):
    """`name` is one of Arrow's aliases, or json, zoned, decimal, list or struct."""

    name: str
    arguments: tuple[str | int, ...] = ()
    children: tuple[TypeSpelling, ...] = ()


def parse_type(text: str) -> TypeSpelling:
    """Raises ValueError, with the nearest right spelling."""
    text = _SYNONYMS.get(text.strip(), text.strip())
    if text in _LEAVES:
        return TypeSpelling(text)
    if match := re.fullmatch(r"timestamp\[(s|ms|us|ns), *(?:tz=)?([\w/+:-]+)\]", text):
        return TypeSpelling("zoned", (match[1], _zone(match[2])))
    match = re.fullmatch(r"decimal(?:128)?\((\d+), *(\d+)\)", text)
    if match and max(int(match[2]), 1) <= int(match[1]) <= 38:
        return TypeSpelling("decimal", (int(match[1]), int(match[2])))
    if match := re.fullmatch(r"list<(?:item: )?(.+?)(?:, *([1-9]\d{0,8}))?>", text):
        return TypeSpelling("list", (int(match[2] or -1),), (_child(match[1]),))
    if match := re.fullmatch(r"struct<(.+)>", text):
        fields = [field.partition(":") for field in _split_fields(match[1])]
        names = tuple(name.strip() for name, _, _ in fields)
        if all(colon for _, colon, _ in fields) and len(set(names)) == len(names):
            return TypeSpelling("struct", names, tuple(_child(child) for _, _, child in fields))
    nearest = difflib.get_close_matches(text.lower(), _LEAVES, n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else "Use string, int64, float32, list<int32>, json..."
    raise ValueError(f"{text!r} is not a type. {advice}")


def _child(text: str) -> TypeSpelling:
    child = parse_type(text)
    if child.name == "json":
        raise ValueError("json is a type for a whole column, not for a part of one")
    return child


def _zone(name: str) -> str:
    from zoneinfo import ZoneInfo

    if not re.fullmatch(r"UTC|[+-]([01]\d|2[0-3]):[0-5]\d", name):
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone such as UTC or Europe/Oslo") from None
    return name


def _split_fields(text: str) -> Iterator[str]:
    depth = start = 0
    for index, char in enumerate(text):
        depth += (char in "<[(") - (char in ">])")
        if char == "," and not depth:
            yield text[start:index]
            start = index + 1
    yield text[start:]
