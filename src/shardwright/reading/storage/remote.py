"""A cache behind fsspec: blocks are fetched by range, ahead of their use, once for each node."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from shardwright.cache.damage import CUT_SHORT, DamagedFile
from shardwright.cache.layout import digest
from shardwright.cache.manifest import Section
from shardwright.cache.store import Store
from shardwright.errors import ShardwrightError
from shardwright.reading.storage.block_table import Place
from shardwright.reading.storage.blocks import PartBlocks, ReadAhead
from shardwright.reading.storage.node_cache import NodeCache
from shardwright.reading.storage.prefetch import Prefetcher
from shardwright.reading.storage.retries import attempt_seconds, with_retries

# A block with a huge row comes in pieces, so that the time limit means the same for every request.
REQUEST_BYTES = 8 << 20


class RemoteBlocks(PartBlocks):
    def __init__(self, store: Store, identity: str, schema: pa.Schema, sections: list[Section]) -> None:
        super().__init__(store, identity, schema, sections)
        # Some web servers answer a request for a range with the whole file.
        self._has_ranges = not store.location.startswith(("http://", "https://"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_node"}

    @cached_property
    def _node(self) -> NodeCache:
        return NodeCache()

    def read_ahead(self, columns: Sequence[int], mapped: bool, room: int) -> ReadAhead:
        return Prefetcher(partial(self.load, columns=columns, mapped=mapped), self.table.size, room)

    def load(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        try:
            return self._load_once(index, columns, mapped)
        except DamagedFile:
            # The damage may have been on this node's disk, or on the way here.
            return self._load_once(index, columns, mapped)

    def _load_once(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        try:
            return super().load(index, columns, mapped)
        except ShardwrightError:
            # Or the damage would outlast the cache's repair.
            self._node.drop(self._key(self.table.place(index)))
            raise

    def _key(self, place: Place) -> str:
        return digest(self._store.location, *place)

    def _bytes(self, index: int, place: Place, mapped: bool) -> bytes | pa.Buffer:
        key, size = self._key(place), place.size
        if (found := self._node.get(key, size)) is not None:
            return found
        seconds = attempt_seconds()
        whole_file = (
            nullcontext() if self._has_ranges else self._node.fetch_lock(digest(self.name(index)), seconds)
        )
        with whole_file, self._node.fetch_lock(key, seconds):
            if (found := self._node.get(key, size)) is not None:
                return found
            data = self._fetch(index, place)
            self._node.put(key, data)
        # The mapped copy is the one that the node's processes share.
        return data if (found := self._node.get(key, size)) is None else found

    def _fetch(self, index: int, place: Place) -> bytes:
        path, file_size, start, size, _ = place
        pieces = []
        for low in range(start, start + size, REQUEST_BYTES):
            high = min(low + REQUEST_BYTES, start + size)
            pieces.append(with_retries(partial(self._store.read, path, low, high), self.name(index)))
            if len(pieces[-1]) == file_size:
                self._keep_whole(index, memoryview(pieces[-1]))
                return pieces[-1][start : start + size]
            if len(pieces[-1]) != high - low:
                raise DamagedFile(self._store.location, path, CUT_SHORT)
            self._has_ranges = True
        return b"".join(pieces)

    def _keep_whole(self, index: int, file: memoryview) -> None:
        for place in self.table.places_beside(index):
            self._node.put(self._key(place), file[place.start : place.start + place.size])
