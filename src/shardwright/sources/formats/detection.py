"""A file's format, from its name and its first bytes."""

from __future__ import annotations

import re
from functools import lru_cache
from pkgutil import resolve_name

from shardwright.errors import BadFile
from shardwright.job.source import FORMATS
from shardwright.sources.formats.archive import ARCHIVE
from shardwright.sources.formats.base import Format

COMPRESSED_ENDINGS = {"gz", "gzip", "bgz", "zst", "zstd", "bz2", "xz"}
FORMAT_BY_NAME: dict[str, Format] = {
    name: resolve_name(f"shardwright.sources.formats.{path}")(name) for name, path in FORMATS.items()
}
FORMAT_BY_ENDING = {ending: format for format in FORMAT_BY_NAME.values() for ending in format.endings}
_BINARY_FORMATS = [format for format in FORMAT_BY_NAME.values() if format.is_binary] + [ARCHIVE]
_TEXT_FORMATS = [format for format in FORMAT_BY_NAME.values() if not (format.is_binary or format.is_opaque)]

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\noid ")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)[\s>]", re.IGNORECASE)
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_UNSUPPORTED = {
    "a 7z archive": re.compile(rb"7z\xbc\xaf"),
    "compressed with LZ4": re.compile(rb"\x04\x22\x4d\x18"),
}


def endings(name: str) -> tuple[str, bool]:
    """The format's ending, and whether a compression's follows it: `a.JSONL.gz` is (jsonl, True)."""
    return _endings(name.rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=256)
def _endings(suffixes: str) -> tuple[str, bool]:
    parts = suffixes.lower().split(".")
    compressed = False
    while parts and parts[-1] in COMPRESSED_ENDINGS:
        compressed = bool(parts.pop())
    return parts[-1] if parts else "", compressed


def format_by_ending(name: str) -> Format | None:
    return FORMAT_BY_ENDING.get(endings(name)[0])


def is_named_as_archive(name: str) -> bool:
    return endings(name)[0] in ARCHIVE.endings


def binary_format(head: bytes, named: Format | None) -> Format | None:
    """The binary format that the first bytes show, or else `named` if it is one. None for text."""
    if _LFS_POINTER.match(head):
        raise BadFile("the file is a Git LFS pointer, not the data", advice="Fetch it with `git lfs pull`.")
    if head.startswith(_OLD_WORKBOOK):
        advice = "Save it as .xlsx with no password, or as CSV."
        raise BadFile("the file is an old or encrypted Excel workbook", advice=advice)
    for format in _BINARY_FORMATS:
        if format.recognises(head, named):
            return format
    for what, magic in _UNSUPPORTED.items():
        if magic.match(head):
            raise BadFile(f"the file is {what}", advice="Unpack it, or save it as JSONL, CSV or Parquet.")
    return named if head and named and named.is_binary else None


def text_format(head: bytes, named: Format | None, given: Format | None) -> Format:
    """The format of text that starts with `head`. `given` is the job's; `named` that, or the ending's."""
    if not head:
        return FORMAT_BY_NAME["text"]  # It gives no rows, whatever the options ask for.
    if named and not named.is_free_text and _WEB_PAGE.match(head):
        raise BadFile("the file is a web page, not the data", 1, advice="Download it again, from a raw link.")
    found = given or next((format for format in _TEXT_FORMATS if format.recognises(head, named)), named)
    if found is None and head.strip():
        *others, last = (format.name for format in _TEXT_FORMATS)
        advice = f"Set source.format to {', '.join(others)} or {last}, or to files for a row for each file."
        raise BadFile("neither the name nor the content tells the file's format", advice=advice)
    return found or FORMAT_BY_NAME["jsonl"]
