"""Know a source file again by its content, when only its mtime, its ETag or its folder is new.

Keys hold a file's name and stamp, so that no file has to be read before it is built. A file that proves
to have the bytes of an earlier one goes on under that one's name and stamp, and so has the same keys.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from posixpath import basename

import msgspec

from shardwright.cache.layout import digest, record_path
from shardwright.cache.store import Store
from shardwright.coordinator.monitor import Monitor
from shardwright.errors import DataError
from shardwright.job.source import Source
from shardwright.job.units import counted
from shardwright.shard.records import Record, SourceChecksum, load_record, save_record
from shardwright.sources.discovery.listing import has_changed
from shardwright.sources.formats.detection import FORMAT_BY_NAME, is_named_as_archive
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.io.storage import is_remote, takes_threads
from shardwright.sources.piece import SourceFile

_KEY = digest("the contents of the source files")
CONTENTS_PATH = record_path(_KEY)
# Enough to go back and forth between a few branches.
_CONTENTS_PER_FILE = 4
_READS_AT_ONCE = 8
# Each moved file is compared with all that had its size and last name, so their number is limited.
_MAX_ALIKE = 200


class KnownContent(msgspec.Struct, array_like=True):
    size: int
    # The name and the stamp in its keys, and the latest stamp that it was seen with.
    first_name: str
    first_stamp: str
    last_stamp: str
    checksums: list[SourceChecksum]

    @property
    def in_keys(self) -> tuple[int, str, str]:
        return self.size, self.first_name, self.first_stamp


class Contents:
    """Each entry is true by itself, so of two runs that save at once either may win."""

    def __init__(self, store: Store, *, forget: bool = False) -> None:
        self._store, self._forget = store, forget
        record = None if forget else load_record(store, _KEY)
        # By the file's name, the latest first.
        self._known = msgspec.convert(record.result if record else {}, dict[str, list[KnownContent]])
        self._is_saved = True

    def recognise(
        self,
        files: Sequence[SourceFile],
        source: Source,
        monitor: Monitor,
        of_all_sources: Sequence[SourceFile] = (),
    ) -> None:
        """Read the files that may have known bytes under a new stamp or folder, and note those that do."""
        if source.hub or source.is_generated:  # Their stamps are digests of the content.
            return
        moved = self._maybe_moved(of_all_sources or files)

        def candidates(file: SourceFile) -> list[KnownContent]:
            elsewhere = [] if _path_matters(file, source) else moved.get((basename(file.name), file.size), [])
            return self._under_its_name(file) + elsewhere

        def compare(file: SourceFile) -> KnownContent | None:
            def holds(start: int, stop: int, checksum: str) -> bool:
                if (start, stop) not in found:
                    found[start, stop] = RangeChecksum(file, start, stop).finish(source, monitor.tick)
                return found[start, stop] == checksum

            found: dict[tuple[int, int], str] = {}
            try:
                same = (k for k in candidates(file) if all(holds(*each) for each in k.checksums))
                known = next(same, None)
                return None if has_changed(file, source) else known
            except (DataError, OSError):
                return None  # Its shard tries again, and reports what is wrong.

        if unsure := [file for file in files if not self._seen(file) and candidates(file)]:
            monitor.begin(f"comparing {counted(len(unsure), 'file')} with what was built")
            at_once = (
                _READS_AT_ONCE if all(not is_remote(f.url) or takes_threads(f, source) for f in unsure) else 1
            )
            with ThreadPoolExecutor(at_once) as pool:
                for file, known in zip(unsure, list(pool.map(compare, unsure)), strict=True):
                    if known:
                        self._put_first(file, msgspec.structs.replace(known, last_stamp=file.stamp))

    def _maybe_moved(self, files: Sequence[SourceFile]) -> dict[tuple[str, int], list[KnownContent]]:
        """The files that are gone, by size and the name's last part, which decides how one is read."""
        gone = defaultdict(list)
        for name in sorted(self._known.keys() - {file.name for file in files}):
            for known in self._known[name]:
                gone[basename(name), known.size].append(known)
        return {alike: known for alike, known in gone.items() if len(known) <= _MAX_ALIKE}

    def file_digest(self, file: SourceFile) -> str:
        """Tells apart the contents that a file of this name has had."""
        first_name = self._first_name(file)
        return f"{file.size} {self._first_stamp(file)}" + f" from {first_name}" * (first_name != file.name)

    def name_and_digest(self, file: SourceFile, source: Source) -> tuple[str, str]:
        """For the keys of its shards."""
        if _path_matters(file, source):
            return file.name, self.file_digest(file)
        return self._first_name(file), f"{file.size} {self._first_stamp(file)}"

    def _first_name(self, file: SourceFile) -> str:
        known = self._seen(file)
        return known.first_name if known else file.name

    def _first_stamp(self, file: SourceFile) -> str:
        if known := self._seen(file):
            return known.first_stamp
        # Other bytes may have had this stamp first, as when an archive gives all its files one mtime.
        stamp, taken = file.stamp, {known.in_keys for known in self._known.get(file.name, ())}
        while (file.size, file.name, stamp) in taken:
            stamp += "+"
        return stamp

    def _under_its_name(self, file: SourceFile) -> list[KnownContent]:
        return [known for known in self._known.get(file.name, ()) if known.size == file.size]

    def _seen(self, file: SourceFile) -> KnownContent | None:
        return next((known for known in self._under_its_name(file) if known.last_stamp == file.stamp), None)

    def _put_first(self, file: SourceFile, new: KnownContent) -> None:
        others = [known for known in self._known.get(file.name, ()) if known.in_keys != new.in_keys]
        self._known[file.name] = [new, *others][:_CONTENTS_PER_FILE]
        self._is_saved = False

    def learn(self, checksums: Mapping[SourceFile, list[SourceChecksum]], names: Collection[str]) -> None:
        """Take the checksums of all pieces of these files, and forget the files that are not in `names`."""
        for file, of_pieces in checksums.items():
            new = KnownContent(
                file.size, self._first_name(file), self._first_stamp(file), file.stamp, of_pieces
            )
            if self._seen(file) != new and _covers(of_pieces, file.size):
                self._put_first(file, new)
        self._known = {name: known for name, known in self._known.items() if name in names}
        self._is_saved &= not self._forget

    def save(self) -> None:
        """A failure costs no more than reading or building some files again."""
        if not self._is_saved:
            with suppress(OSError):
                save_record(self._store, Record(_KEY, result=self._known))
            self._is_saved = True


def _path_matters(file: SourceFile, source: Source) -> bool:
    """Whether its rows may hold its path, or its messages those of its members."""
    is_opaque = source.format and FORMAT_BY_NAME[source.format].is_opaque
    return bool(source.origin or is_opaque or file.bundle or file.globs or is_named_as_archive(file.name))


def _covers(checksums: Sequence[SourceChecksum], size: int) -> bool:
    """A change in a byte that no piece has would go unseen."""
    starts, stops, _ = zip(*checksums, strict=True)
    return (*starts, size) == (0, *stops)
