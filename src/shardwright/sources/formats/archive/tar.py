"""The members of a tar archive, in one pass over its bytes."""

from __future__ import annotations

import io
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import IO

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.formats.archive.member import CORRUPT_ADVICE, Member, member_name
from shardwright.sources.io.chunk_stream import as_stream, skip

_END = bytes(tarfile.BLOCKSIZE)
_MAX_HEADER_BYTES = 1 << 20
# A reader looks ahead when it has seen no more than this.
_REPLAY_BYTES = 16 << 20


def tar_members(chunks: Iterator[bytes]) -> Iterator[Member]:
    """Archives joined end to end are all read."""
    stream = _Stream(as_stream(chunks))
    # `tarfile` parses each header. Its own loop takes a corrupt or missing one for the archive's end.
    tar = tarfile.TarFile(fileobj=io.BytesIO(_END * 2), encoding="utf-8")
    tar.fileobj = stream  # type: ignore[assignment]
    has_ended = False
    while True:
        start = stream.position
        try:
            info = tarfile.TarInfo.fromtarfile(tar)
        except (tarfile.TarError, ValueError, RecursionError) as error:
            is_padding = stream.position - start == len(stream.last) and not stream.last.strip(b"\0")
            if is_padding and stream.last:
                has_ended = has_ended or stream.last == _END
                continue
            if is_padding and has_ended:
                return
            if not start:
                cause = "the file is no zip or tar archive, or its start is corrupt or cut short"
                raise BadFile(cause, advice=CORRUPT_ADVICE) from None
            if len(stream.last) < tarfile.BLOCKSIZE:
                raise _cut_short() from None
            raise _corrupt(start, str(error)) from None
        has_ended, following = False, tar.offset
        if info.size < 0 or following < stream.position:
            raise _corrupt(start, "a negative size")
        name = member_name(info.name)
        if info.issparse():
            raise BadFile(
                f"{name!r} is stored as a sparse file", advice="Write the archive without --sparse."
            )
        if info.islnk() or info.issym():
            yield Member(name, 0, partial(iter, ()), is_link=True)
        elif info.isreg() and info.size <= limits.BLOCK_BYTES:
            yield Member(name, info.size, partial(iter, (stream.take(info.size),)))
        elif info.isreg():
            with closing(_LargeMember(stream, info.size)) as large:
                yield Member(name, info.size, large.chunks)
        stream.skip_to(following)


def _cut_short() -> BadFile:
    return BadFile("the tar archive is cut short", advice=CORRUPT_ADVICE)


def _corrupt(offset: int, cause: str) -> BadFile:
    return BadFile(f"the tar archive is corrupt at byte {offset:,} ({cause})", advice=CORRUPT_ADVICE)


class _Stream:
    """`read` and `tell` are for `tarfile`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.position = 0
        self.last = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise _corrupt(self.position, "a header of more than 1 MiB")
        self.last = self._stream.read(size)
        self.position += len(self.last)
        return self.last

    def tell(self) -> int:
        return self.position

    def take(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise _cut_short()
        self.position += size
        return data

    def skip_to(self, position: int) -> None:
        self.position += skip(self._stream, position - self.position)
        if self.position < position:
            raise _cut_short()


class _LargeMember:
    """Some readers look ahead in a second pass. What one pass has taken then waits on disk for the other."""

    def __init__(self, stream: _Stream, size: int) -> None:
        self._stream, self._size = stream, size
        self._taken = self._passes = 0
        self._copy = tempfile.SpooledTemporaryFile(_REPLAY_BYTES)  # noqa: SIM115

    def close(self) -> None:
        self._copy.close()

    def chunks(self) -> Iterator[bytes]:
        if self._copy.closed:
            raise BadFile("the file would have to be read twice", advice="Unpack the archive.")
        self._passes += 1
        position = 0
        while position < self._size:
            if position < self._taken:
                self._copy.seek(position)
                chunk = self._copy.read(limits.BLOCK_BYTES)
            else:
                chunk = self._stream.take(min(limits.BLOCK_BYTES, self._size - position))
                self._taken += len(chunk)
                if self._passes == 1 and self._taken > _REPLAY_BYTES:
                    self._copy.close()
                else:
                    self._copy.seek(position)
                    self._copy.write(chunk)
            position += len(chunk)
            yield chunk
