"""Decompress gzip, zstd, bzip2 and xz in bounded memory. A stream that does not end properly is an error."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardwright.errors import BadFile
from shardwright.sources import limits

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    # Parallel writers start with a skippable frame.
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17\x72\x45\x38\x50\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_ADVICE = "Download or write it again."
_ZSTD_WINDOW_LOG = 31


def find_compression(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def _codec(name: str) -> tuple[Callable[[], Any], Any]:
    """A factory of decompressors, one for each member, and the error that they raise for corrupt data."""
    if name == "gzip":
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if name == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
        return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError
    if name == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    import lzma

    return lzma.LZMADecompressor, lzma.LZMAError


def decompress(name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The data of every gzip member or zstd frame in turn, at most BLOCK_BYTES at a time."""
    new_member, corrupt = _codec(name)
    member = None
    # Each member's end copies the input that is left, and a file may have a member a row.
    for data in _sliced(chunks, 1 << 16):
        while data or (member and not member.needs_input):
            if member is None:
                # Tapes and some writers pad with zeros.
                if not (data := data.lstrip(b"\0")):
                    break
                member = new_member()
            try:
                part = member.decompress(data, limits.BLOCK_BYTES)
            except corrupt as error:
                raise BadFile(f"the {name} data is corrupt ({error})", advice=_ADVICE) from None
            if part:
                yield part
            data = b""
            if member.eof:
                data, member = member.unused_data, None
    if member is not None:
        raise BadFile(f"the {name} data is cut short", advice=_ADVICE)


def _sliced(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    return (chunk[at : at + size] for chunk in chunks for at in range(0, len(chunk), size))
