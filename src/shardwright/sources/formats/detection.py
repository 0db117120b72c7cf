"""A file's format, from its name and its first bytes."""

from __future__ import annotations

import re
from functools import lru_cache

from shardwright.errors import BadFile
from shardwright.job.source import Format

COMPRESSED_ENDINGS = {"gz", "gzip", "bgz", "zst", "zstd", "bz2", "xz"}
BY_ENDING: dict[str, Format] = {
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "ldjson", "jl"), "jsonl"),
    "json": "json",
    **dict.fromkeys(("csv", "psv"), "csv"),
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("txt", "text"), "text"),
}
ARROW_FILE = b"ARROW1\0\0"

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\noid ")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)[\s>]", re.IGNORECASE)
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("(?:[^"\\\n]|\\.)*"\s*:|\})')
_UNREAD = {
    "a zip archive or an Excel workbook": re.compile(rb"PK\x03\x04"),
    "an Excel workbook": re.compile(rb"\xd0\xcf\x11\xe0"),
    "a tar archive": re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL),
    "a 7z archive": re.compile(rb"7z\xbc\xaf"),
    "compressed with LZ4": re.compile(rb"\x04\x22\x4d\x18"),
}


def endings(name: str) -> tuple[str, bool]:
    """`a.JSONL.gz` gives jsonl, and that the name promises compression."""
    return _endings(name.rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=256)
def _endings(suffixes: str) -> tuple[str, bool]:
    parts = suffixes.lower().split(".")
    compressed = False
    while parts and parts[-1] in COMPRESSED_ENDINGS:
        compressed = bool(parts.pop())
    return parts[-1] if parts else "", compressed


def format_by_name(name: str) -> Format | None:
    return BY_ENDING.get(endings(name)[0])


def binary_format(head: bytes) -> Format | None:
    """Parquet or Arrow, whatever the name says. Refuses what is no data at all."""
    if _LFS_POINTER.match(head):
        raise BadFile("the file is a Git LFS pointer, not the data", advice="Fetch it with `git lfs pull`.")
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith((ARROW_FILE, b"\xff\xff\xff\xff")):
        return "arrow"
    for what, magic in _UNREAD.items():
        if magic.match(head):
            raise BadFile(f"the file is {what}", advice="Unpack it, or save it as JSONL, CSV or Parquet.")
    return None


def text_format(name: str, head: bytes, option: Format | None) -> Format:
    """The format of a file that is text. `head` is UTF-8."""
    named = format_by_name(name)
    found = option or named
    if found not in (None, "text") and _WEB_PAGE.match(head):
        raise BadFile("the file is a web page, not the data", 1, advice="Download it again, from a raw link.")
    if option:
        return option
    if named in (None, "csv", "tsv") and _JSON_START.match(head):
        return "json"
    if named is None and head.strip():
        advice = "Set source.format to jsonl, json, csv, tsv or text."
        raise BadFile("neither the name nor the content tells the file's format", advice=advice)
    return named or "jsonl"
