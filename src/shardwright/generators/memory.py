"""Data that was given from Python, cut into shards that are named by their content.

It is read once, into a temporary file. A shard that has to be built goes from there to its worker as a
blob of the cache, so memory stays flat and no row passes through the scheduler.
"""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any
from weakref import WeakKeyDictionary, finalize

import pyarrow as pa

from shardwright.cache.blobs import blob_path, read_checked, save_blob
from shardwright.cache.store import Store
from shardwright.columns.media_features import with_features
from shardwright.columns.sizes import row_bytes, spans
from shardwright.errors import BadRow, DataError, JobError, ShardwrightError
from shardwright.generators.base import GeneratedFile
from shardwright.generators.tables import batches_of, is_table
from shardwright.generators.values import copy_row
from shardwright.job.model import Job
from shardwright.job.python_sources import InMemory, is_instance
from shardwright.job.units import format_duration
from shardwright.reading.dataset import Dataset
from shardwright.reading.scan import scan
from shardwright.sources import limits

# A shard is held whole, here and on its worker.
_MAX_SHARD_BYTES = 32 << 20
_DATASETS_ROWS = 256


class _Spool:
    """A file with no name, which goes with this object or with its process."""

    def __init__(self, output: str) -> None:
        # On the cache's disk, since the system's temporary folder may itself be in memory.
        folders = [] if "://" in output else [Path(output), *Path(output).parents]
        nearest = next((folder for folder in folders if folder.is_dir()), None)
        folder = nearest if nearest and os.access(nearest, os.W_OK) else None
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        finalize(self, self._file.close)

    def write(self, content: bytes) -> tuple[int, int]:
        try:
            start = self._file.tell()
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise ShardwrightError(
                f"the data could not be written to a temporary file: {error.strerror}. Make room on the "
                "output's disk, or for a remote output set TMPDIR."
            ) from None
        return start, len(content)

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()  # It stays behind when a task goes to a worker.


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryShard(GeneratedFile):
    blob: str
    spool: _Spool = field(compare=False)
    # Where its bytes start in the spool, and their number.
    span: tuple[int, int] = field(compare=False)

    def send(self, store: Store) -> list[str]:
        return [save_blob(store, self.spool.read(*self.span))]

    def load(self, store: Store, line: Callable[[], int]) -> Generator[Any]:
        # The task names the blob by its checksum, so this is the pickle that the run has made.
        for item in pickle.loads(read_checked(store, self.blob)):
            yield pa.ipc.open_stream(item).read_all() if isinstance(item, bytes) else item


# A run may plan more than once, and some data can be read only once.
_listed: WeakKeyDictionary[InMemory, list[MemoryShard]] = WeakKeyDictionary()


def list_shards(job: Job, tick: Callable[[], None]) -> list[MemoryShard]:
    source = job.source
    assert source.data is not None
    if source.data in _listed:
        return _listed[source.data]
    spool, shards, size = _Spool(job.location), [], min(job.run.shard_size, _MAX_SHARD_BYTES)
    for split, data in source.data.splits.items():
        label, before = type(data).__name__ + f" for {split}" * (len(source.data.splits) > 1), 0
        items = _items(data) if isinstance(data, Sized) else _in_time(_items(data), job.run.timeout)
        groups = _grouped(_entries(items, source.columns, size, tick), size)
        try:
            for number, (content, rows) in enumerate(groups, start=1):
                name, blob = f"<{label}{f', part {number}' * (number > 1)}>", blob_path(content)
                shard = MemoryShard(
                    "",
                    name,
                    split,
                    0,
                    f"{blob} {before}",
                    rows_before=before,
                    blob=blob,
                    spool=spool,
                    span=spool.write(content),
                )
                shards.append(shard)
                before += rows
        except DataError as error:
            error.file = f"<{label}>"
            raise
    _listed[source.data] = shards
    return shards


def _items(data: Any) -> Iterable[Any]:
    """Rows and tables."""
    if isinstance(data, Dataset):
        return _our_tables(data)
    if is_instance(data, "datasets.Dataset"):
        return _their_tables(data)
    if is_instance(data, "datasets.IterableDataset"):
        return _their_stream(data)
    if is_instance(data, "polars.LazyFrame"):
        return [data.collect()]
    return [data] if is_table(data) else data


def _in_time(items: Iterable[Any], seconds: float) -> Iterator[Any]:
    """A stream may be endless."""
    deadline = time.monotonic() + seconds
    for item in items:
        if time.monotonic() > deadline:
            raise DataError(
                f"the stream has not ended after {format_duration(seconds)}",
                advice="A cache is finite: give one pass of it, and read that with ds.repeat(None). "
                "Otherwise raise run.timeout.",
            )
        yield item


def _our_tables(data: Dataset) -> Iterator[pa.Table]:
    if data._order.length is None:
        raise JobError("the source is an endless dataset. Give it before repeat(None), or after take(n).")
    for batch in scan(data._order, data._rows):
        table = batch.to_table()
        yield table.replace_schema_metadata(
            with_features(table.schema, data.label_names, data._rows.media_features).metadata
        )


def _their_tables(data: Any) -> Iterator[Any]:
    """As stored, so that images and audio are not decoded. A transform is applied, as it makes the rows."""
    if data.format["type"] == "custom":
        yield from data
        return
    metadata = data.features.arrow_schema.metadata
    for table in data.with_format("arrow").iter(_DATASETS_ROWS):
        yield table.replace_schema_metadata(metadata)


def _their_stream(data: Any) -> Iterator[Any]:
    if data.features is None:
        yield from data
        return
    for table in data.with_format("arrow").iter(_DATASETS_ROWS):
        yield table.replace_schema_metadata(data.features.arrow_schema.metadata)


def _entries(
    items: Iterable[Any], columns: list[str] | None, shard_size: int, tick: Callable[[], None]
) -> Iterator[tuple[object, int, int]]:
    """Each a row, a `BadRow` or an Arrow stream, with its rows and its bytes."""
    for item in items:
        tick()
        if type(item) is dict or not is_table(item):
            try:
                row, size = copy_row(item, columns)
                yield row, 1, size
            except BadRow as fault:
                yield fault, 1, len(fault.raw)
            continue
        for batch in _joined(batches_of(item, columns)):
            for start, stop in spans(row_bytes(batch), min(shard_size, limits.BLOCK_BYTES)):
                tick()
                stream = _as_stream(batch[start:stop])
                yield stream, stop - start, len(stream)


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small ones are joined: a shuffled `datasets.Dataset` gives one for each row."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in chain(batches, [None]):
        own = limits.BLOCK_BYTES if batch is None else batch.nbytes
        if waiting and size + own >= limits.BLOCK_BYTES:
            yield pa.concat_batches(waiting) if len(waiting) > 1 else waiting[0]
            waiting, size = [], 0
        waiting.append(batch)
        size += own


def _as_stream(batch: pa.RecordBatch) -> bytes:
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return stream.getvalue()


def _grouped(entries: Iterator[tuple[object, int, int]], shard_size: int) -> Iterator[tuple[bytes, int]]:
    """Each shard's pickle and rows. Data with no rows is one shard, so that its split exists."""
    group: list[object] = []
    rows = size = 0
    for entry, own_rows, own_size in entries:
        if size >= shard_size:
            yield _pickled(group), rows
            group, rows, size = [], 0, 0
        group.append(entry)
        rows += own_rows
        size += own_size + 1
    yield _pickled(group), rows


def _pickled(group: list[object]) -> bytes:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=5)
    pickler.fast = True  # No references between objects, so equal data gives equal bytes.
    pickler.dump(group)
    return stream.getvalue()
