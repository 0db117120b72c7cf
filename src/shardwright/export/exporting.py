"""Write a version of a cache as a folder of Parquet, JSONL or token files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from shardwright.cache.manifest import IndexedPart, Part, require_checksum
from shardwright.cache.parts import with_checksums
from shardwright.cache.store import Store
from shardwright.columns.media_features import with_features
from shardwright.errors import JobError, ShardwrightError
from shardwright.export.folder import staged_folder
from shardwright.export.tables import write_jsonl, write_parquet
from shardwright.export.tokens import check_tokens, write_megatron, write_npy
from shardwright.reading.arguments import one_of
from shardwright.reading.opening import open_manifest, splits_of
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.storage.faults import damage_reported
from shardwright.reading.storage.retries import with_retries
from shardwright.reading.stream import read_blocks

# Each takes the folder, a split's name, its rows, and the schema as it is stored.
_WRITERS: dict[str, Callable[[Path, str, Iterator[OutputBatch], pa.Schema], None]] = {
    "parquet": write_parquet,
    "jsonl": write_jsonl,
    "npy": write_npy,
    "megatron": write_megatron,
}


@dataclass(frozen=True)
class ExportResult:
    rows: int
    splits: dict[str, int]
    # Relative to the destination.
    files: list[str]
    bytes: int


def export(
    cache: str,
    destination: str,
    format: Literal["parquet", "jsonl", "npy", "megatron"],
    split: str | None = None,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ExportResult:
    """Write one split, or all. `destination` appears whole or not at all, in place of an earlier export."""
    write = _WRITERS[one_of("format", format, list(_WRITERS))]
    store, manifest = open_manifest(os.fspath(cache), version, storage_options)
    names = list(manifest.splits) if split is None else [one_of("split", split, list(manifest.splits))]
    if format in ("npy", "megatron"):
        check_tokens(manifest.schema, format)
    require_checksum(manifest, f"the manifest of {store.location}")
    manifest.splits = {name: [_checked(store, part) for part in manifest.splits[name]] for name in names}
    splits = splits_of(store, manifest)
    # `datasets` refuses a whole folder for one empty split.
    written = {name: dataset for name, dataset in splits.items() if dataset} or splits
    stems = _file_stems(list(written))
    schema = with_features(manifest.schema, manifest.label_names or {}, manifest.media_features or {})
    try:
        with staged_folder(os.fspath(destination)) as folder:
            for name, dataset in written.items():
                write(folder, stems[name], read_blocks(dataset._order, dataset._rows), schema)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            size = sum(path.stat().st_size for path in files)
    except OSError as error:
        raise ShardwrightError(f"{destination} could not be written: {error.strerror or error}.") from None
    counts = {name: len(dataset) for name, dataset in splits.items()}
    return ExportResult(sum(counts.values()), counts, [str(path.relative_to(folder)) for path in files], size)


def _checked(store: Store, part: Part | IndexedPart) -> Part | IndexedPart:
    """A format 1 part is read once more, since only the whole file has a checksum."""
    if isinstance(part, IndexedPart):
        return part
    name, last = f"{store.location}/{part.path}", b""

    def read(start: int, stop: int) -> bytes:
        nonlocal last
        if len(last) != part.bytes:
            last = with_retries(partial(store.read, part.path, start, stop), name)
        # Some web servers answer a request for a range with the whole file.
        return last[start:stop] if len(last) == part.bytes else last

    with damage_reported(name):
        return with_checksums(store, part, read)


def _file_stems(splits: list[str]) -> dict[str, str]:
    """Names that `datasets` accepts as splits, and that cannot lead out of the folder."""
    stems = {split: re.sub(r"\W", "_", split) or "_" for split in splits}
    if len({stem.casefold() for stem in stems.values()}) < len(stems):
        raise JobError(f"two of the splits {splits} would share a file name. Export them one at a time.")
    return stems
