"""`splits: auto`: give the files that a job's paths found the splits that the Hub would."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardwright.errors import JobError
from shardwright.job.model import locate
from shardwright.job.secrets import public_url
from shardwright.job.source import DEFAULT_SPLIT, Source
from shardwright.sources.discovery import cards
from shardwright.sources.discovery.checks import FoundFile, common_length
from shardwright.sources.discovery.splits import assign_splits
from shardwright.sources.discovery.trees import open_tree
from shardwright.sources.io.storage import is_http


class AutoSplits(NamedTuple):
    found: list[FoundFile]
    left_out: dict[str, str]
    notes: list[tuple[str, str]]


def split_by_names(
    found: Sequence[FoundFile], saved: Container[str], source: Source, base: Path
) -> AutoSplits:
    """`saved` has the URLs of the files of caches and saved datasets, which keep their own splits."""
    kept = [entry for entry in found if entry.file.url in saved]
    start = common_length({entry.search.folder for entry in found})
    entries = {entry.path[start:]: entry for entry in found if entry.file.url not in saved}
    paths = source.paths[DEFAULT_SPLIT]
    shown = public_url(paths[0])
    card = _card(locate(paths[0], base), source, shown) if len(paths) == 1 and entries else {}
    config = cards.choose_config(cards.read_configs(card, shown), source.config, shown)
    options, remarks = cards.card_options(source, config)
    assigned = assign_splits(entries, config, source.format, shown, are_all_data=True)
    for split, chosen in assigned.splits.items():
        for entry in map(entries.__getitem__, chosen):
            kept.append(entry._replace(file=replace(entry.file, split=split, card_options=options)))
    if not kept:
        raise JobError(f"source {shown} has no file that the Hub's rules give a split. Leave splits out.")
    return AutoSplits(
        kept,
        {entries[path].file.name: why for path, why in assigned.left_out.items()},
        [
            *((shown, remark) for remark in remarks),
            *((entries[path].file.name, note) for path, note in assigned.notes.items()),
        ],
    )


def _card(location: str, source: Source, shown: str) -> dict[str, bytes]:
    """Empty unless the path is a folder."""
    tree, folder = open_tree(location, source.storage_options)
    if is_http(location) or not (node := tree.node(folder)) or not node.is_folder:
        return {}
    texts = {}
    for name in cards.CARD_FILES:
        if (node := tree.node(f"{folder}/{name}")) and node.size and not node.is_folder:
            if node.size > cards.MAX_CARD_BYTES:
                raise cards.too_large(shown, name)
            texts[name] = tree.read(f"{folder}/{name}")
    return texts
