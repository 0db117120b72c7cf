"""From a piece to its format and its plain bytes: inflated, and UTF-8 if they are text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.errors import BadFile
from shardwright.job.source import Format
from shardwright.sources import limits
from shardwright.sources.formats.detection import binary_format, endings, format_by_name, text_format
from shardwright.sources.io.compression import decompress, find_compression
from shardwright.sources.io.encoding import UTF8, find_encoding, transcode
from shardwright.sources.io.storage import read_stored
from shardwright.sources.scan import Scan

# A download of a compressed file is sometimes compressed again.
_MAX_LAYERS = 3


@dataclass(frozen=True)
class Content:
    format: Format
    # The first HEAD_BYTES of the file, also for a later piece.
    head: bytes
    # From the file's start, `head` included.
    chunks: Iterator[bytes]
    # Whether these are the bytes as stored, a UTF-8 mark aside, so that the file can be entered anywhere.
    as_stored: bool
    mark_size: int = 0


def open_content(scan: Scan, *, head_only: bool = False) -> Content:
    file, source = scan.piece.file, scan.source
    # A small first request: a remote Parquet file is not read from its start.
    sparing = head_only or (source.format or format_by_name(file.name)) == "parquet"
    head, chunks = _peek(_counted(read_stored(file, source, 0, 0 if sparing else None), scan))
    layers = 0
    while layers < _MAX_LAYERS and (compression := find_compression(head)):
        head, chunks = _peek(_ticking(decompress(compression, chunks), scan))
        layers += 1
    if found := binary_format(head):
        return Content(found, head, chunks, not layers)
    if (named := source.format or format_by_name(file.name)) in ("parquet", "arrow") and head:
        return Content(named, head, chunks, not layers)
    encoding, mark_size = find_encoding(head, source.options.encoding)
    if not layers and endings(file.name)[1] and encoding == UTF8 and _is_binary(head):
        raise BadFile("the file is named as compressed, but its start is corrupt or cut short")
    if mark_size:
        head, chunks = _peek(_without_first(mark_size, chunks))
    if encoding != UTF8:
        head, chunks = _peek(transcode(chunks, encoding))
    as_stored = not layers and encoding == UTF8
    if source.options.skip_rows:
        head, chunks = _peek(_without_lines(source.options.skip_rows, chunks, line_end(head), scan))
        as_stored = False
    return Content(
        text_format(file.name, head, source.format) if head else "text", head, chunks, as_stored, mark_size
    )


def line_end(head: bytes) -> bytes:
    """LF, unless the file has only the lone CRs that Excel for Mac writes."""
    return b"\r" if b"\r" in head and b"\n" not in head else b"\n"


def _is_binary(head: bytes) -> bool:
    start = head[:512]
    cut_magic = start in (b"\x1f", b"(", b"B", b"BZ") or start.startswith(b"BZh")
    return (
        cut_magic
        or 0 in start
        or "\ufffd" in start.decode(errors="replace")[: 400 if head[512:513] else None]
    )


def _counted(chunks: Iterator[bytes], scan: Scan) -> Iterator[bytes]:
    for chunk in chunks:
        scan.size += len(chunk)
        scan.advance()
        yield chunk


def _ticking(chunks: Iterator[bytes], scan: Scan) -> Iterator[bytes]:
    for chunk in chunks:
        scan.advance()
        yield chunk


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A fault after the first bytes waits its turn, so that it is raised with its line."""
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


def piece_chunks(content: Content, scan: Scan) -> Iterator[bytes]:
    """The lines that start within the piece, whole."""
    piece = scan.piece
    if piece.count == 1:
        yield from content.chunks
        return
    start, scan.size = max(piece.start, content.mark_size), 0
    if start >= piece.stop:
        return
    # A line starts at `start` only if the byte before it ends one.
    inside = start == content.mark_size
    offset = start if inside else start - 1
    for chunk in _counted(read_stored(piece.file, scan.source, offset, piece.stop), scan):
        last = piece.stop - 1 - offset
        offset += len(chunk)
        first = 0
        if not inside:
            first = chunk.find(b"\n", 0, last) + 1
            if not first:
                if last <= len(chunk):
                    return
                continue
            inside = True
        if end := chunk.find(b"\n", max(last, 0)) + 1:
            yield chunk[first:end]
            return
        yield chunk[first:]
