"""A source's files, the pieces that they are cut into, and what a reader reports to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from shardwright.cache.hub_snapshot import HubSnapshot
from shardwright.errors import BadRow


@dataclass(frozen=True, slots=True)
class SourceFile:
    # An absolute path or a URL, which may hold credentials: never show or store it.
    url: str = field(repr=False)
    # For messages, keys and `_file`: relative to the job's folder where it lies below it.
    name: str
    split: str
    size: int
    # The mtime or ETag, which shows whether the file has changed.
    stamp: str
    # Stored with a Content-Encoding, which its store undoes. It takes no ranges, and is longer than `size`.
    is_encoded: bool = False
    # With `source.partitions`: the column and value of each folder such as `lang=en` above it.
    partition: tuple[tuple[str, str | None], ...] = ()
    # The reader's options that the dataset's card adds to the job's, as JSON.
    card_options: str = ""
    # For an archive: the members to read, if not all. `name` ends with them.
    globs: tuple[str, ...] = ()
    # If set, it stands for these small files, and `stamp` covers them all.
    bundle: Bundle | None = field(default=None, compare=False, repr=False)

    @property
    def archive_name(self) -> str:
        return self.name.removesuffix(f"/{','.join(self.globs)}") if self.globs else self.name

    @property
    def file_count(self) -> int:
        return len(self.bundle.files) if self.bundle else 1

    @property
    def context(self) -> list[object]:
        """For keys: what shapes its rows beside its bytes and the job. Empty for most files."""
        return [*self.partition, *filter(None, [self.card_options])]


class MetadataShare(NamedTuple):
    """A table that describes files of a bundle."""

    file: SourceFile
    # The bundle reports the rows that have no file, from this name up to that one. Empty for no limit.
    start: str
    stop: str


class Bundle(NamedTuple):
    """Files that each give a row, and share a shard."""

    files: tuple[SourceFile, ...]
    metadata: tuple[MetadataShare, ...]

    @property
    def all_files(self) -> list[SourceFile]:
        return [*self.files, *(share.file for share in self.metadata)]


@dataclass(frozen=True, slots=True)
class Listing:
    # In source order.
    files: list[SourceFile]
    # The name of each file that was left out, and why.
    left_out: dict[str, str]
    # What its checks found: pairs of a place and a note.
    notes: list[tuple[str, str]]
    # The `lang` of each folder such as `lang=en`, with the first file below one.
    partitions: dict[str, str]
    hub: list[HubSnapshot] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Piece:
    """The part of a file that one shard reads. Its lines count from 1 at its own start."""

    file: SourceFile
    # It is number `index`, from 0, of the file's `count` pieces.
    index: int = 0
    count: int = 1
    # In a unit that the format chooses, such as bytes or row groups. Unused where `count` is 1.
    start: int = 0
    stop: int = 0
    # Its share of the file's bytes.
    size: int = 0
    # The lines of the file's earlier pieces. Set only for `source.origin`, which needs them.
    lines_before: int = 0
    # It is a run of the rows that were loaded from the whole file, and its lines are the file's.
    is_portion: bool = False

    @property
    def whole(self) -> Piece:
        return Piece(self.file, size=self.file.size)


class ReadListener(Protocol):
    """Receives a reader's progress, bad rows, counts and notes."""

    def advance(self, size: int, lines: int) -> None:
        """The reader has passed `size` stored bytes and `lines` lines of the piece, in all.

        Call it every few megabytes, since silence counts as a stall, and last with the totals.
        """

    def bad_row(self, fault: BadRow) -> None:
        """Raises `fault` unless the job skips bad rows; the reader then goes on without the row."""

    def count(self, what: str, number: int) -> None:
        """Add to a figure of the report, such as `surrogates_repaired`."""

    def note(self, remark: str) -> None:
        """Tell the user something about this file that is no error."""

    def name_labels(self, names: dict[str, list[str]]) -> None:
        """The file says what the integers of these columns stand for."""

    def name_media(self, features: dict[str, dict[str, Any]]) -> None:
        """The file says that these columns hold images, audio or the like."""
