"""The members of a zip archive, by name. Each is checked against its CRC as it is read."""

from __future__ import annotations

import copy
import errno
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from stat import S_ISLNK
from typing import IO

from shardwright.cache.filesystems import http_status
from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.formats.archive.member import CORRUPT_ADVICE, Member, member_name
from shardwright.sources.formats.base import Content
from shardwright.sources.io.compression import decompress
from shardwright.sources.io.storage import is_http, is_remote, open_seekable
from shardwright.sources.scan import Scan

_ENTRY_START = b"PK\x01\x02"
_IS_ENCRYPTED = 1
# `zipfile` decompresses all of what it reads of an LZMA member, which may grow 7,000 times.
_LZMA_FEED = 4096


@contextmanager
def zip_members(content: Content, scan: Scan, *, check_names: bool = False) -> Iterator[list[Member]]:
    """The list of members is at the end, so an archive that cannot be seeked is first copied."""
    file = scan.piece.file
    in_place = content.as_stored and not is_http(file.url)
    with open_seekable(file, scan.source) if in_place else tempfile.TemporaryFile() as handle:
        if not in_place:
            handle.writelines(content.chunks)
        with _as_bad_file():
            archive = _open(handle)
        members = [
            Member(
                # Some tools on Windows write its own separator.
                member_name(info.filename.replace("\\", "/")),
                info.file_size,
                partial(_chunks, archive, info, scan),
                S_ISLNK(info.external_attr >> 16),
            )
            for info in archive.infolist()
            if not info.filename.endswith(("/", "\\"))
        ]
        yield sorted(members, key=lambda member: member.name)
        # On an object store, it would take a request for each member.
        if check_names and not (in_place and is_remote(file.url)):
            _check_names(archive, scan)


def _check_names(archive: zipfile.ZipFile, scan: Scan) -> None:
    """A name that is corrupt in the list would leave its member out. `open` compares it with its copy."""
    for info in archive.infolist():
        # It raises RuntimeError after that, for a member that is encrypted or of an unknown method.
        with _as_bad_file(), suppress(RuntimeError):
            archive.open(info).close()
        scan.advance()


def _open(handle: IO[bytes]) -> zipfile.ZipFile:
    try:
        # macOS writes names in UTF-8 without the flag that says so.
        archive = zipfile.ZipFile(handle, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(handle)
    infos = archive.infolist()
    # `zipfile` accepts both: a length that swallows later entries, and the end of an archive inside this one.
    swallows = any(_ENTRY_START in info.orig_filename.encode() + info.comment for info in infos)
    if swallows or min((info.header_offset for info in infos), default=0):
        raise zipfile.BadZipFile("its list of members does not fit it")
    return archive


def _chunks(archive: zipfile.ZipFile, info: zipfile.ZipInfo, scan: Scan) -> Iterator[bytes]:
    if info.flag_bits & _IS_ENCRYPTED:
        raise BadFile("the file is encrypted", advice="Unpack the archive with its password.")
    if info.compress_type == zipfile.ZIP_BZIP2:
        # `zipfile` would decompress without a bound on memory. The data has checksums of its own.
        stored = copy.copy(info)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
        del stored.CRC
        yield from decompress("bzip2", _chunks(archive, stored, scan))
        return
    size = 0
    with _as_bad_file(), archive.open(info) as member:
        step = _LZMA_FEED if info.compress_type == zipfile.ZIP_LZMA else limits.BLOCK_BYTES
        while chunk := member.read(step):
            size += len(chunk)
            scan.size += len(chunk) * info.compress_size // info.file_size
            scan.advance()
            yield chunk
        if size != info.file_size:
            raise EOFError("a member ends early")


@contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        advice = "Unpack it, or write it again with Deflate."
        raise BadFile(f"the zip archive cannot be read: {error}", advice=advice) from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        # A corrupt offset gives EINVAL, with no answer of a store behind it. Any other OSError is the
        # storage's, also where `zipfile` hides it.
        hidden = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
        if isinstance(hidden, OSError) and (hidden.errno != errno.EINVAL or http_status(hidden)):
            raise hidden from hidden.__cause__
        raise BadFile(f"the zip archive is corrupt or cut short ({error})", advice=CORRUPT_ADVICE) from None
