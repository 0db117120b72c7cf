"""Text files: a row for each line, paragraph or file."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.formats.base import Content
from shardwright.sources.io.encoding import is_utf8, not_utf8
from shardwright.sources.io.lines import LineChunk, find_all, line_end, read_lines
from shardwright.sources.scan import Scan

# A row's first line, and its text.
_TextRow = tuple[int, bytes]


def ends_lines_with_cr(head: bytes) -> bool:
    return line_end(head) == b"\r" and head.count(b"\r") > 1


def read_text(content: Content, scan: Scan) -> Iterator[SourceBlock]:
    chunks = content.piece_chunks(scan)
    sample_by = scan.source.options.sample_by
    if sample_by != "document" and ends_lines_with_cr(content.head):
        scan.note("the file has no LF, so each CR was taken for a line end.")
        chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
    stream = read_lines(chunks, scan)
    if sample_by == "line":
        for lines in stream:
            yield from _line_blocks(lines, scan)
    else:
        for rows in _paragraphs(stream) if sample_by == "paragraph" else _document(stream):
            yield from _blocks(rows, scan)


def _without_crs(lines: LineChunk) -> bytes:
    # A CR that ends the file is no part of a line end.
    return lines.data.replace(b"\r\n", b"\n") if lines.terminated and b"\r" in lines.data else lines.data


def _line_blocks(lines: LineChunk, scan: Scan) -> Iterator[SourceBlock]:
    data = _without_crs(lines)
    if not is_utf8(data):
        yield from _blocks(list(enumerate(data.split(b"\n")[:-1], lines.first)), scan)
        return
    ends = lines.ends if len(data) == len(lines.data) else find_all(data, b"\n")
    offsets = np.concatenate([[0], ends - np.arange(len(ends))]).astype(np.int32)
    joined = pa.py_buffer(data.replace(b"\n", b""))
    texts = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), joined)
    yield SourceBlock({"text": texts}, lines.numbers(), lambda index: texts[index].as_py())


def _blocks(rows: list[_TextRow], scan: Scan) -> Iterator[SourceBlock]:
    texts, numbers = [], []
    for number, row in rows:
        try:
            texts.append(row.decode())
            numbers.append(number)
        except UnicodeDecodeError as error:
            scan.bad_row(not_utf8(error, number))
    if texts:
        yield SourceBlock({"text": texts}, np.array(numbers, np.int64), texts.__getitem__)


def _paragraphs(stream: Iterator[LineChunk]) -> Iterator[list[_TextRow]]:
    """Runs of lines that are not blank."""
    paragraph = bytearray()
    first = 0
    for lines in stream:
        finished = []
        for number, line in enumerate(_without_crs(lines).split(b"\n")[:-1], lines.first):
            if line.strip():
                if paragraph:
                    paragraph += b"\n"
                else:
                    first = number
                paragraph += line
                if len(paragraph) > limits.MAX_ROW_BYTES:
                    raise limits.row_too_large(first, "Set source.options.sample_by: line.")
            elif paragraph:
                finished.append((first, bytes(paragraph)))
                paragraph.clear()
        yield finished
    if paragraph:
        yield [(first, bytes(paragraph))]


def _document(stream: Iterator[LineChunk]) -> Iterator[list[_TextRow]]:
    document = bytearray()
    first = 0
    for lines in stream:
        first = first or lines.first
        document += lines.data if lines.terminated else lines.data[:-1]
        if len(document) > limits.MAX_ROW_BYTES:
            raise limits.row_too_large(first, "Set source.options.sample_by to paragraph or line.")
    if document:
        yield [(first, bytes(document))]
