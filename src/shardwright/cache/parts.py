"""Write and read the data files: Arrow IPC, in record batches of about a megabyte with a checksum each."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from shardwright.cache import column_table, layout
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.damage import BAD_BATCH, CUT_SHORT, WRONG_CHECKSUM, DamagedFile
from shardwright.cache.index import entries_of
from shardwright.cache.manifest import Part
from shardwright.cache.store import Store
from shardwright.columns.sizes import row_bytes, spans

# Far below the 2 GiB of a 32-bit offset, and small enough for a shuffle to mix well.
BATCH_BYTES = 1 << 20
# Bounds the scratch space that a part needs before its upload.
PART_BYTES = 512 << 20
_READ_BYTES = 8 << 20
_GATHER_BYTES = 32 << 10
_MAGIC_BYTES = 8

# Gives the bytes of one part from a start to a stop.
RangeReader = Callable[[int, int], bytes]


class PartWriter:
    """Turns tables of one schema into as many parts as their size needs.

    Batches and parts end at the same rows whatever the compression, so it changes no shuffled order.
    """

    def __init__(
        self,
        store: Store,
        schema: pa.Schema,
        tick: Callable[[], None] = lambda: None,
        compression: str = "none",
    ) -> None:
        self.schema = schema
        self._compression = compression
        self._store = store
        self._tick = tick
        self._parts: list[Part] = []
        self._open: _OpenPart | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def write(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            if not batch.num_rows:
                continue
            sizes = row_bytes(batch)
            total = int(sizes.sum())
            if total < BATCH_BYTES // 2:
                self._waiting.append(batch)
                self._waiting_bytes += total
                if self._waiting_bytes >= BATCH_BYTES * 3 // 4:
                    self._write_waiting()
                continue
            # Large batches are sliced evenly and never joined, which would copy them.
            self._write_waiting()
            even = total // max(1, round(total / BATCH_BYTES)) + int(np.median(sizes))
            for start, stop in spans(sizes, min(even, BATCH_BYTES * 3 // 2)):
                self._write_batch(batch.slice(start, stop - start))

    def close(self) -> list[Part]:
        self._write_waiting()
        self._end_part()
        return self._parts

    def discard(self) -> None:
        if self._open:
            self._open.blob.discard()

    def _write_waiting(self) -> None:
        if self._waiting:
            self._write_batch(pa.concat_batches(self._waiting))
            self._waiting, self._waiting_bytes = [], 0

    def _write_batch(self, batch: pa.RecordBatch) -> None:
        self._open = self._open or _OpenPart(self._store, self.schema, self._tick, self._compression)
        self._open.write(batch)
        self._tick()
        if self._open.decoded_size >= PART_BYTES:
            self._end_part()

    def _end_part(self) -> None:
        if self._open:
            self._parts.append(self._open.close())
            self._open = None


class _PartBlob(BlobWriter):
    """Also holds the pieces of the record batch that is being written, for its checksums."""

    def __init__(self, store: Store, tick: Callable[[], None], offset: int) -> None:
        super().__init__(store, tick)
        self.offset = offset
        self.pieces: list[memoryview] = []

    def write(self, data: bytes | memoryview) -> None:
        # Arrow writes the schema together with the first batch.
        self.pieces.append(memoryview(data)[max(0, self.offset - self.size) :])
        super().write(data)


class _OpenPart:
    def __init__(self, store: Store, schema: pa.Schema, tick: Callable[[], None], compression: str) -> None:
        self.blob = _PartBlob(store, tick, _MAGIC_BYTES + schema.serialize().size)
        self.decoded_size = self.blob.offset
        self._compression, self._is_compressed = compression, compression != "none"
        # A wide table is thousands of small writes, each of which would be a call into Python.
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self.blob, "w"), _GATHER_BYTES)
        codec = compression if self._is_compressed else None
        options = pa.ipc.IpcWriteOptions(use_threads=False, compression=codec)
        self._writer = pa.ipc.new_file(self._sink, schema, options=options)
        self._ends = [self.blob.offset]
        self._rows: list[int] = []
        self._decoded: list[int] = []
        self._checksums: list[str] = []
        self._first_buffers = column_table.first_buffers(schema)
        self._column_table: list[bytes] = []

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)
        self._sink.flush()
        stored = self.blob.size - self._ends[-1]
        self._decoded.append(pa.ipc.get_record_batch_size(batch) if self._is_compressed else stored)
        self.decoded_size += self._decoded[-1]
        self._ends.append(self.blob.size)
        self._rows.append(batch.num_rows)
        pieces, self.blob.pieces = self.blob.pieces, []
        checksum = xxhash.xxh3_64()
        for piece in pieces:
            checksum.update(piece)
        self._checksums.append(checksum.hexdigest())
        if self._first_buffers:
            entry = column_table.make_entry(pieces, self._first_buffers, checksum.intdigest())
            self._column_table.append(entry)

    def close(self) -> Part:
        if self._column_table:
            self.blob.write(b"".join([column_table.END_OF_STREAM, *self._column_table]))
        self._writer.close()
        self._sink.flush()
        return Part(
            path=self.blob.keep(layout.DATA, layout.PART_SUFFIX),
            rows=sum(self._rows),
            bytes=self.blob.size,
            offset=self._ends[0],
            batch_rows=self._rows,
            batch_bytes=np.diff(self._ends).tolist(),
            batch_checksums="".join(self._checksums),
            compression=self._compression,
            batch_decoded_bytes=self._decoded if self._is_compressed else [],
        )


def decode_batch(
    store: Store, path: str, data: bytes | pa.Buffer, checksum: int, schema: pa.Schema
) -> pa.RecordBatch:
    """One record batch from its bytes in the part `path`. Only a compressed one is copied."""
    if checksum and xxhash.xxh3_64_intdigest(data) != checksum:
        raise DamagedFile(store.location, path, BAD_BATCH)
    return pa.ipc.read_record_batch(pa.py_buffer(data), schema)


def read_part(store: Store, part: Part, schema: pa.Schema, tick: Callable[[], None]) -> Iterator[pa.Table]:
    """A part from start to end, checked, some megabytes at a time."""
    read = _reader(store, part, tick)
    checksums = iter(entries_of([with_checksums(store, part, read)])["checksum"].tolist())
    for pieces in _stored_batches(store, part, read):
        batches = [decode_batch(store, part.path, piece, next(checksums), schema) for piece in pieces]
        yield pa.Table.from_batches(batches, schema)


def read_part_row(
    store: Store, part: Part, schema: pa.Schema, number: int, tick: Callable[[], None]
) -> pa.Table:
    """Reads only the record batch that holds it, unless the part is of format 1."""
    read = _reader(store, part, tick)
    checksums = entries_of([with_checksums(store, part, read)])["checksum"]
    batch = int(np.cumsum(part.batch_rows).searchsorted(number, "right"))
    start = part.offset + sum(part.batch_bytes[:batch])
    rows = decode_batch(
        store, part.path, read(start, start + part.batch_bytes[batch]), int(checksums[batch]), schema
    )
    return pa.Table.from_batches([rows], schema).slice(number - sum(part.batch_rows[:batch]), 1)


def with_checksums(store: Store, part: Part, read: RangeReader) -> Part:
    """A format 1 part gets its batches' checksums, if the same bytes give the checksum in its name."""
    if part.batch_checksums:
        return part
    whole, checksums = xxhash.xxh3_128(read(0, part.offset)), []
    for pieces in _stored_batches(store, part, read):
        for piece in pieces:
            whole.update(piece)
            checksums.append(xxhash.xxh3_64_hexdigest(piece))
    whole.update(read(part.offset + sum(part.batch_bytes), part.bytes))
    if whole.hexdigest() != layout.checksum_of(part.path):
        raise DamagedFile(store.location, part.path, WRONG_CHECKSUM)
    return msgspec.structs.replace(part, batch_checksums="".join(checksums))


def convert_part(
    store: Store, part: Part, schema: pa.Schema, compression: str, tick: Callable[[], None]
) -> Part:
    """The same record batches with checksums, and with this compression."""
    if part.compression == compression:
        return with_checksums(store, part, _reader(store, part, tick))
    converted = _OpenPart(store, schema, tick, compression)
    with converted.blob:
        for table in read_part(store, part, schema, tick):
            for batch in table.to_batches():
                converted.write(batch)
                tick()
        return converted.close()


def _reader(store: Store, part: Part, tick: Callable[[], None]) -> RangeReader:
    def read(start: int, stop: int) -> bytes:
        tick()
        return store.read(part.path, start, stop)

    return read


def _stored_batches(store: Store, part: Part, read: RangeReader) -> Iterator[list[pa.Buffer]]:
    starts = np.cumsum([part.offset, *part.batch_bytes]).tolist()
    # By decoded size, so that a later stage gets the same tables whatever the compression.
    for first, stop in spans(np.array(part.decoded_sizes, np.int64), _READ_BYTES):
        data = pa.py_buffer(read(starts[first], starts[stop]))
        if data.size != starts[stop] - starts[first]:
            raise DamagedFile(store.location, part.path, CUT_SHORT)
        yield [data.slice(starts[i] - starts[first], part.batch_bytes[i]) for i in range(first, stop)]
