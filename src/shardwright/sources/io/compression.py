"""Decompress gzip, zstd, bzip2 and xz in bounded memory. A stream that does not end properly is an error."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shardwright.background import in_thread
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
# Each member's end copies the input that is left, and a file may have a member a row.
_INPUT_BYTES = 64 << 10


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
    """The data of every gzip member or zstd frame in turn, at most BLOCK_BYTES at a time.

    Past the first chunk, a thread decompresses the next block while the caller parses this one.
    `chunks` reports progress and feeds a checksum, so only the caller's thread takes from it.
    """
    members = _Members(name)
    yield from members.parts(next(chunks, b""))
    block: list[bytes] = []
    try:
        for parts in map(members.parts, chunks):
            has_more = True
            while has_more:
                ready, block = block, []
                filling = in_thread(partial(_fill, block, parts), "decompress")
                yield from ready
                has_more = filling.result()
    except BadFile:
        yield from block  # What came before the fault gives it its line.
        raise
    yield from block
    if members.current is not None:
        raise BadFile(f"the {name} data is cut short", advice=_ADVICE)


def _fill(block: list[bytes], parts: Iterator[bytes]) -> bool:
    """Whether the block was full before `parts` ended."""
    size = 0
    for part in parts:
        block.append(part)
        if (size := size + len(part)) >= limits.BLOCK_BYTES:
            return True
    return False


class _Members:
    """Decompresses a stream's chunks in turn. A member may go on from one to the next."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._new_member, self._corrupt = _codec(name)
        self.current: Any = None

    def parts(self, chunk: bytes) -> Iterator[bytes]:
        for at in range(0, len(chunk), _INPUT_BYTES):
            data = chunk[at : at + _INPUT_BYTES]
            while data or (self.current and not self.current.needs_input):
                if self.current is None:
                    # Tapes and some writers pad with zeros.
                    if not (data := data.lstrip(b"\0")):
                        break
                    self.current = self._new_member()
                try:
                    part = self.current.decompress(data, limits.BLOCK_BYTES)
                except self._corrupt as error:
                    raise BadFile(f"the {self._name} data is corrupt ({error})", advice=_ADVICE) from None
                if part:
                    yield part
                data = b""
                if self.current.eof:
                    data, self.current = self.current.unused_data, None
