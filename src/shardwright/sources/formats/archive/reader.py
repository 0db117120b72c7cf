"""Read the chosen members of an archive in turn, each as a file of its own format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from shardwright.columns.shape import Shape
from shardwright.errors import BadFile, BadRow, DataError, excerpt
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.content import open_content
from shardwright.sources.discovery.checks import FoundFile, SearchedPath, check_listing, partition_keys
from shardwright.sources.formats.archive import ZIP_START
from shardwright.sources.formats.archive.member import Member, member_scan
from shardwright.sources.formats.archive.selection import Selection
from shardwright.sources.formats.archive.tar import tar_members
from shardwright.sources.formats.archive.zip import zip_members
from shardwright.sources.formats.base import Blocks, Content, cut_by_sizes
from shardwright.sources.formats.files.rows import read_archived_files
from shardwright.sources.formats.webdataset.samples import read_samples
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.scan import Scan

# An archive can be made to hold itself.
_MAX_DEPTH = 3
_SHORT_LIST = 1000
_BYTES_PER_ENTRY = 4096


def cut_zip(content: Content, scan: Scan, shard_size: int) -> list[Piece]:
    """Between members, by their sizes when unpacked. A sample of a WebDataset is several members."""
    if scan.source.format == "webdataset":
        return []
    with zip_members(content, scan) as members:
        sizes = [member.size for member in Selection(scan).of_list(members)]
    # Each piece reads the whole list of members, which must not take longer than its own members do.
    least = (len(members) - _SHORT_LIST) * _BYTES_PER_ENTRY
    return cut_by_sizes(scan.piece.file, sizes, max(shard_size, least))


def read_archive(content: Content, scan: Scan) -> Blocks:
    selection = Selection(scan)
    sizes: list[tuple[str, int]] = []
    with _members_of_piece(content, scan, selection, sizes) as members:
        if selection.format == "webdataset":
            yield from read_samples(members, scan)
        elif selection.format == "files":
            yield from read_archived_files(members, selection.metadata, sizes, scan)
        else:
            yield from (block for member in members for block in _read_member(member, scan))
    if not scan.piece.index:
        selection.report()
        _check_names(sizes, scan)


def unpack_members(
    content: Content, scan: Scan, unpack: Callable[[Scan], Iterator[bytes]]
) -> Iterator[bytes]:
    """The bytes of the members that `read_archive` reads. Those that it would parse go through `unpack`."""
    selection = Selection(scan)
    with _members_of_piece(content, scan, selection, []) as members:
        is_opaque = selection.format in ("webdataset", "files")
        for member in members:
            try:
                yield from member.chunks() if is_opaque else unpack(member_scan(scan, member))
            except BadFile as fault:
                fault.cause = f"in {excerpt(member.name)!r}, {fault.cause}"
                raise


@contextmanager
def _members_of_piece(
    content: Content, scan: Scan, selection: Selection, sizes: list[tuple[str, int]]
) -> Iterator[Iterable[Member]]:
    """`sizes` gets the name and the size of each chosen member, also those of other pieces."""
    if scan.depth >= _MAX_DEPTH:
        raise BadFile(
            f"archives are nested deeper than the limit of {_MAX_DEPTH}", advice="Unpack the outer one."
        )

    def listed(members: Iterable[Member]) -> Iterator[Member]:
        for member in members:
            if selection.format != "webdataset":
                sizes.append((member.name, member.size))
            yield member

    if content.head.startswith(ZIP_START):
        with zip_members(content, scan, check_names=not scan.piece.index) as members:
            chosen, piece = list(listed(selection.of_list(members))), scan.piece
            yield chosen[piece.start : piece.stop] if piece.count > 1 else chosen
    else:
        with selection.of_stream(tar_members(content.chunks)) as streamed:
            yield listed(streamed)


def _read_member(member: Member, scan: Scan) -> Blocks:
    inner, before = member_scan(scan, member), scan.lines
    scan.begin_member(inner.piece.file.name)
    last = 0
    try:
        content = open_content(inner)
        for block in content.format.read(content, inner):
            last = block.line_of(-1)
            yield _MemberBlock(block, before)
    except DataError as fault:
        if fault.line is None:
            fault.cause = f"in {excerpt(member.name)!r}, {fault.cause}"
        elif not isinstance(fault, BadRow):  # Its listener has moved a bad row's line.
            fault.line += before
            fault.last_line = fault.last_line and fault.last_line + before
        raise
    scan.lines = before + max(inner.lines, last)


def _check_names(sizes: Sequence[tuple[str, int]], scan: Scan) -> None:
    """The notes that a folder of these files would get."""
    file = scan.piece.file
    search = SearchedPath("/", file.globs[0] if len(file.globs) == 1 else "", names_a_file=False)
    # No stamp is another's, so that none of these names is looked up on the disk.
    found = [
        FoundFile(SourceFile(f"/{name}", name, file.split, size, str(number)), search)
        for number, (name, size) in enumerate(sizes)
    ]
    # As if `splits: auto` were set, so that no note advises it: it does not look into an archive.
    source = scan.source.model_copy(update={"splits": "auto"})
    for name, note in check_listing(found, {}, source, scan.advance):
        scan.note(f"{excerpt(name)!r}: {note}")
    for name, count in Counter(name for name, _ in sizes).items():
        if count > 1:
            scan.note(f"{excerpt(name)!r} is in the archive {count} times, and each was read.")
    for key in partition_keys(found) if not scan.source.origin else ():
        scan.note(
            f"its folders name the column {excerpt(key)!r}, which is not read from them in an archive. "
            "Set source.origin: true to get each row's path, in _file."
        )


class _MemberBlock(SourceBlock):
    """A member's rows, with lines that follow those of the members before."""

    def __init__(self, block: SourceBlock, before: int) -> None:
        super().__init__(block.columns, block.lines + before, block.raw)
        self._block, self._before = block, before
        self.holds_cells = block.holds_cells

    def observe(self, table: Shape) -> None:
        seen = Shape()
        self._block.observe(seen)
        table.widen(seen, self._before)

    def to_table(self, schema: pa.Schema) -> pa.Table:
        return self._block.to_table(schema)

    def exact(self) -> SourceBlock:
        return _MemberBlock(self._block.exact(), self._before)

    def take(self, indices: Sequence[int]) -> SourceBlock:
        return _MemberBlock(self._block.take(indices), self._before)

    def tally(self, tallies: dict[str, CellTally]) -> None:
        had_odd = {name for name, tally in tallies.items() if tally.odd is not None}
        self._block.tally(tallies)
        for name in tallies.keys() - had_odd:
            tallies[name].line += self._before if tallies[name].odd is not None else 0
