"""Which files of a dataset make which split, by the rules of the Hugging Face Hub.

Paths here are relative to the dataset's folder. No file is opened.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from shardwright.errors import JobError, excerpt
from shardwright.job.source import DEFAULT_SPLIT
from shardwright.sources.discovery.cards import Config
from shardwright.sources.discovery.exclusions import find_non_data
from shardwright.sources.formats.detection import format_by_ending

_WORDS_BY_SPLIT = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
# What `push_to_hub` writes.
_UPLOADED = re.compile(r"data/(\w[\w.-]*?)-\d{5}-of-\d{5}[^/]*\.[^/]*")
# A word is set off by one of `-._`, a space or a digit. Folders outrank files.
_IN_FOLDER = ("{word}/", "{word}{gap}[^/]*/", "[^/]*{gap}{word}/", "[^/]*{gap}{word}{gap}[^/]*/")
_IN_FILE = ("{word}{gap}[^/]*$", "[^/]*{gap}{word}{gap}[^/]*$")
_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"(^|/)(\.|__[^/]*/)")
# Formats that `datasets` reads as one, and which of them it takes from equally many files.
_FAMILY = {"jsonl": "json", "tsv": "csv"}
_PREFERRED = ("csv", "json", "arrow", "parquet")
_TO_READ_IT = "To read it, name it in source.paths."


@dataclass
class SplitFiles:
    # In the order in which `datasets` reads them.
    splits: dict[str, list[str]] = field(default_factory=dict)
    # By path: why it was left out, and for one that holds rows, a note.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def leave_out_data(self, paths: Iterable[str], reason: str) -> None:
        for path in paths:
            self.left_out[path] = reason
            self.notes[path] = f"left out by the Hub's rules, as it is {reason}. {_TO_READ_IT}"


def common_folder(config: Config) -> str:
    """The deepest folder that holds all the config's files, with no final slash."""
    folders = [
        _WILDCARD.split(config.folder + pattern)[0].rpartition("/")[0]
        for patterns in config.patterns.values()
        for pattern in patterns
    ]
    folder = posixpath.commonpath(folders) if folders else config.folder.rstrip("/")
    return "" if ".." in folder.split("/") else folder  # A URL would resolve it, and ask for something else.


def assign_splits(
    paths: Collection[str], config: Config, format: str | None, dataset: str, *, are_all_data: bool = False
) -> SplitFiles:
    """`format` is the job's, and `dataset` a name for messages."""
    found = SplitFiles()
    below = sorted(path for path in paths if path.startswith(config.folder))

    def data_among(paths: list[str], glob: str) -> list[str]:
        if are_all_data:
            return paths
        if not _HIDDEN.search(glob):
            paths = [path for path in paths if not _HIDDEN.search(path)]
        non_data = find_non_data(paths, format, ending_given=bool(re.search(r"\.\w+$", glob)))
        found.left_out |= non_data
        return [path for path in paths if path not in non_data]

    for split, patterns in config.patterns.items():
        chosen: list[str] = []
        for glob in (config.folder + pattern for pattern in patterns):
            chosen += [glob] if glob in paths else data_among(_matching(glob, below, dataset), glob)
        if not chosen:
            raise JobError(
                f"the card of {dataset} gives the split {split} as {excerpt(', '.join(patterns))}, which "
                "matches no data file. Set source.format, or name the files in source.paths."
            )
        found.splits[split] = list(dict.fromkeys(chosen))
    if not config.patterns:
        data = data_among(below, "**")
        by_name = splits_by_name([path.removeprefix(config.folder) for path in data])
        found.leave_out_data(data, "not named for a split")
        for split, names in by_name.items():
            chosen = [config.folder + name for name in names]
            found.splits[split] = chosen if format else _of_commonest_format(chosen, found)
    for chosen in found.splits.values():
        for path in chosen:
            found.left_out.pop(path, None)
            found.notes.pop(path, None)
    return found


def _matching(glob: str, paths: list[str], dataset: str) -> list[str]:
    from fsspec.utils import glob_translate

    if not _WILDCARD.search(glob):
        raise JobError(
            f"the card of {dataset} names {excerpt(glob)}, which is not one of its data files. "
            "Name the files in source.paths instead."
        )
    try:
        return list(filter(re.compile(glob_translate(glob)).match, paths))
    except (ValueError, re.error) as error:
        raise JobError(f"the card of {dataset} has the glob {excerpt(glob)}: {error}") from None


def splits_by_name(paths: list[str]) -> dict[str, list[str]]:
    """By the first of the rules that gives any file a split."""
    uploaded: dict[str, list[str]] = {}
    for path in paths:
        if match := _UPLOADED.fullmatch(path):
            uploaded.setdefault(match[1], []).append(path)
    if uploaded:
        return {
            split: uploaded[split] for split in [*_WORDS_BY_SPLIT, *sorted(uploaded)] if split in uploaded
        }
    for forms in (_IN_FOLDER, _IN_FILE):
        splits = {split: _with_words(paths, words, forms) for split, words in _WORDS_BY_SPLIT.items()}
        if any(splits.values()):
            return {split: chosen for split, chosen in splits.items() if chosen}
    return {DEFAULT_SPLIT: paths} if paths else {}


def _with_words(paths: list[str], words: tuple[str, ...], forms: tuple[str, ...]) -> list[str]:
    chosen: list[str] = []
    for word in words:
        candidates = [path for path in paths if word in path]
        for form in forms:
            chosen += filter(re.compile("(^|/)" + form.format(word=word, gap="[-._ 0-9]")).search, candidates)
    return list(dict.fromkeys(chosen))


def _of_commonest_format(paths: list[str], found: SplitFiles) -> list[str]:
    """Datasets often hold the same rows as both CSV and Parquet."""
    names = {path: named.name if (named := format_by_ending(path)) else "" for path in paths}
    families = {path: _FAMILY.get(name, name) for path, name in names.items()}
    counts = Counter(families.values())
    main = max(counts, key=lambda name: (counts[name], name in _PREFERRED and _PREFERRED.index(name) + 1))
    others = [path for path in paths if families[path] != main]
    found.leave_out_data(others, f"in another format than the {main} files of its split")
    return [path for path in paths if families[path] == main]
