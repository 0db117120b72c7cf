"""Index files, which hold the parts' batch tables so that a manifest need not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from shardwright.cache import layout
from shardwright.cache.blobs import read_checked
from shardwright.cache.damage import DamagedFile
from shardwright.cache.ledger import damage_marker, marked_damaged
from shardwright.cache.manifest import IndexedPart, Manifest, Part, Parts, Section
from shardwright.cache.store import Store

# One for each record batch. A `checksum` of 0 stands for none, as in format 1.
ENTRY = np.dtype([("rows", "<i8"), ("bytes", "<i8"), ("decoded_bytes", "<i8"), ("checksum", "<u8")])
Entries = NDArray[Any]

# Up to this many batches, a reader loads a split's whole index. Shuffled orders depend on it.
MAX_LOADED_BATCHES = 1 << 20
# About how many an index file holds: few files if all are loaded, and else small ones.
_FILE_BATCHES = 1 << 16
_SMALL_FILE_BATCHES = 1 << 11


def entries_of(parts: Sequence[Part]) -> Entries:
    entries = np.zeros(sum(part.batches for part in parts), ENTRY)
    entries["rows"] = list(chain.from_iterable(part.batch_rows for part in parts))
    entries["bytes"] = list(chain.from_iterable(part.batch_bytes for part in parts))
    entries["decoded_bytes"] = list(chain.from_iterable(part.decoded_sizes for part in parts))
    if checksums := "".join(part.batch_checksums for part in parts):
        entries["checksum"] = np.frombuffer(bytes.fromhex(checksums), ">u8")
    return entries


def batch_edges(parts: Parts) -> NDArray[np.int64]:
    """The number of each part's first entry, and then the number of entries."""
    return np.cumsum([0, *(part.batches for part in parts)])


def batch_offsets(parts: Parts, entries: Entries) -> NDArray[np.int64]:
    """Where each record batch starts in its part."""
    edges, before = batch_edges(parts), np.concatenate([[0], np.cumsum(entries["bytes"])])
    shifts = np.array([part.offset for part in parts], np.int64) - before[edges[:-1]]
    offsets: NDArray[np.int64] = before[:-1] + np.repeat(shifts, np.diff(edges))
    return offsets


def read_entries(store: Store, section: Section) -> Entries:
    """The tables of a section's parts. They may be untrusted, but lead to no byte outside those parts."""
    if not section.path:
        return entries_of([part for part in section.parts if isinstance(part, Part)])
    data = read_checked(store, section.path)
    edges = batch_edges(section.parts)
    if len(data) != edges[-1] * ENTRY.itemsize or not _agree(np.frombuffer(data, ENTRY), section.parts):
        raise DamagedFile(store.location, section.path, "is damaged: it does not agree with the manifest")
    return np.frombuffer(data, ENTRY)


def _agree(entries: Entries, parts: Parts) -> bool:
    edges, totals = batch_edges(parts), []
    for name in ("rows", "bytes", "decoded_bytes"):
        before = np.concatenate([[0], np.cumsum(entries[name])])
        if (before[1:] <= before[:-1]).any():  # A count below 1, or a sum that wraps round.
            return False
        totals.append(np.diff(before[edges]).tolist())
    return all(
        rows == part.rows and part.offset + size <= part.bytes and decoded == part.decoded_bytes
        for part, rows, size, decoded in zip(parts, *totals, strict=True)
    )


def write_index(store: Store, manifest: Manifest, tick: Callable[[], None], *, rewrite: bool) -> Manifest:
    """Move the batch tables to index files. Unless `rewrite` is set, those that exist stay as they are."""
    if manifest.index:
        return manifest
    present, damaged = {} if rewrite else store.list(layout.INDEX), marked_damaged(store)
    index: list[str] = []
    splits: dict[str, list[IndexedPart]] = {split: [] for split in manifest.splits}
    for split, listed in splits.items():
        for parts in _by_file(manifest.splits[split]):
            data = entries_of(parts).tobytes()
            path = f"{layout.INDEX}/{xxhash.xxh3_128_hexdigest(data)}{layout.INDEX_SUFFIX}"
            if path in damaged or path not in present or present[path].size != len(data):
                store.replace(path, data)
            if path in damaged:
                store.delete([damage_marker(path)])
            listed += (
                IndexedPart(p.path, p.rows, p.bytes, p.offset, p.batches, p.decoded_bytes, len(index))
                for p in parts
            )
            index.append(path)
            tick()
    return msgspec.structs.replace(manifest, index=index, splits=splits)


def _by_file(parts: Parts) -> Iterator[list[Part]]:
    """The parts' names choose where files end, so that a new version shares most of them with the last."""
    is_large = sum(part.batches for part in parts) > MAX_LOADED_BATCHES
    target = _SMALL_FILE_BATCHES if is_large else _FILE_BATCHES
    group: list[Part] = []
    batches = 0
    for part in parts:
        assert isinstance(part, Part) and part.batch_checksums
        group.append(part)
        batches += part.batches
        is_chosen = int(layout.checksum_of(part.path), 16) % (target // 2) < part.batches
        if batches >= (target // 2 if is_chosen else target * 2):
            yield group
            group, batches = [], 0
    if group:
        yield group
