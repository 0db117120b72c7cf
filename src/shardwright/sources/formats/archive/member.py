"""A file in an archive."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from shardwright.errors import BadRow
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan

CORRUPT_ADVICE = "Download or write it again."


class Member(NamedTuple):
    # Only ever a label: no file is opened or written by it.
    name: str
    size: int
    # Its bytes from the start. In a tar archive, only until the next member is asked for.
    chunks: Callable[[], Iterator[bytes]]
    # A link, whose bytes are elsewhere.
    is_link: bool = False


def member_name(stored: str) -> str:
    """Without a leading `/` or `./`, and with bytes that are not UTF-8 spelt out."""
    name = stored if stored.isascii() else os.fsencode(stored).decode(errors="backslashreplace")
    return posixpath.normpath(name).lstrip("/")


def full_name(scan: Scan, name: str) -> str:
    return f"{scan.piece.file.archive_name}/{name}"


def member_scan(scan: Scan, member: Member) -> Scan:
    """A pass over one member. What it reports goes to `scan`, with lines that follow those passed so far."""
    file = replace(scan.piece.file, name=full_name(scan, member.name), size=member.size, globs=())
    return Scan(
        Piece(file, size=member.size),
        scan.source,
        _MemberListener(scan, member.name),
        members=scan.members,
        member_chunks=member.chunks,
        lines_outside=scan.lines_outside + scan.lines,
        depth=scan.depth + 1,
    )


class _MemberListener:
    def __init__(self, scan: Scan, name: str) -> None:
        self._scan, self._name, self._before = scan, name, scan.lines

    def advance(self, size: int, lines: int) -> None:
        self._scan.lines = self._before + lines
        self._scan.advance()

    def bad_row(self, fault: BadRow) -> None:
        fault.line = self._before + (fault.line or 1)
        fault.last_line = fault.last_line and self._before + fault.last_line
        self._scan.bad_row(fault)

    def count(self, what: str, number: int) -> None:
        self._scan.count(what, number)

    def note(self, remark: str) -> None:
        self._scan.note(remark, self._name)

    def name_labels(self, names: dict[str, list[str]]) -> None:
        if self._scan.listener:
            self._scan.listener.name_labels(names)

    def name_media(self, features: dict[str, dict[str, Any]]) -> None:
        if self._scan.listener:
            self._scan.listener.name_media(features)
