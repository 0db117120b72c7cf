"""One Arrow IPC file or stream, with no manifest."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash

from shardwright.cache import layout
from shardwright.cache.damage import WRONG_CHECKSUM, DamagedFile
from shardwright.cache.store import Store
from shardwright.cache.versions import has_own_manifest
from shardwright.reading.storage.block_table import BlockTable
from shardwright.reading.storage.blocks import Blocks
from shardwright.reading.storage.faults import damage_reported
from shardwright.reading.storage.remote import REQUEST_BYTES
from shardwright.reading.storage.retries import with_retries

_MAGIC = b"ARROW1"
_EXTENSION_KEY = b"ARROW:extension:name"
_HIDDEN_KEY = b"ARROW:extension:NAME"


class ArrowFileBlocks(Blocks):
    def __init__(self, store: Store, path: str, cache: Store | None = None) -> None:
        """`cache` is the folder that would be its cache, if it is named as a part is."""
        self._store, self._path, self._cache = store, path, cache
        with damage_reported(self.name(0)):
            _, schema, count, read = self._file
            counts = [(batch.num_rows, batch.get_total_buffer_size()) for batch in map(read, range(count))]
            rows, sizes = np.array(counts, np.int64).reshape(-1, 2).T
            if (rows < 0).any() or len(set(schema.names)) < len(schema):
                raise ValueError("it has a negative number of rows, or two columns of one name")
        self._numbers = np.flatnonzero(rows)
        self._json = [i for i, field in enumerate(schema) if _is_json(field)]
        fields = [
            pa.field(field.name, pa.json_() if i in self._json else field.type, field.nullable)
            for i, field in enumerate(schema)
        ]
        super().__init__(
            pa.schema(fields, schema.metadata), BlockTable(rows[self._numbers], sizes[self._numbers])
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_file"}

    def identity(self) -> str:
        return self._checksum

    @cached_property
    def _checksum(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._file[0])

    def name(self, index: int) -> str:
        return f"{self._store.location}/{self._path}"

    def _decode(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        batch = self._file[3](int(self._numbers[index]))
        for column in self._json:
            batch = batch.set_column(column, self.schema[column], pa.json_().wrap_array(batch[column]))
        return batch.select(columns)

    @cached_property
    def _file(self) -> tuple[mmap.mmap, pa.Schema, int, Callable[[int], pa.RecordBatch]]:
        """The bytes, the schema, the number of record batches, and a function that reads one."""
        local = self._store.local_path(self._path)
        with open(local, "rb") if local else self._download() as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._check_part(data)
        _hide_extensions(data)
        if data[: len(_MAGIC)] == _MAGIC:
            reader = pa.ipc.open_file(pa.py_buffer(data))
            return data, reader.schema, reader.num_record_batches, reader.get_batch
        stream = pa.ipc.open_stream(pa.py_buffer(data))
        batches = list(stream)
        return data, stream.schema, len(batches), batches.__getitem__

    def _check_part(self, data: mmap.mmap) -> None:
        if self._cache is None or xxhash.xxh3_128_hexdigest(data) == layout.checksum_of(self._path):
            return
        # Another program may name its files in the same way.
        if with_retries(partial(has_own_manifest, self._cache), f"the manifest of {self._cache.location}"):
            raise DamagedFile(self._cache.location, layout.path_of(self._path), WRONG_CHECKSUM)

    def _download(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        size = with_retries(partial(self._store.size, self._path), self.name(0))
        while (start := file.tell()) < size:
            read = partial(self._store.read, self._path, start, min(size, start + REQUEST_BYTES))
            if not file.write(with_retries(read, self.name(0))):
                raise EOFError("it is cut short")
        file.flush()
        return file


def _hide_extensions(data: mmap.mmap) -> None:
    """Hide the schema's extension types, in our copy of the pages, so that they read as their storage.

    Arrow hands a type's metadata to whichever class is registered under its name, and some unpickle it.
    """
    if data[: len(_MAGIC)] == _MAGIC:
        stop = len(data) - len(_MAGIC) - 4
        start = max(0, stop - int.from_bytes(data[stop : stop + 4], "little"))
    else:
        start = 4 if data[:4] == b"\xff\xff\xff\xff" else 0
        stop = start + 4 + int.from_bytes(data[start : start + 4], "little")
    while (start := data.find(_EXTENSION_KEY, start, stop)) >= 0:
        data[start : start + len(_HIDDEN_KEY)] = _HIDDEN_KEY


def _is_json(field: pa.Field) -> bool:
    return (field.metadata or {}).get(_HIDDEN_KEY) == b"arrow.json" and pa.types.is_string(field.type)
