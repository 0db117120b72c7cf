"""Which members of an archive are data, and of what kind, by the rules for a folder.

A tar archive has no list of its members. So its first ones wait in a temporary file until they settle it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO

from shardwright.errors import BadFile, excerpt
from shardwright.sources import limits
from shardwright.sources.discovery.exclusions import (
    asks_for_documents,
    find_non_data,
    is_hidden,
    is_only_media,
)
from shardwright.sources.discovery.globs import gives_ending, matches
from shardwright.sources.formats.archive.member import Member
from shardwright.sources.formats.detection import FORMAT_BY_NAME, format_by_ending
from shardwright.sources.formats.webdataset import starts_a_sample
from shardwright.sources.media import is_metadata
from shardwright.sources.scan import Scan

LOOK_AHEAD_BYTES = 256 << 20
_BYTES_PER_MEMBER = 1024
_NAMES_SHOWN = 5
_HIDDEN = "hidden, or a marker"
_NAME_THE_MEMBERS = "Name the members to read, as in data.tar.gz/*.jsonl, or set source.format."


class Selection:
    def __init__(self, scan: Scan) -> None:
        self._scan, self._globs = scan, scan.piece.file.globs
        # The job's, until the members show that they are `files` or a `webdataset`.
        self.format = scan.source.format
        self._spelt = {segment for glob in self._globs for segment in glob.split("/")}
        self._ending_given = bool(self._globs) and all(map(gives_ending, self._globs))
        self._among_documents = any(asks_for_documents(glob, self.format) for glob in self._globs)
        # For `files`: those that may be joined to them.
        self.metadata: list[Member] = []
        self._left_out: list[str] = []
        self._left_out_count = self._chosen_count = 0

    def of_list(self, members: Sequence[Member]) -> list[Member]:
        return self._decide(list(filter(self._is_candidate, members)))

    @contextmanager
    def of_stream(self, members: Iterator[Member]) -> Iterator[Iterator[Member]]:
        candidates = filter(self._is_candidate, members)
        with tempfile.SpooledTemporaryFile(4 * limits.BLOCK_BYTES) as waiting:
            first: list[Member] = []
            for member in candidates if self.format != "webdataset" else ():
                first.append(member)
                if len(first) == 2 and not self.format and starts_a_sample(first[0].name, member.name):
                    self.format = "webdataset"
                    break
                size = waiting.tell() + member.size + len(first) * _BYTES_PER_MEMBER
                if size > LOOK_AHEAD_BYTES or self._settles_it(member, len(first)):
                    break
                first[-1] = member._replace(chunks=partial(_read_back, waiting, waiting.tell(), member.size))
                for chunk in member.chunks():
                    waiting.write(chunk)
            chosen = self._decide(first)
            yield chain(chosen, self._later(candidates, chosen[0].name if chosen else None))

    def _is_candidate(self, member: Member) -> bool:
        name = member.name
        if not self._is_asked_for(name):
            return is_metadata(name) and self.format in (None, "files") and not member.is_link
        if member.is_link:
            self._leave_out(name, "a link")
        elif self._is_hidden(name, among_documents=True):  # A sample's key may start with `_`.
            self._leave_out(name, _HIDDEN)
        else:
            return True
        return False

    def _is_hidden(self, path: str, *, among_documents: bool) -> bool:
        """What a glob spells out is asked for."""
        *folders, name = path.split("/")
        steps = [(name, False), *((folder, True) for folder in folders if folder != "..")]
        return any(
            is_hidden(step, is_folder=is_folder, among_documents=among_documents) and step not in self._spelt
            for step, is_folder in steps
        )

    def _settles_it(self, member: Member, count: int) -> bool:
        """Whether it is data whatever follows, so that what follows can be judged beside it."""
        name = member.name
        if self.format == "files" or is_metadata(name):
            return False
        if count == 1 and name.endswith(".json") and member.size <= limits.BLOCK_BYTES:
            return False  # It may start a WebDataset.
        given = FORMAT_BY_NAME[self.format or "jsonl"]
        return bool(format_by_ending(name)) and name not in self._non_data([name, f"\0.{given.endings[0]}"])

    def _non_data(self, names: list[str]) -> dict[str, str]:
        hidden = {
            name: _HIDDEN for name in names if self._is_hidden(name, among_documents=self._among_documents)
        }
        visible = [name for name in names if name not in hidden]
        found = hidden | find_non_data(visible, self.format, ending_given=self._ending_given)
        return {name: reason for name, reason in found.items() if name not in self._globs}

    def _is_asked_for(self, name: str) -> bool:
        return not self._globs or any(matches(glob, name) for glob in self._globs)

    def _decide(self, members: list[Member]) -> list[Member]:
        if self.format == "webdataset":
            self._chosen_count = len(members)
            return members
        metadata = [member for member in members if is_metadata(member.name)]
        members = [member for member in members if self._is_asked_for(member.name)]
        names = [m.name for m in members if not self._is_hidden(m.name, among_documents=False)]
        if not self.format and is_only_media([name for name in names if not is_metadata(name)]):
            self.format = "files"
        if self.format == "files":
            self.metadata = metadata
            members = [member for member in members if not is_metadata(member.name)]
        left_out = self._non_data([member.name for member in members])
        for name, reason in left_out.items():
            self._leave_out(name, reason)
        chosen = [member for member in members if member.name not in left_out]
        self._chosen_count = len(chosen)
        return chosen

    def _later(self, members: Iterator[Member], example: str | None) -> Iterator[Member]:
        """Each is judged beside `example`, one that was read."""
        for member in members:
            name = member.name
            if self.format == "files" and is_metadata(name):
                raise self._too_late(name, "Put it first in the archive, or use a zip archive or a folder.")
            if self.format != "webdataset":
                if not self._is_asked_for(name):
                    continue
                left_out = self._non_data([name] if example in (None, name) else [name, str(example)])
                if name in left_out:
                    self._leave_out(name, left_out[name])
                    continue
                was_guessed = self.format != self._scan.source.format
                if example in left_out or (was_guessed and not is_only_media([str(example), name])):
                    raise self._too_late(name, _NAME_THE_MEMBERS)
            example = example or name
            self._chosen_count += 1
            yield member

    def _too_late(self, name: str, advice: str) -> BadFile:
        return BadFile(
            f"{excerpt(name)!r} changes how the members before it are read, "
            f"but comes after the archive's first {LOOK_AHEAD_BYTES >> 20} MiB",
            advice=advice,
        )

    def _leave_out(self, name: str, reason: str) -> None:
        self._left_out_count += 1
        if len(self._left_out) < _NAMES_SHOWN:
            self._left_out.append(f"{excerpt(name)!r} ({reason})")

    def report(self) -> None:
        """Call it once, when all members have been seen."""
        rest = self._left_out_count - len(self._left_out)
        named = ", ".join(self._left_out) + (f" and {rest:,} more" if rest else "")
        if not self._chosen_count and (self.format != "webdataset" or self._globs):
            cause = (
                "the path matches no data file in the archive"
                if self._globs
                else "the archive has no data file"
            )
            raise BadFile(f"{cause}{named and f'. Left out: {named}'}", advice=_NAME_THE_MEMBERS)
        if named:
            self._scan.count("archive_members_left_out", self._left_out_count)
            self._scan.note(f"these members were left out: {named}.")


def _read_back(waiting: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    for offset in range(start, start + size, limits.BLOCK_BYTES):
        waiting.seek(offset)
        yield waiting.read(min(limits.BLOCK_BYTES, start + size - offset))
