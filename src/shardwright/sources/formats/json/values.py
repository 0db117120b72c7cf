"""What every JSON layout shares: the exact parser, the repair of lone surrogates, and error messages."""

from __future__ import annotations

import json
import re
from typing import Any

from shardwright.errors import BadRow
from shardwright.sources import limits

JsonRow = dict[str, Any]

_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")
scan_value = json.JSONDecoder().raw_decode

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)")
_KINDS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}


def skip_space(text: str, start: int) -> int:
    """A byte order mark counts as space: files joined by `cat` have them in the middle."""
    found = _NOT_SPACE.search(text, start)
    return found.start() if found else len(text)


def too_deep() -> str:
    return f"the row is nested deeper than the limit of {limits.MAX_NESTING} levels"


def repair_surrogates(value: Any, text: str) -> tuple[Any, int]:
    """The `value` of `text` with U+FFFD for each lone surrogate, and how many those are."""
    if not _SURROGATE.search(text):
        return value, 0
    lone = sum(map(bool, _ESCAPE.findall(text)))
    if lone:
        value = json.loads(_ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text))
    return value, lone


def describe_fault(error: ValueError | RecursionError, whole: str, column: int) -> str:
    """`whole` is what the parser was given: the line or the file."""
    if isinstance(error, RecursionError):
        return too_deep()
    if not isinstance(error, json.JSONDecodeError):
        return "a number has more digits than Python reads"
    if error.msg.startswith("Unterminated string"):
        return f"the {whole} ends inside a string"
    if skip_space(error.doc, error.pos) == len(error.doc):
        return f"the {whole} ends before its JSON value does"
    what = error.msg.removesuffix(" at")
    return f"not valid JSON: {what[0].lower()}{what[1:]} at column {column}"


def not_an_object(value: object, line: int, raw: str) -> BadRow:
    return BadRow(
        f"a row must be a JSON object, and this is {_KINDS.get(type(value), 'a number')}", line, raw
    )
