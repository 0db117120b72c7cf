"""The members of an archive to samples. A row's line is its sample's number."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from shardwright.errors import BadFile, BadRow, excerpt
from shardwright.sources import limits
from shardwright.sources.formats.archive.member import Member
from shardwright.sources.formats.base import Blocks
from shardwright.sources.formats.json.values import describe_fault, repair_surrogates
from shardwright.sources.formats.row_blocks import SizedRow, row_blocks
from shardwright.sources.formats.webdataset import INTEGER_ENDINGS, JSON_ENDINGS, TEXT_ENDINGS, split_key
from shardwright.sources.scan import Scan

_KEYS_REMEMBERED = 200_000


def read_samples(members: Iterable[Member], scan: Scan) -> Blocks:
    return row_blocks(_samples(members, scan), scan)


def _samples(members: Iterable[Member], scan: Scan) -> Iterator[SizedRow]:
    wanted = scan.source.columns
    seen: set[str] = set()
    row: dict[str, Any] = {}
    size, fault = 0, ""

    def finished() -> Iterator[SizedRow]:
        if fault:
            scan.bad_row(BadRow(fault, scan.lines, row["__key__"]))
        elif row:
            yield row, scan.lines, size

    try:
        for member in members:
            key, column = split_key(member.name)
            if not column or column == "__key__":
                scan.count("archive_members_left_out", 1)
                scan.note("members whose names have no ending belong to no sample, and were left out.")
                continue
            if key != row.get("__key__"):
                yield from finished()
                row, size, fault = {"__key__": key}, 0, ""
                scan.lines += 1
                if key in seen:
                    scan.note(
                        "some members of one key are not next to each other, so they are in separate rows. "
                        "Write the archive sorted by name, as `tar --sort=name` does."
                    )
                elif len(seen) < _KEYS_REMEMBERED:
                    seen.add(key)
            if fault or (wanted and column not in wanted):
                continue
            size += member.size
            if size > limits.MAX_ROW_BYTES:
                fault = limits.row_too_large(None).cause
            elif column in row:
                fault = f"the sample has {excerpt(member.name)!r} twice"
            else:
                data = b"".join(member.chunks())
                try:
                    row[column] = _decode(data, column.rpartition(".")[2], scan)
                except ValueError as error:
                    fault = f"{excerpt(member.name)!r} cannot be read: {error}"
    except BadFile as error:
        error.line = scan.lines or None
        raise
    yield from finished()


def _decode(data: bytes, ending: str, scan: Scan) -> Any:
    if ending in TEXT_ENDINGS:
        return data.decode("utf-8-sig")
    if ending in INTEGER_ENDINGS:
        # Some datasets keep the name of a class, or an id that is no number, under these endings.
        text = data.decode("utf-8-sig").strip()
        return int(text) if text.removeprefix("-").isdecimal() and str(int(text)) == text else text
    if ending not in JSON_ENDINGS:
        return data
    text = data.decode("utf-8-sig")
    try:
        value, repaired = repair_surrogates(json.loads(text), text)
    except (ValueError, RecursionError) as error:
        raise ValueError(describe_fault(error, "file", getattr(error, "colno", 0))) from None
    scan.count("surrogates_repaired", repaired)
    return value
