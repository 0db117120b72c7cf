"""Walk through JSON text of any size, one value at a time."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.formats.json.values import describe_fault, repair_surrogates, scan_value, skip_space
from shardwright.sources.io import encoding
from shardwright.sources.scan import Scan

# A value cut by the buffer's end fails, or seems complete, no further back than this.
_MARGIN = 16
_CONTEXT = 60


class JsonValue(NamedTuple):
    parsed: Any
    line: int
    text: str
    lone_surrogates: int


class JsonCursor:
    def __init__(self, chunks: Iterator[bytes], scan: Scan) -> None:
        self._pieces = _decode(chunks)
        self._scan = scan
        self._text = ""
        self._at = 0
        self._ended = False
        self._stream_fault: BadFile | None = None
        # The line number at offset `_counted`, and how many characters of the first line were dropped.
        self._line, self._counted, self._columns_gone = scan.lines + 1, 0, 0

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """The next character that is no space; none at the end."""
        while True:
            self._at = skip_space(self._text, self._at)
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def take(self, allowed: str) -> str:
        found = self.peek()
        if not found:
            raise self.fault("the file ends before its JSON value does")
        if found not in allowed:
            wanted = " or ".join(map(repr, allowed))
            raise self.fault(f"not valid JSON: expecting {wanted} at column {self._column()}")
        self._at += 1
        return found

    def value(self) -> JsonValue:
        self.peek()
        while True:
            try:
                parsed, stop = scan_value(self._text, self._at)
                if self._ended or stop + _MARGIN < len(self._text) or self._text[stop - 1] in '}]"':
                    break
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos + _MARGIN >= len(self._text)
                if self._ended or not cut:
                    self._at = error.pos
                    raise self.fault(describe_fault(error, "file", self._column())) from None
            except (ValueError, RecursionError) as error:
                raise self.fault(describe_fault(error, "file", 0)) from None
            self._read_more()
        text = self._text[self._at : stop]
        parsed, lone = repair_surrogates(parsed, text)
        value = JsonValue(parsed, self.line(), text, lone)
        self._at = stop
        return value

    def items(self) -> Iterator[None]:
        """Stops before each element of the array that comes next; the caller takes it."""
        return self._separated("[", "]")

    def values(self, separator: re.Pattern[str]) -> list[JsonValue]:
        """The values next in the buffer that are each followed by `separator`: the common case, quickly."""
        self.peek()
        text, at, line = self._text, self._at, self.line()
        values: list[JsonValue] = []
        while len(values) < limits.BLOCK_LINES:
            try:
                parsed, stop = scan_value(text, at)
            except (ValueError, RecursionError):
                break
            if not (following := separator.match(text, stop)):
                break
            raw = text[at:stop]
            parsed, lone = repair_surrogates(parsed, raw)
            values.append(JsonValue(parsed, line, raw, lone))
            line += text.count("\n", at, at := following.end())
        self._at, self._counted, self._line = at, at, line
        return values

    def members(self) -> Iterator[str]:
        """Stops before each value of the object that comes next; the caller takes it."""
        for _ in self._separated("{", "}"):
            if self.peek() != '"':
                self.take('"')
            key: str = self.value().parsed
            self.take(":")
            yield key

    def _separated(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield None
        while self.take(f",{closing}") == ",":
            yield None

    def fault(self, cause: str, advice: str = "") -> BadFile:
        start = max(self._text.rfind("\n", 0, self._at) + 1, self._at - _CONTEXT)
        context = self._text[start : self._at + _CONTEXT].partition("\n")[0]
        return BadFile(cause, self.line(), context.strip(), advice)

    def _column(self) -> int:
        line_end = self._text.rfind("\n", 0, self._at)
        return self._at - line_end + (self._columns_gone if line_end < 0 else 0)

    def _read_more(self) -> None:
        """At least doubles what is unread, so that a large value is parsed a bounded number of times."""
        self._scan.lines = self.line() - 1
        self._columns_gone = self._column() - 1
        parts = [self._text[self._at :]]
        unread = size = len(parts[0])
        if self._stream_fault:
            self._stream_fault.line = self._line + parts[0].count("\n")
            raise self._stream_fault
        if unread > limits.MAX_ROW_BYTES:
            raise limits.row_too_large(
                self._line, "If one key holds the rows, name it in source.options.field."
            )
        self._text, self._at, self._counted = "", 0, 0
        try:
            for piece in self._pieces:
                parts.append(piece)
                size += len(piece)
                if size > min(2 * unread, limits.MAX_ROW_BYTES):
                    break
            else:
                self._ended = True
        except BadFile as fault:
            self._stream_fault = fault  # The values before it come first.
        self._text = "".join(parts)


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding.UTF8)()
    try:
        yield from map(decoder.decode, chunks)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        yield error.object[: error.start].decode()
        raise BadFile(encoding.not_utf8(error, 0).cause, advice=encoding.ADVICE) from None
