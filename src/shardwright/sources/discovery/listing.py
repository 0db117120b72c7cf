"""From a job's paths to its files."""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from shardwright.cache import layout
from shardwright.cache.filesystems import as_os_errors, forget_listings
from shardwright.cache.hub_snapshot import HubSnapshot
from shardwright.errors import JobError, ShardwrightError, printable
from shardwright.job.model import locate
from shardwright.job.python_sources import COLUMNS_ADVICE
from shardwright.job.secrets import public_url
from shardwright.job.source import Source
from shardwright.sources.discovery import saved_datasets
from shardwright.sources.discovery.archive_paths import merged, split_archive_path, with_globs
from shardwright.sources.discovery.auto_splits import split_by_names
from shardwright.sources.discovery.bundles import bundled
from shardwright.sources.discovery.checks import FoundFile, SearchedPath, check_listing, partition_keys
from shardwright.sources.discovery.exclusions import (
    asks_for_documents,
    find_non_data,
    is_hidden,
    is_only_media,
)
from shardwright.sources.discovery.globs import RANGE, WILDCARD, compile_segment, expand_ranges, gives_ending
from shardwright.sources.discovery.partitions import with_partitions
from shardwright.sources.discovery.table_formats import TableFinder
from shardwright.sources.discovery.trees import UNSTAMPED, Node, open_tree
from shardwright.sources.formats.detection import format_by_ending, is_named_as_archive
from shardwright.sources.hub.listing import list_hub_files
from shardwright.sources.hub.names import names_a_hub_dataset
from shardwright.sources.io.hub_requests import HUB_SCHEME
from shardwright.sources.io.storage import is_http, is_remote, takes_threads
from shardwright.sources.media import METADATA_NAMES, is_metadata, leaves_out_media
from shardwright.sources.piece import Listing, SourceFile

_CHECKS_AT_ONCE = 32


def list_files(
    source: Source,
    base: Path,
    output: str,
    tick: Callable[[], None],
    last_snapshots: Callable[[], list[HubSnapshot]] = list,
) -> Listing:
    """The splits in the job's order, each with its files by name. No data file is opened.

    `last_snapshots` gives what the output's newest version was built from, if that was on the Hub.
    """
    if source.hub:
        return list_hub_files(source, tick, last_snapshots())
    forget_listings()
    left_out: dict[str, str] = {}
    tables: dict[str, str] = {}
    # The names of the files that each give one row, and the tables that describe them.
    loose: set[str] = set()
    metadata: list[SourceFile] = []
    saved: set[str] = set()
    splits: dict[str, dict[str, list[FoundFile]]] = {}
    for split, patterns in source.paths.items():
        for search in (s for path in patterns for s in _searches(path, split, source, base, output, tick)):
            for group, files in search.groups():
                entries = [FoundFile(file, search.searched) for file in files]
                known = splits.setdefault(files[0].split, {}).setdefault(group, entries)
                if known[0].file.globs != files[0].globs:
                    known[0] = known[0]._replace(file=merged(known[0].file, files[0]))
            loose |= search.loose
            metadata += search.metadata
            left_out |= search.left_out
            tables |= search.tables
            saved |= search.saved
    found = [entry for groups in splits.values() for group in sorted(groups) for entry in groups[group]]
    found, notes = with_partitions(found, source)
    if source.splits:
        found, unassigned, remarks = split_by_names(found, saved, source, base)
        left_out |= unassigned
        notes += remarks
    files = [entry.file for entry in found]
    if left_out:
        for file in files:
            left_out.pop(file.name, None)
    notes += check_listing(found, tables, source, tick)
    if not source.format and leaves_out_media(files, left_out):
        note = "its rows were read, but not the files beside it. Set source.format: files to join them."
        notes.append((files[0].name, note))
    if loose:
        files = bundled(files, loose, metadata)
    return Listing(files, dict(sorted(left_out.items())), notes, partition_keys(found))


def has_changed(file: SourceFile, source: Source) -> bool:
    """Whether the file is gone, or has another size or stamp than when it was listed."""
    if file.bundle:
        with ThreadPoolExecutor(_CHECKS_AT_ONCE) as pool:
            each = pool.map if takes_threads(file, source) else map
            return any(each(lambda one: has_changed(one, source), file.bundle.all_files))
    if file.url.startswith(HUB_SCHEME):
        return False  # Its address names a commit.
    tree, path = open_tree(file.url, source.storage_options)
    node = tree.current_node(path)
    if node is None:
        changed = True
    elif file.stamp.startswith((UNSTAMPED, saved_datasets.IMMUTABLE)):
        changed = node.size not in (0, file.size)
    else:
        changed = (node.size, node.stamp) != (file.size, file.stamp)
    if changed:
        forget_listings()
    return changed


def _searches(
    pattern: str, split: str, source: Source, base: Path, output: str, tick: Callable[[], None]
) -> Iterator[_PathSearch]:
    """One that has found files, or one for each number of a range, unless a name has those very braces."""
    if RANGE.search(pattern) and not is_http(pattern):
        search = _PathSearch(pattern, split, source, base, output, tick)
        if search.find():
            yield search
            return
    for path in expand_ranges(pattern):
        search = _PathSearch(path, split, source, base, output, tick)
        if not search.find():
            raise JobError(search.nothing_found())
        tick()
        yield search


class _PathSearch:
    """Finds the files of one of a job's paths: a file, folder, glob, URL or saved dataset."""

    def __init__(
        self, pattern: str, split: str, source: Source, base: Path, output: str, tick: Callable[[], None]
    ) -> None:
        outer, self._glob = split_archive_path(pattern, lambda path: _is_folder(locate(path, base), source))
        self._location = locate(outer, base)
        self._shown = public_url(pattern)
        self._split, self._source, self._tick = split, source, tick
        self._base = f"{base}/".replace("//", "/")
        self._tree, self._path = open_tree(self._location, source.storage_options, tick)
        self._output = output.rstrip("/")
        own = None if is_remote(output) else open_tree(output, {})[0].node(output)
        self._output_stamp = own.stamp if own else None
        # Those that are in no saved dataset.
        self._files: dict[str, Node] = {}
        self._datasets: dict[str, saved_datasets.Splits] = {}
        self._among_documents = False
        # Whether each file gives one row, of its bytes.
        self._is_loose = source.format == "files" and self._glob is None
        self._metadata: dict[str, Node] = {}
        self.loose: set[str] = set()
        self.metadata: list[SourceFile] = []
        self.left_out: dict[str, str] = {}
        self.searched = self._searched(self._path.rpartition("/")[0], names_a_file=True)
        self._table_finder = TableFinder(self._tree)
        # The kind of each table that gave files, by its folder's name.
        self.tables: dict[str, str] = {}
        # The URLs of the files of caches and saved datasets.
        self.saved: set[str] = set()

    def _searched(self, folder: str, *, names_a_file: bool = False) -> SearchedPath:
        url = self._tree.url(folder)
        shown = public_url(url) if is_remote(self._location) else url
        return SearchedPath(f"{shown}/", self._path[len(folder) + 1 :], names_a_file)

    def find(self) -> bool:
        """Whether there are any."""
        try:
            with as_os_errors():
                self._find()
        except PermissionError as error:
            place = printable(error.filename or self._shown)
            said = f" ({error.strerror or error})" if is_remote(self._location) else ""
            raise JobError(
                f"source {place} cannot be listed: permission denied{said}. Check the rights or credentials."
            ) from None
        except OSError as error:
            cause = public_url(error.strerror or str(error))
            place = self._shown if is_remote(self._location) else printable(error.filename or self._shown)
            raise ShardwrightError(
                f"source {place} cannot be listed: {cause}. Check that it can be reached."
            ) from None
        return bool(self._files or self._datasets)

    def groups(self) -> Iterator[tuple[str, list[SourceFile]]]:
        """The files found, each group with the name to sort it by: one file, or a saved dataset's split."""
        is_loose = self._is_loose and not all(map(is_named_as_archive, self._files))
        if is_loose:
            self.metadata = [self._file(path, node, self._split) for path, node in self._metadata.items()]
        for path, node in self._files.items():
            file = self._file(path, node, self._split)
            if is_loose:
                self.loose.add(file.name)
            yield file.name, [with_globs(file, (self._glob,)) if self._glob else file]
        for folder, splits in self._datasets.items():
            for split, found in self._chosen(folder, splits).items():
                if found:
                    self.saved.update(self._tree.url(path) for path, _ in found)
                    yield self._name(folder), [self._file(path, node, split) for path, node in found]

    def _find(self) -> None:
        tree, path = self._tree, self._path
        if is_http(path):
            self._find_on_web()
            return
        # A name that exists is never a pattern, whatever brackets it has.
        node = tree.node(path) if not is_remote(self._location) or "*" not in path else None
        if node is not None and not node.is_folder:
            if node.is_special:
                raise JobError(f"source {self._shown} is a pipe or a device. Save its data to a file first.")
            self._files[path] = node
            return
        root = path
        if node is not None:
            self._walk(path, node, ())
        elif wildcard := WILDCARD.search(path):
            root = path[: wildcard.start()].rpartition("/")[0]
            self._among_documents = asks_for_documents(path, self._source.format)
            if (node := tree.node(root or "/")) and node.is_folder:
                self._match(root, node, path[len(root) :].lstrip("/").split("/"), ())
        self.searched = self._searched(root)
        ending_given = self._among_documents or gives_ending(path)
        if not (self._source.format or self._datasets) and is_only_media(list(self._files)):
            self._is_loose = True
        if self._is_loose:
            self._files = {path: node for path, node in self._files.items() if not is_metadata(path)}
        option = "files" if self._is_loose else self._source.format
        for left, reason in find_non_data(list(self._files), option, ending_given=ending_given).items():
            del self._files[left]
            self._leave_out(left, reason)
        for folder, kind in self._table_finder.tables_of(self._files, root).items():
            self.tables[self._name(folder)] = kind
        if self._datasets and not self._source.format:
            for left in list(self._files):
                if not (named := format_by_ending(left)) or named.is_free_text:
                    del self._files[left]
                    self._leave_out(left, "beside a dataset's folder")

    def _find_on_web(self) -> None:
        """HTTP has no folders: a URL is a cache or one file."""
        folder = self._path.rstrip("/")
        if not format_by_ending(public_url(folder)) and "?" not in folder:
            marker = f"{folder}/{layout.NEWEST}"
            is_cache = False
            with suppress(OSError):  # A bucket answers 403 for what does not exist.
                node = self._tree.node(marker)
                is_cache = node is not None and self._has_manifest(folder)
            if is_cache:
                self._take_cache(folder)
                return
        if node := self._tree.node(self._path):
            self._files[self._path] = node

    def _enter(self, folder: str, node: Node, above: tuple[str, ...], deep: bool) -> dict[str, Node] | None:
        """A folder's entries, or None if it is left out. `above` has the stamps of the folders around it."""
        self._tick()
        if self._tree.url(folder) == self._output or (node.stamp and node.stamp == self._output_stamp):
            self._leave_out(f"{folder}/", "the job's own output")
        elif node.stamp and node.stamp in above:
            self._leave_out(f"{folder}/", "a link to a folder above it")
        else:
            children = self._tree.children(folder, deep=deep)
            self._table_finder.see(folder, children)
            for name in METADATA_NAMES:
                if name in children and not children[name].is_folder:
                    self._metadata[f"{folder}/{name}"] = children[name]
            return children
        return None

    def _walk(self, folder: str, node: Node, above: tuple[str, ...]) -> None:
        """Take all that is below a folder. `above` is empty for one that the job's path itself matched."""
        if (children := self._enter(folder, node, above, deep=True)) is None:
            return
        if self._is_cache(folder, children):
            if above:
                self._leave_out(f"{folder}/", "a cache; name it as a source to read it")
            else:
                self._take_cache(folder)
        elif saved_datasets.is_saved_dataset(children):
            self._datasets[folder] = saved_datasets.saved_splits(self._tree, folder, children)
        else:
            for name, child in children.items():
                if self._is_visible(folder, name, child):
                    self._take(f"{folder}/{name}", child, (*above, node.stamp))

    def _is_cache(self, folder: str, children: dict[str, Node]) -> bool:
        """Whether the folder is a cache, even one that has published nothing yet."""
        if layout.MANIFESTS in children and layout.NEWEST in children:
            return True
        if "work" in children and self._tree.node(f"{folder}/{layout.RECORDS}") is not None:
            return True
        # A copy of only what reading needs. Other programs have a manifest.json and a data folder too.
        data = f"{folder}/{layout.DATA}"
        return (
            layout.NEWEST in children
            and children.get(layout.DATA, Node(False)).is_folder
            and any(layout.cache_of(f"{data}/{name}") for name in self._tree.children(data))
            and self._has_manifest(folder)
        )

    def _has_manifest(self, folder: str) -> bool:
        return (
            self._tree.read(f"{folder}/{layout.NEWEST}", len(layout.MANIFEST_START)) == layout.MANIFEST_START
        )

    def _take_cache(self, folder: str) -> None:
        self._datasets[folder] = saved_datasets.cache_splits(self._tree, folder, self._source.storage_options)

    def _take(self, path: str, node: Node, above: tuple[str, ...]) -> None:
        if node.is_folder:
            self._walk(path, node, above)
        elif node.is_special:
            self._leave_out(path, "not a regular file")
        else:
            self._files[path] = node

    def _match(self, folder: str, node: Node, segments: list[str], above: tuple[str, ...]) -> None:
        segment, rest = segments[0], segments[1:]
        if segment == "**" and not rest:
            self._walk(folder, node, ())
            return
        if (
            segment != "**"
            and not re.search(r"[*?]", segment)
            and (found := self._tree.node(f"{folder}/{segment}"))
        ):
            children = {segment: found}
            matched = [segment]
        else:
            listed = self._enter(folder, node, above if segment == "**" else (), deep=segment == "**")
            if listed is None:
                return
            children = listed
            if segment == "**":
                self._match_below(folder, node, children, segments, above)
                return
            hidden_too = segment.startswith((".", "_"))
            matched = [
                name
                for name in filter(compile_segment(segment).match, children)
                if (children[name].is_folder or not rest)
                and (hidden_too or self._is_visible(folder, name, children[name]))
            ]
        for name in matched:
            if not rest:
                self._take(f"{folder}/{name}", children[name], (node.stamp,) if "**" in self._path else ())
            elif children[name].is_folder:
                self._match(f"{folder}/{name}", children[name], rest, (*above, node.stamp))

    def _match_below(
        self, folder: str, node: Node, children: dict[str, Node], segments: list[str], above: tuple[str, ...]
    ) -> None:
        if above and self._is_cache(folder, children):
            self._leave_out(f"{folder}/", "a cache; name it as a source to read it")
            return
        self._match(folder, node, segments[1:], above)
        for name, child in children.items():
            if child.is_folder and self._is_visible(folder, name, child):
                self._match(f"{folder}/{name}", child, segments, (*above, node.stamp))

    def _is_visible(self, folder: str, name: str, node: Node) -> bool:
        if hidden := is_hidden(name, is_folder=node.is_folder, among_documents=self._among_documents):
            self._leave_out(f"{folder}/{name}{'/' * node.is_folder}", "hidden, or a marker")
        return not hidden

    def _chosen(self, folder: str, splits: saved_datasets.Splits) -> saved_datasets.Splits:
        if not self._source.names_splits:
            return splits
        if self._split in splits or len(splits) == 1:
            return {self._split: splits.get(self._split, next(iter(splits.values())))}
        raise JobError(
            f"{self._name(folder)} has no split {self._split!r}, only {', '.join(splits) or 'none'}. "
            "Use one of those names in source.paths, or name no splits to keep them all."
        )

    def _file(self, path: str, node: Node, split: str) -> SourceFile:
        # Nothing says whether such a file is the same as last time, so it never counts as built.
        stamp = f"{UNSTAMPED} {time.time_ns()}" if node.stamp == UNSTAMPED else node.stamp
        return SourceFile(self._tree.url(path), self._name(path), split, node.size, stamp, node.is_encoded)

    def _name(self, path: str) -> str:
        url = self._tree.url(path)
        name = public_url(url) if is_remote(url) else url.removeprefix(self._base) or "."
        return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")

    def _leave_out(self, path: str, reason: str) -> None:
        self.left_out[self._name(path)] = reason

    def nothing_found(self) -> str:
        place = "" if is_remote(self._location) or self._location == self._shown else f" ({self._location})"
        if not self.left_out:
            hub = f" For a dataset on the Hub, write {{hub: {self._shown}}} in its place."
            braces = " Braces may hold only a range, such as {000..009}. Use a glob or a list of paths."
            return (
                f"source {self._shown}{place} matches no file. Check the path."
                + braces * ("{" in self._shown)
                + hub * names_a_hub_dataset(self._shown)
                + f" {COLUMNS_ADVICE}" * self._source.paths.keys().isdisjoint(("train", "validation", "test"))
            )
        some = "; ".join(f"{name} ({reason})" for name, reason in sorted(self.left_out.items())[:5])
        advice = "Name a file itself to read it."
        return f"source {self._shown}{place} matches no data file. Left out: {printable(some)}. {advice}"


def _is_folder(location: str, source: Source) -> bool:
    """For one that is named like an archive, as the folder that it was unpacked to may be."""
    if is_http(location):
        return True  # The server decides what such a path means.
    tree, path = open_tree(location, source.storage_options)
    if WILDCARD.search(path) and not is_remote(location):
        return any(map(os.path.isdir, [path, *glob.iglob(path)]))
    with suppress(OSError):  # Listing it will report that.
        return bool((node := tree.node(path)) and node.is_folder)
    return False
