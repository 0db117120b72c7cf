"""Where each column of a record batch lies, and its checksum, so that a reader can fetch a few alone.

A part's table follows its record batches, with an entry for each. See docs/cache-format.md.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import pyarrow as pa
import xxhash

# Arrow's end of a stream. It comes before the table, so that no Arrow reader takes that for a batch.
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# Columns that are this share of their batch are read with the rest of it, so one alone needs no checksum.
WHOLE_SHARE = 0.9
# How much of a table one request fetches, so that the batches nearby need none.
_PAGE_BYTES = 8 << 10


class Extent(NamedTuple):
    """The header of a record batch's message, or the buffers of one column, counted from the message."""

    start: int
    stop: int
    checksum: int

    def is_intact(self, message: bytearray) -> bool:
        return xxhash.xxh3_64_intdigest(memoryview(message)[self.start : self.stop]) == self.checksum


class EntryPlace(NamedTuple):
    """The start and stop in a part of a page of its table, and one entry's bytes in that page."""

    page: tuple[int, int]
    entry: slice


def entry_size(columns: int) -> int:
    return 16 * (columns + 1) + 8


def find_entry(number: int, count: int, end: int, part_size: int, columns: int) -> EntryPlace | None:
    """For one of the `count` record batches that stop at `end`. None if their part has no table."""
    size, table = entry_size(columns), end + len(END_OF_STREAM)
    if table + count * size > part_size:
        return None
    together = max(1, _PAGE_BYTES // size)
    first, at = number - number % together, number % together * size
    page = table + first * size, table + min(first + together, count) * size
    return EntryPlace(page, slice(at, at + size))


def first_buffers(schema: pa.Schema) -> list[int] | None:
    """The number of each column's first buffer, and then of all. None if such parts have no table."""
    types = [list(_nested(field.type)) for field in schema]
    if len(schema) < 2 or any(_is_irregular(arrow) for nested in types for arrow in nested):
        return None
    counts = (sum(arrow.num_buffers for arrow in nested if arrow != pa.null()) for nested in types)
    return [0, *accumulate(counts)]


def _nested(arrow: pa.DataType) -> Iterator[pa.DataType]:
    if isinstance(arrow, pa.BaseExtensionType):
        yield from _nested(arrow.storage_type)
        return
    yield arrow
    for index in range(arrow.num_fields):
        yield from _nested(arrow.field(index).type)


def _is_irregular(arrow: pa.DataType) -> bool:
    """Whether a message has other buffers for this type than `num_buffers` says."""
    kinds = pa.types
    tests = kinds.is_union, kinds.is_run_end_encoded, kinds.is_dictionary, kinds.is_string_view
    return kinds.is_binary_view(arrow) or any(test(arrow) for test in tests)


def make_entry(pieces: Sequence[memoryview], firsts: Sequence[int], batch_checksum: int) -> bytes:
    """For the message that these pieces make up. They are hashed where they lie, since they are large."""
    size = sum(map(len, pieces))
    header_size = 8 + int.from_bytes(b"".join(_between(pieces, 4, 8)), "little")
    starts = [header_size + start for start in _buffer_offsets(b"".join(_between(pieces, 8, header_size)))]
    if len(starts) != firsts[-1]:  # A type that is newer than this code. Such a batch is read whole.
        return bytes(entry_size(len(firsts) - 1))
    starts.append(size)
    numbers = []
    for start, stop in pairwise([0, *(starts[first] for first in firsts)]):
        checksum = xxhash.xxh3_64()
        if is_hashed := stop - start < size * WHOLE_SHARE:
            for piece in _between(pieces, start, stop):
                checksum.update(piece)
        numbers += [stop, checksum.intdigest() if is_hashed else 0]
    data = struct.pack(f"<{len(numbers)}Q", *numbers)
    return data + struct.pack("<Q", xxhash.xxh3_64_intdigest(data, batch_checksum))


def _between(pieces: Sequence[memoryview], start: int, stop: int) -> Iterator[memoryview]:
    for piece in pieces:
        if start < len(piece) and stop > 0:
            yield piece[max(0, start) : stop]
        start, stop = start - len(piece), stop - len(piece)


def _buffer_offsets(header: bytes) -> Sequence[int]:
    """`Message.header.buffers` of Arrow's Message.fbs, which pyarrow does not show. Both are field 2."""

    def read(kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", header, at)[0])

    at = read("I", 0)
    for _ in range(2):
        field = at + read("H", at - read("i", at) + 8)
        at = field + read("I", field)
    return struct.unpack_from(f"<{2 * read('I', at)}q", header, at + 4)[::2]


def read_entry(entry: bytes, columns: Sequence[int], batch_checksum: int, size: int) -> list[Extent]:
    """The header and these columns, in order. Empty if the bytes are no entry for this batch of `size`."""
    *numbers, own_checksum = struct.unpack(f"<{len(entry) // 8}Q", entry)
    edges = [0, *numbers[::2]]
    if own_checksum != xxhash.xxh3_64_intdigest(entry[:-8], batch_checksum):
        return []
    if edges != sorted(edges) or edges[-1] != size:
        return []
    wanted = [0, *sorted({column + 1 for column in columns})]
    extents = [Extent(edges[number], edges[number + 1], numbers[2 * number + 1]) for number in wanted]
    return extents if all(extent.checksum for extent in extents) else []


def decode_columns(message: bytearray, schema: pa.Schema, columns: Sequence[int]) -> pa.RecordBatch:
    """From a message in which only the header and these columns are filled in."""
    distinct = sorted(set(columns))
    options = pa.ipc.IpcReadOptions(included_fields=distinct, use_threads=False)
    stream = pa.py_buffer(b"".join([schema.serialize(), message]))
    batch = pa.ipc.open_stream(stream, options=options).read_next_batch()
    places = {column: place for place, column in enumerate(distinct)}
    return batch.select([places[column] for column in columns])
