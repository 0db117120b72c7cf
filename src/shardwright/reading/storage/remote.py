"""A cache behind fsspec: blocks are fetched by range, ahead of their use, once for each node.

Of a block, only the columns that are asked for are fetched.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from shardwright.cache import column_table
from shardwright.cache.column_table import Extent, decode_columns
from shardwright.cache.damage import BAD_BATCH, CUT_SHORT, DamagedFile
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
# Another request would cost more than so small a block, or such a gap between two columns.
_SMALL_BLOCK_BYTES = 32 << 10
_GAP_BYTES = 16 << 10

# Starts and stops in a part.
Ranges = list[tuple[int, int]]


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

    def _decode(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        place = self.table.place(index)
        if not (extents := self._extents(index, place, columns)):
            return super()._decode(index, columns, mapped)
        message = self._message(index, place, ranges := _ranges(place, extents))
        if not all(extent.is_intact(message) for extent in extents):
            self._node.drop(self._key(place, ranges))
            raise DamagedFile(self._store.location, place.path, BAD_BATCH)
        return decode_columns(message, self.schema, columns)

    def _extents(self, index: int, place: Place, columns: Sequence[int]) -> list[Extent]:
        """Those to fetch for these columns, or none if the block is better read whole."""
        is_some = 0 < len(set(columns)) < len(self.schema)
        if not is_some or place.size < _SMALL_BLOCK_BYTES or not place.checksum or self._holds(place):
            return []
        found = column_table.find_entry(*self.table.in_part(index), place.file_size, len(self.schema))
        if not found:
            return []
        entry = memoryview(self._stored(index, place, [found.page]))[found.entry]
        extents = column_table.read_entry(bytes(entry), columns, place.checksum, place.size)
        saves = _size(_ranges(place, extents)) < place.size * column_table.WHOLE_SHARE
        # A server that takes no ranges has just sent every block.
        return extents if saves and not self._holds(place) else []

    def _message(self, index: int, place: Place, ranges: Ranges) -> bytearray:
        """The block with these ranges filled in."""
        message, data = bytearray(place.size), memoryview(self._stored(index, place, ranges))
        for start, stop in ranges:
            message[start - place.start : stop - place.start] = data[: stop - start]
            data = data[stop - start :]
        return message

    def _key(self, place: Place, ranges: Ranges | None = None) -> str:
        """Of these ranges, or of the whole block."""
        return digest(self._store.location, place.path, place.file_size, ranges or _ranges(place))

    def _holds(self, place: Place) -> bool:
        return self._node.get(self._key(place), place.size) is not None

    def _bytes(self, index: int, place: Place, mapped: bool) -> bytes | pa.Buffer:
        return self._stored(index, place, _ranges(place))

    def _stored(self, index: int, place: Place, ranges: Ranges) -> bytes | pa.Buffer:
        """Ranges of a block's part, end to end."""
        key, size = self._key(place, ranges), _size(ranges)
        if (found := self._node.get(key, size)) is not None:
            return found
        seconds = attempt_seconds()
        whole_file = (
            nullcontext() if self._has_ranges else self._node.fetch_lock(digest(self.name(index)), seconds)
        )
        with whole_file, self._node.fetch_lock(key, seconds):
            if (found := self._node.get(key, size)) is not None:
                return found
            data = self._fetch(index, place, ranges)
            self._node.put(key, data)
        # The mapped copy is the one that the node's processes share.
        return data if (found := self._node.get(key, size)) is None else found

    def _fetch(self, index: int, place: Place, ranges: Ranges) -> bytes:
        pieces = []
        for start, stop in ranges:
            for low in range(start, stop, REQUEST_BYTES):
                high = min(low + REQUEST_BYTES, stop)
                piece = with_retries(partial(self._store.read, place.path, low, high), self.name(index))
                if len(piece) == place.file_size:
                    self._keep_whole(index, memoryview(piece))
                    return b"".join(piece[slice(*span)] for span in ranges)
                if len(piece) != high - low:
                    raise DamagedFile(self._store.location, place.path, CUT_SHORT)
                self._has_ranges = True
                pieces.append(piece)
        return b"".join(pieces)

    def _keep_whole(self, index: int, file: memoryview) -> None:
        for place in self.table.places_beside(index):
            self._node.put(self._key(place), file[place.start : place.start + place.size])


def _ranges(place: Place, extents: Sequence[Extent] = ()) -> Ranges:
    """The requests for these extents of a block, or for all of it."""
    if not extents:
        return [(place.start, place.start + place.size)]
    ranges: Ranges = []
    for extent in extents:
        start, stop = place.start + extent.start, place.start + extent.stop
        if ranges and start - ranges[-1][1] <= _GAP_BYTES:
            start, _ = ranges.pop()
        ranges.append((start, stop))
    return [(start, stop) for start, stop in ranges if start < stop]


def _size(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)
