"""`partitions: true`: the columns and values that folders such as `lang=en` give the files below them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from shardwright.job.source import Source
from shardwright.sources.discovery.checks import FoundFile, common_length

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)


def with_partitions(found: list[FoundFile], source: Source) -> tuple[list[FoundFile], list[tuple[str, str]]]:
    """The files with their partitions, if the job asks for them, and a note if there are none."""
    if not source.partitions or not found:
        return found, []
    start = _root_length(found)
    found = [
        entry._replace(file=replace(entry.file, partition=_partition(entry.path[start:].rpartition("/")[0])))
        for entry in found
    ]
    if any(entry.file.partition for entry in found):
        return found, []
    note = "source.partitions is set, but no file is in a folder named like lang=en, so no column was added."
    return found, [(found[0].file.name, note)]


def _root_length(found: Sequence[FoundFile]) -> int:
    """Of the table's folder. A path may name a partition, but `/runs/seed=1/data` says nothing of a seed."""
    folders = {entry.search.folder for entry in found}
    names = min(folders)[: common_length(folders)].split("/")[:-1]
    while names and _PARTITION.fullmatch(names[-1]):
        names.pop()
    return sum(len(name) + 1 for name in names)


@lru_cache(maxsize=256)
def _partition(folder: str) -> tuple[tuple[str, str | None], ...]:
    matches = filter(None, map(_PARTITION.fullmatch, folder.split("/")))
    return tuple(
        (_unescaped(match[1]), None if match[2] == _NULL else _unescaped(match[2])) for match in matches
    )


def _unescaped(text: str) -> str:
    """What is no escape of UTF-8, such as the `%de` of `50%deal`, stays as it is."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
