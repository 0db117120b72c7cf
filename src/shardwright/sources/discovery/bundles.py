"""`format: files`: gather small files into bundles, each of which one shard reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import xxhash

from shardwright.errors import JobError
from shardwright.sources.piece import Bundle, MetadataShare, SourceFile

_MEAN_BYTES = 64 << 20
_MAX_BYTES = 2 * _MEAN_BYTES
# What opening a file costs, as bytes.
_BYTES_PER_FILE = 16 << 10


def nearest_folder(name: str, folders: Mapping[str, object]) -> str | None:
    """The innermost of `folders` that holds the file. Each ends with a slash, or is empty."""
    end = len(name)
    while folders and end >= 0:
        end = name.rfind("/", 0, end)
        if name[: end + 1] in folders:
            return name[: end + 1]
    return None


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def refuse_two_tables(names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(folder_of(name), name)) != name:
            raise JobError(f"both {other!r} and {name!r} describe one folder. Keep one of them.")


def bundled(files: Sequence[SourceFile], loose: set[str], metadata: Sequence[SourceFile]) -> list[SourceFile]:
    """`files`, with each run of those whose names are in `loose` replaced by its bundles."""
    tables = {folder_of(file.name): file for file in metadata}
    refuse_two_tables(file.name for file in metadata)
    result: list[SourceFile] = []
    for (is_loose, *_), run in groupby(files, lambda file: (file.name in loose, file.split, file.partition)):
        alike = list(run)
        result += _bundles(list(_groups(alike)), tables) if is_loose else alike
    return result


def _groups(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    """A file's own name and size say whether it ends a group, so a new file changes only its own."""
    group: list[SourceFile] = []
    filled = 0
    for file in files:
        group.append(file)
        weight = file.size + _BYTES_PER_FILE
        filled += weight
        if filled >= _MAX_BYTES or xxhash.xxh3_64_intdigest(file.name.encode()) % _MEAN_BYTES < weight:
            yield group
            group, filled = [], 0
    if group:
        yield group


def _bundles(groups: list[list[SourceFile]], tables: Mapping[str, SourceFile]) -> Iterator[SourceFile]:
    # For each table, the first file that it describes in each group.
    firsts: dict[str, dict[int, str]] = {}
    for number, group in enumerate(groups):
        for file in group:
            if (folder := nearest_folder(file.name, tables)) is not None:
                firsts.setdefault(folder, {}).setdefault(number, file.name)
    shares: list[list[MetadataShare]] = [[] for _ in groups]
    for folder, by_group in firsts.items():
        edges = ["", *list(by_group.values())[1:], ""]
        for at, number in enumerate(by_group):
            shares[number].append(MetadataShare(tables[folder], edges[at], edges[at + 1]))
    for group, own in zip(groups, shares, strict=True):
        first, bundle = group[0], Bundle(tuple(group), tuple(own))
        seen = [(file.name, file.size, file.stamp) for file in bundle.all_files], [share[1:] for share in own]
        yield SourceFile(
            first.url,
            f"{first.name} and the files after it" if len(group) > 1 else first.name,
            first.split,
            sum(file.size for file in group),
            xxhash.xxh3_128_hexdigest(repr(seen).encode()),
            partition=first.partition,
            bundle=bundle,
        )
