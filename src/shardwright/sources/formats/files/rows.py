"""A row for each file of a bundle or an archive, joined to its metadata."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from shardwright.errors import BadFile, BadRow, excerpt
from shardwright.sources import limits
from shardwright.sources.discovery.bundles import folder_of, nearest_folder, refuse_two_tables
from shardwright.sources.formats.archive.member import Member, full_name, member_scan
from shardwright.sources.formats.base import Blocks
from shardwright.sources.formats.files.metadata import Metadata
from shardwright.sources.formats.row_blocks import SizedRow, row_blocks
from shardwright.sources.io.storage import read_stored, read_whole, takes_threads
from shardwright.sources.piece import Bundle, Piece, SourceFile
from shardwright.sources.scan import Scan

# A file's name and size, and what reads it.
_File = tuple[str, int, Callable[[], bytes]]
# By a table's folder, then by a file's name.
_Described = Mapping[str, Mapping[str, list[dict[str, Any]]]]
_REQUESTS_AHEAD = 32
# The table that this process read last. The next shard is likely to need the same.
_last_read: dict[tuple[str, int, str, str], Metadata] = {}


def read_bundle(scan: Scan) -> Blocks:
    piece = scan.piece
    bundle = piece.file.bundle or Bundle((piece.file,), ())
    files = bundle.files[piece.start : piece.stop] if piece.count > 1 else bundle.files
    names, described = [file.name for file in files], {}
    for share in bundle.metadata:
        table = _metadata(share.file, scan)
        described[folder_of(table.name)] = table.rows_by_file(names)
        if not piece.index:
            table.report([file.name for file in bundle.files], scan, share.start, share.stop)
    return row_blocks(_rows(_fetched(files, scan), described, scan), scan)


def read_archived_files(
    members: Iterable[Member], metadata: Sequence[Member], sizes: Sequence[tuple[str, int]], scan: Scan
) -> Blocks:
    """When `members` has ended, `sizes` has the names of all the archive's files."""
    refuse_two_tables(full_name(scan, member.name) for member in metadata)
    tables = [Metadata(member_scan(scan, member), scan) for member in metadata]
    described = {folder_of(table.name): table.rows_by_file(None) for table in tables}
    files = ((full_name(scan, one.name), one.size, partial(_joined, one)) for one in members)
    yield from row_blocks(_rows(files, described, scan), scan)
    for table in tables if not scan.piece.index else ():
        table.report([full_name(scan, name) for name, _ in sizes], scan)


def _joined(member: Member) -> bytes:
    return b"".join(member.chunks())


def _metadata(file: SourceFile, scan: Scan) -> Metadata:
    key = (
        file.url + file.name,
        file.size,
        file.stamp,
        scan.source.model_dump_json(include={"types", "options"}),
    )
    if not (table := _last_read.get(key)):
        _last_read.clear()
        table = _last_read[key] = Metadata(Scan(Piece(file, size=file.size), scan.source), scan)
    return table


def _fetched(files: Sequence[SourceFile], scan: Scan) -> Iterator[_File]:
    """From an object store, several small files are on their way at once."""
    source = scan.source

    def large(file: SourceFile) -> bytes:
        return b"".join(scan.track(read_stored(file, source), stored=False))

    ahead = _REQUESTS_AHEAD if _wants_bytes(scan) and takes_threads(files[0], source) else 0
    waiting: deque[_File] = deque()
    pool = ThreadPoolExecutor(_REQUESTS_AHEAD)
    try:
        for file in files:
            read: Callable[[], bytes] = partial(read_whole, file, source)
            if file.size > limits.BLOCK_BYTES:
                read = partial(large, file)
            elif ahead:
                read = partial(Future.result, pool.submit(read))
            waiting.append((file.name, file.size, read))
            if len(waiting) > ahead:
                scan.size += waiting[0][1]
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _wants_bytes(scan: Scan) -> bool:
    return not scan.source.columns or "bytes" in scan.source.columns


def _rows(files: Iterable[_File], described: _Described, scan: Scan) -> Iterator[SizedRow]:
    wants_bytes, has_noted = _wants_bytes(scan), False
    for name, size, read in files:
        scan.begin_member(name)
        scan.lines += 1
        scan.advance()
        row: dict[str, Any] = {"path": name}
        if wants_bytes:
            try:
                if size > limits.MAX_ROW_BYTES:
                    raise limits.row_too_large(
                        None, "Leave it out of source.paths, or list only path in source.columns."
                    )
                row["bytes"] = read()
            except BadFile as fault:
                scan.bad_row(BadRow(fault.cause, scan.lines, advice=fault.advice))
                continue
        folder = nearest_folder(name, described)
        extras = [{}] if folder is None else described[folder].get(name)
        if extras is None:
            scan.count("files_without_metadata", 1)
            if not has_noted:
                scan.note(f"some files, such as {excerpt(name)!r}, are not in their metadata, and got nulls.")
                has_noted = True
        for extra in extras or [{}]:
            yield row | extra, scan.lines, size * wants_bytes
