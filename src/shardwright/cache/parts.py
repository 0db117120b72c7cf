"""Write and read the data files: uncompressed Arrow IPC, in record batches of about a megabyte."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.cache import layout
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.manifest import Part
from shardwright.cache.store import Store
from shardwright.columns.sizes import row_bytes, spans
from shardwright.errors import ShardwrightError

# Far below the 2 GiB of a 32-bit offset, and small enough for a shuffle to mix well.
BATCH_BYTES = 1 << 20
# Bounds the scratch space that a part needs before its upload.
PART_BYTES = 512 << 20
_READ_BYTES = 8 << 20
_GATHER_BYTES = 32 << 10
_MAGIC_BYTES = 8


class PartWriter:
    """Turns tables of one schema into as many parts as their size needs."""

    def __init__(self, store: Store, schema: pa.Schema, tick: Callable[[], None] = lambda: None) -> None:
        self.schema = schema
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
        self._open = self._open or _OpenPart(BlobWriter(self._store, self._tick), self.schema)
        self._open.write(batch)
        self._tick()
        if self._open.blob.size >= PART_BYTES:
            self._end_part()

    def _end_part(self) -> None:
        if self._open:
            self._parts.append(self._open.close())
            self._open = None


class _OpenPart:
    def __init__(self, blob: BlobWriter, schema: pa.Schema) -> None:
        self.blob = blob
        # A wide table is thousands of small writes, each of which would be a call into Python.
        self._sink = pa.BufferedOutputStream(pa.PythonFile(blob, "w"), _GATHER_BYTES)
        self._writer = pa.ipc.new_file(self._sink, schema, options=pa.ipc.IpcWriteOptions(use_threads=False))
        self._ends = [_MAGIC_BYTES + schema.serialize().size]
        self._rows: list[int] = []

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)
        self._sink.flush()
        self._ends.append(self.blob.size)
        self._rows.append(batch.num_rows)

    def close(self) -> Part:
        self._writer.close()
        self._sink.flush()
        return Part(
            path=self.blob.keep(layout.DATA, ".arrow"),
            rows=sum(self._rows),
            bytes=self.blob.size,
            offset=self._ends[0],
            batch_rows=self._rows,
            batch_bytes=np.diff(self._ends).tolist(),
        )


def decode_batch(data: bytes | pa.Buffer, schema: pa.Schema) -> pa.RecordBatch:
    """One record batch from its bytes in a part, without a copy."""
    return pa.ipc.read_record_batch(pa.py_buffer(data), schema)


def read_part(store: Store, part: Part, schema: pa.Schema) -> Iterator[pa.Table]:
    """A part from start to end, some megabytes at a time."""
    sizes = np.array(part.batch_bytes, np.int64)
    starts = [part.offset, *(part.offset + np.cumsum(sizes)).tolist()]
    for first, stop in spans(sizes, _READ_BYTES):
        data = pa.py_buffer(store.read(part.path, starts[first], starts[stop]))
        if data.size != starts[stop] - starts[first]:
            raise ShardwrightError(f"{store.location}/{part.path} is cut short. Run its job again.")
        pieces = (data.slice(starts[i] - starts[first], part.batch_bytes[i]) for i in range(first, stop))
        yield pa.Table.from_batches([decode_batch(piece, schema) for piece in pieces], schema)
