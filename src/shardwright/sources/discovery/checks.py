"""The checks on a listing: what the files' names say of rows that come twice, stay away or lose a column.

Each check gives pairs of a place and a note, changes no row, opens no file, and takes linear time.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from shardwright.errors import excerpt
from shardwright.job.source import Source
from shardwright.sources.discovery.saved_datasets import IMMUTABLE
from shardwright.sources.discovery.splits import splits_by_name
from shardwright.sources.formats.detection import COMPRESSED_ENDINGS, FORMAT_BY_ENDING
from shardwright.sources.io.storage import is_remote
from shardwright.sources.piece import SourceFile

Notes = Iterator[tuple[str, str]]

_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "testa"), "validation"),
    **dict.fromkeys(
        ("test", "testing", "testb", "eval", "evaluation", "devtest", "heldout", "holdout"), "test"
    ),
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_BY_WORD)})(?:set|data)?(?![a-z])")
# As in reviewsTest.csv. Not Eval or Dev, which end many a data set's own name.
_CAPITAL_SPLIT_WORD = re.compile(r"(?<=[a-z])(?=Train|Test|Valid)")
_PARTITION = re.compile(r"(?:^|/)([\w .-]+)=[^/]*(?=/)")
_ONE_OF_MANY = re.compile(r"(?<!\d)(\d{1,9})[-_.]?of[-_.]?(\d{1,9})(?!\d)")
_NUMBERED = re.compile(
    r"(?:(?<=part)|(?<=shard)|(?<=chunk)|(?<=batch)|(?<=file)|(?<=train)|(?<=data))[-_.]?(\d{1,9})(?=\.)"
    r"|^(0\d{2,8})(?=\.)"
)
# Older versions of `datasets` end each uploaded file's name with a hash of its own.
_UPLOAD_HASH = re.compile(r"^[-_][0-9a-f]{8,}")
_COPY_MARK = re.compile(r"( ?\(\d+\)|( - | |_)copy( \(?\d+\)?)?)$", re.IGNORECASE)
_NAME_THE_FILES = "Remove what is not wanted, or name the right files in source.paths."


class SearchedPath(NamedTuple):
    """One of a job's paths."""

    # The folder that it spells out, with a final slash, and what follows: a glob, a file's name or nothing.
    folder: str
    pattern: str
    names_a_file: bool


class FoundFile(NamedTuple):
    file: SourceFile
    search: SearchedPath

    @property
    def path(self) -> str:
        """Absolute, and without credentials."""
        return self.file.name if is_remote(self.file.url) else self.file.url


def check_listing(
    found: Sequence[FoundFile], tables: dict[str, str], source: Source, tick: Callable[[], None]
) -> list[tuple[str, str]]:
    """`tables` has the kind of each folder that a table format, such as Delta Lake, keeps."""
    files = [entry.file for entry in found if entry.file.stamp != IMMUTABLE]
    return [
        *_held_out_files(found, source),
        *_numbered_files(found),
        *_same_files(files, tick),
        *_copies(files),
        *_tables(tables),
    ]


def _below_common_folder(found: Sequence[FoundFile]) -> dict[str, tuple[int, list[FoundFile]]]:
    """Each split's files, after the length of the folder that its paths share, whose name says nothing."""
    by_split = defaultdict(list)
    for entry in found:
        by_split[entry.file.split].append(entry)
    return {
        split: (common_length({entry.search.folder for entry in entries}), entries)
        for split, entries in by_split.items()
    }


def common_length(folders: set[str]) -> int:
    # Not `commonpath`, which alters URLs and refuses them beside local paths.
    return os.path.commonprefix(list(folders)).rfind("/") + 1  # noqa: RUF071


def _split_named(path: str) -> str | None:
    """By the innermost name that has a split's word. `train_val.csv` is for training."""
    for name in reversed(_CAPITAL_SPLIT_WORD.sub("_", path).lower().split("/")):
        if words := _SPLIT_WORD.findall(name):
            splits = [_SPLIT_BY_WORD[word] for word in words]
            return "train" if "train" in splits else splits[-1]
    return None


def _held_out_files(found: Sequence[FoundFile], source: Source) -> Notes:
    for split, (start, entries) in _below_common_folder(found).items():
        if _split_named(split) != "train":
            continue
        named = [_split_named(entry.path[start:]) for entry in entries]
        kinds = set(named)
        if source.options.sample_by == "document" and "train" not in kinds:
            continue  # Documents are named after what they are about.
        # The files that `splits: auto` would keep apart, if the job could use it.
        may_use = kinds - {None, "train"} and not (source.names_splits or source.splits or source.hub)
        by_rules = splits_by_name([entry.path[start:] for entry in entries] if may_use else [])
        apart = {path for name, paths in by_rules.items() if name != "train" for path in paths}
        for entry, kind in zip(entries, named, strict=True):
            if kind in (None, "train") or (source.format == "text" and entry.path.endswith(".py")):
                continue
            is_asked_for = _split_named(entry.search.folder[start:] + entry.search.pattern) == kind
            if not (is_asked_for and (source.names_splits or len(kinds) == 1)):
                auto = (
                    "source.splits: auto, or " if entry.path[start:] in apart and "train" in by_rules else ""
                )
                yield (
                    entry.file.name,
                    f"named as {kind} data, but read into the split {split}. To keep it apart, set "
                    f"{auto}source.paths: {{{split}: <its files>, {kind}: <its files>}}.",
                )


def _numbered_files(found: Sequence[FoundFile]) -> Notes:
    # By the name without its numbers, then by the count that the name gives, if any, then by the number.
    series: dict[tuple[str, str], dict[int | None, dict[int, FoundFile]]] = defaultdict(dict)
    for entry in found:
        folder, _, name = entry.path.rpartition("/")
        if match := "of" in name and _ONE_OF_MANY.search(name):
            number, count = int(match[1]), int(match[2])
            if 1900 <= count <= 2100 and len(match[1]) < len(match[2]):
                continue  # As in top-10-of-2020.
        elif match := _NUMBERED.search(name):
            number, count = int(match[1] or match[2]), None
        else:
            continue
        key = f"{folder}/{name[: match.start()]}", _UPLOAD_HASH.sub("", name[match.end() :])
        first = series[key].setdefault(count, {}).setdefault(number, entry)
        if first is not entry and count and first.path != entry.path:
            yield entry.file.name, _two_uploads(first)
    for by_count in series.values():
        firsts = [next(iter(numbered.values())) for count, numbered in by_count.items() if count]
        for entry in firsts[1:]:
            yield entry.file.name, _two_uploads(firsts[0])
        for count, numbered in by_count.items():
            yield from _gaps(numbered, count)


def _two_uploads(other: FoundFile) -> str:
    return (
        f"its numbering clashes with that of {other.file.name!r}, as after two uploads to one folder, "
        f"so rows may come twice. {_NAME_THE_FILES}"
    )


def _gaps(numbered: dict[int, FoundFile], count: int | None) -> Notes:
    """Only numbers next to those present are tried, so the work does not grow with `count`."""
    low, high = min(numbered), max(numbered)
    if count is None:
        if low > 1 or high - low >= 2 * len(numbered):
            return  # These are ids or years.
        expected = range(low, high + 1)
    else:
        # With neither 0 nor `count` among them, the numbers may start at either 0 or 1.
        expected = range(high >= count and low > 0, count + (low > 0 or high >= count))
    total = count or len(expected)
    if len(numbered) >= total:
        return
    for number, entry in sorted(numbered.items()):
        for absent in (number - 1, number + 1):
            if (
                absent in expected
                and absent not in numbered
                and _would_match(entry, absent, low < absent < high)
            ):
                which = f"0 or {count}" if low and absent in (0, count) and high != count else absent
                yield (
                    entry.file.name,
                    f"only {len(numbered):,} of {total:,} numbered files are here: number {which} is "
                    "missing. Fetch the rest, or pick these numbers in source.paths, by a glob with [0-3].",
                )
                return


def _would_match(entry: FoundFile, number: int, is_between: bool) -> bool:
    """Whether the job's path would have found the like of this file with that number, had it been there."""
    if entry.search.names_a_file:
        return is_between  # A list of the first few files is a sample.
    name = entry.path.rpartition("/")[2]
    match = _ONE_OF_MANY.search(name) or _NUMBERED.search(name)
    assert match is not None
    start, stop = match.span(1 if match[1] else 2)
    glob = entry.search.pattern.rpartition("/")[2].lower()
    # A glob that does not match the file has matched its folder.
    return not fnmatchcase(name.lower(), glob) or fnmatchcase(
        f"{name[:start]}{number:0{stop - start}}{name[stop:]}".lower(), glob
    )


def _same_files(files: Sequence[SourceFile], tick: Callable[[], None]) -> Notes:
    """One file in two splits, or under two names by a link."""
    alike = Counter((file.size, file.stamp) for file in files)
    firsts: dict[object, SourceFile] = {}
    for file in files:
        if not file.size or alike[file.size, file.stamp] == 1:
            continue
        identity: object = file.url
        if not is_remote(file.url):
            tick()
            with suppress(OSError):  # Reading the file will report it.
                status = os.stat(file.url)
                identity = (status.st_dev, status.st_ino) if status.st_ino else identity
        first = firsts.setdefault((identity, file.globs), file)
        if first.url != file.url:
            yield (
                file.name,
                f"a link makes it the same file as {first.name!r}, so its rows come twice. {_NAME_THE_FILES}",
            )
        elif first.split != file.split:
            yield (
                file.name,
                f"its rows come twice, in the splits {first.split} and {file.split}. "
                "Give each split its own files in source.paths.",
            )


def _copies(files: Sequence[SourceFile]) -> Notes:
    """`a.csv` beside `a.csv.gz`, `a.parquet`, or an `a (1).csv` of the same size."""
    by_stem: dict[str, SourceFile] = {}
    marked = []
    for file in files:
        if not file.size:
            continue
        stem = _without_endings(file.name)
        if (first := by_stem.setdefault(stem, file)).name != file.name:
            yield _copy_of(file, first)
        elif stem.endswith((")", "opy")) or "opy " in stem:
            marked.append((file, _COPY_MARK.sub("", stem)))
    for file, stem in marked:
        if (original := by_stem.get(stem, file)) is not file and original.size == file.size:
            yield _copy_of(file, original)


def _without_endings(name: str) -> str:
    for known in (COMPRESSED_ENDINGS, FORMAT_BY_ENDING):
        stem, dot, ending = name.rpartition(".")
        if dot and ending.lower() in known:
            name = stem
    return name


def _copy_of(file: SourceFile, other: SourceFile) -> tuple[str, str]:
    return file.name, f"named like a copy of {other.name!r}, so rows may come twice. {_NAME_THE_FILES}"


def _tables(tables: dict[str, str]) -> Notes:
    for folder, kind in tables.items():
        yield (
            folder,
            f"this {kind} table was read as plain files, so rows that it has deleted or rewritten may come "
            "back or come twice. List its live files in source.paths, or export it to plain Parquet.",
        )


def partition_keys(found: Sequence[FoundFile]) -> dict[str, str]:
    """The `lang` of each folder such as `lang=en`, with the first file below one."""
    keys: dict[str, str] = {}
    for start, entries in _below_common_folder(found).values():
        for entry in entries:
            if "=" in (path := entry.path[start:]):
                for key in _PARTITION.findall(path):
                    keys.setdefault(key, entry.file.name)
    return keys


def check_partitions(keys: dict[str, str], columns: Container[str], source: Source) -> Notes:
    """It needs the files' columns, since some writers keep a partition's column in the files as well."""
    if not (source.origin or source.columns or source.partitions):
        for key, file in keys.items():
            if key not in columns:
                yield (
                    file,
                    f"the column {excerpt(key)!r} is only in the names of folders, and was not read. "
                    "Set source.partitions: true to get it.",
                )
