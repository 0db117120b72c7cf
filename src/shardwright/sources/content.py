"""Open a file for its format's reader: decompress it, find the format, and decode text to UTF-8."""

from __future__ import annotations

from collections.abc import Iterator

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.cache_parts import is_part, open_part
from shardwright.sources.formats.archive import ARCHIVE
from shardwright.sources.formats.base import Content
from shardwright.sources.formats.detection import (
    FORMAT_BY_NAME,
    binary_format,
    endings,
    format_by_ending,
    is_named_as_archive,
    text_format,
)
from shardwright.sources.io.compression import decompress, find_compression
from shardwright.sources.io.encoding import UTF8, find_encoding, transcode
from shardwright.sources.io.lines import line_end
from shardwright.sources.io.storage import read_stored
from shardwright.sources.scan import Scan

# A download of a compressed file is sometimes compressed again.
_MAX_LAYERS = 3


def open_content(scan: Scan, *, head_only: bool = False) -> Content:
    """Reads the file's start and finds its format. With `head_only`, nothing is fetched ahead."""
    if scan.piece.count > 1:
        # The file's start is no part of this piece, so reading it does not count as progress.
        scan, head_only = scan.look_ahead(), True
    file, source = scan.piece.file, scan.source
    if file.bundle:
        return Content(FORMAT_BY_NAME["files"], b"", iter(()), as_stored=True)
    given = FORMAT_BY_NAME[source.format] if source.format else None
    in_place, is_archive = not scan.member_chunks, bool(file.globs) or is_named_as_archive(file.name)
    if in_place and not head_only and not (given and given.is_opaque) and is_part(scan):
        return open_part(scan)
    named = given or format_by_ending(file.name)
    is_zip = file.archive_name.lower().endswith(".zip")
    prefetch_to = 0 if head_only or is_zip or (named and named.has_footer) else None
    if scan.member_chunks:
        chunks = scan.track(scan.member_chunks())
    else:
        chunks = scan.track_file(read_stored(file, source, 0, prefetch_to), 0)
    if given and given.is_opaque and not is_archive:
        return Content(given, b"", chunks, as_stored=True)
    head, chunks = _peek(chunks)
    layers = 0
    while layers < _MAX_LAYERS and (compression := find_compression(head)):
        head, chunks = _peek(scan.track(decompress(compression, chunks), stored=False))
        layers += 1
    if file.globs or (is_archive and (0 in head[:512] or head.startswith(b"PK"))):
        return Content(ARCHIVE, head, chunks, in_place and not layers)
    if found := binary_format(head, named):
        return Content(found, head, chunks, in_place and not layers)
    encoding, mark_size = find_encoding(head, source.options.encoding)
    if not layers and endings(file.name)[1] and encoding == UTF8 and _is_binary(head):
        raise BadFile("the file is named as compressed, but its start is corrupt or cut short")
    if mark_size:
        head, chunks = _peek(_without_first(mark_size, chunks))
    if encoding != UTF8:
        head, chunks = _peek(transcode(chunks, encoding))
    as_stored = in_place and not layers and encoding == UTF8
    if source.options.skip_rows:
        head, chunks = _peek(_without_lines(source.options.skip_rows, chunks, line_end(head), scan))
        as_stored = False
    return Content(text_format(head, named, given), head, chunks, as_stored, mark_size)


def _is_binary(head: bytes) -> bool:
    start = head[:512]
    truncated_magic = start in (b"\x1f", b"(", b"B", b"BZ") or start.startswith(b"BZh")
    return (
        truncated_magic
        or 0 in start
        or "\ufffd" in start.decode(errors="replace")[: 400 if head[512:513] else None]
    )


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The head, and the whole stream. An error past the start is left to the reader, which knows its line."""
    taken: list[bytes] = []
    size = 0
    fault = None
    try:
        for chunk in chunks:
            taken.append(chunk)
            size += len(chunk)
            if size >= limits.HEAD_BYTES:
                break
    except BadFile as error:
        if not size:
            raise
        fault = error
    return b"".join(taken)[: limits.HEAD_BYTES], _replay(taken[::-1], fault, chunks)


def _replay(stack: list[bytes], fault: BadFile | None, rest: Iterator[bytes]) -> Iterator[bytes]:
    while stack:
        yield stack.pop()
    if fault:
        raise fault
    yield from rest


def _without_first(size: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[size:]
        size = max(0, size - len(chunk))


def _without_lines(count: int, chunks: Iterator[bytes], end: bytes, scan: Scan) -> Iterator[bytes]:
    for chunk in chunks:
        start = 0
        while count and (start := chunk.find(end, start) + 1):
            count -= 1
            scan.lines += 1
        if not count:
            yield chunk[start:]
