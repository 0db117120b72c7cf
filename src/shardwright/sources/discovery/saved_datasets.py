"""Folders that list their own files: another cache, or one written by `datasets`' `save_to_disk`."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from shardwright.errors import JobError
from shardwright.job.secrets import public_url
from shardwright.job.source import DEFAULT_SPLIT
from shardwright.sources.discovery.trees import Node, Tree

# The stamp of a cache's part, whose name is its checksum.
IMMUTABLE = "immutable"

Splits = dict[str, list[tuple[str, Node]]]


def is_saved_dataset(names: Collection[str]) -> bool:
    return "dataset_dict.json" in names or ("state.json" in names and "dataset_info.json" in names)


def cache_splits(tree: Tree, folder: str, storage_options: Mapping[str, Any]) -> Splits:
    """The parts of the newest version, in row order."""
    from shardwright.cache.manifest import require_checksum
    from shardwright.cache.store import open_store
    from shardwright.cache.versions import read_manifest

    manifest = read_manifest(store := open_store(tree.url(folder), storage_options))
    require_checksum(manifest, f"the manifest of {store.location}")
    return {
        split: [(f"{folder}/{part.path}", Node(False, part.bytes, IMMUTABLE)) for part in parts]
        for split, parts in manifest.splits.items()
    }


def saved_splits(tree: Tree, folder: str, names: Collection[str]) -> Splits:
    """Only the files that `state.json` lists: `map` leaves its own Arrow files beside them."""
    try:
        if "dataset_dict.json" not in names:
            return {DEFAULT_SPLIT: _saved_files(tree, folder)}
        splits = json.loads(tree.read(f"{folder}/dataset_dict.json"))["splits"]
        return {split: _saved_files(tree, f"{folder}/{_plain_name(split)}") for split in splits}
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise JobError(
            f"{public_url(tree.url(folder))} looks like a folder written by save_to_disk, but is damaged "
            f"({error!r}). Save it again, or name its .arrow files."
        ) from None


def _saved_files(tree: Tree, folder: str) -> list[tuple[str, Node]]:
    listed = json.loads(tree.read(f"{folder}/state.json"))["_data_files"]
    nodes = tree.children(folder)
    return [(f"{folder}/{entry['filename']}", nodes[entry["filename"]]) for entry in listed]


def _plain_name(name: str) -> str:
    if "/" in name or name.startswith("."):
        raise ValueError(f"{name!r} is no name for a split")
    return name
