"""What the commands print."""

from __future__ import annotations

import base64
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from shardwright.errors import excerpt, printable_lines

_VALUE_CHARACTERS = 300


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def print_json(value: object) -> None:
    print(json.dumps(value, default=_plain))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(
            printable_lines(line).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
        )


def say(text: str) -> None:
    print(printable_lines(text), file=sys.stderr, flush=True)


def print_rows(rows: Iterable[Mapping[str, Any]], *, as_json: bool) -> None:
    for number, row in enumerate(rows):
        if as_json:
            print_json(row)
            continue
        width = max((len(excerpt(name)) for name in row), default=0)
        shown = {
            excerpt(name): json.dumps(value, ensure_ascii=False, default=_plain)
            for name, value in row.items()
        }
        print_lines([f"row {number}"])
        print_lines(f"  {name:{width}}  {excerpt(text, _VALUE_CHARACTERS)}" for name, text in shown.items())
