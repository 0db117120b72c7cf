"""What a file format implements.

Listing files imports every format's module, so each imports pyarrow and numpy only within its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from shardwright.sources.io.storage import read_line_range
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.scan import Scan

if TYPE_CHECKING:
    from shardwright.sources.blocks import SourceBlock

Blocks = Iterator["SourceBlock"]


@dataclass(frozen=True)
class Content:
    """An open file: its format, and its bytes, decompressed and, if they are text, as UTF-8."""

    format: Format
    # The file's first HEAD_BYTES, whichever piece is read.
    head: bytes
    # From the file's start, `head` included. Fetched as they are asked for.
    chunks: Iterator[bytes]
    # Whether these are the stored bytes, a byte order mark aside, so that reading can start at any offset.
    as_stored: bool
    mark_size: int = 0

    def piece_chunks(self, scan: Scan) -> Iterator[bytes]:
        """`chunks`, or if `cut_by_bytes` has cut the file, the lines of `scan.piece`."""
        return self.chunks if scan.piece.count == 1 else read_line_range(scan, self.mark_size)


class Format(ABC):
    """A format needs `read`, and a line in `job.source.FORMATS`. The rest has defaults."""

    # Of its files' names: in lower case, without the dot or a compression's ending.
    endings: tuple[str, ...] = ()
    # Its bytes are not decoded as text, and `recognises` outranks `source.format` and the file's name.
    is_binary = False
    # Any text is valid in it, so such a file beside files of rows is taken for a note about them.
    is_free_text = False
    # It is read from its footer, so little of a remote file's start is fetched.
    has_footer = False
    # If the job sets it, a file is neither examined nor decompressed, and only `chunks` opens it.
    is_opaque = False
    # Raise it when the same file would give other rows. Only this format's files are then read again.
    revision = 0

    def __init__(self, name: str) -> None:
        self.name = name

    def accepts_ending(self, ending: str) -> bool:
        """Whether a job that sets this format reads a folder's files of that ending."""
        return ending in self.endings

    def recognises(self, head: bytes, named: Format | None) -> bool:
        """Whether a file's first bytes show this format. `named` is what the job or the file's name says."""
        return False

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        """Pieces of about `shard_size` bytes, whose sizes sum to the file's; none to have it read whole."""
        return []

    @abstractmethod
    def read(self, content: Content, scan: Scan) -> Blocks:
        """The rows of `scan.piece` in order, in blocks of a few megabytes that are never empty.

        Adds the lines that it passes to `scan.lines`, gives a row that it cannot read to
        `scan.bad_row`, and raises `BadFile` if it cannot go on.
        """

    def count_lines(self, content: Content, scan: Scan) -> int:
        """What `read` would add to `scan.lines`, for a piece of a cut file. By default, its lines of text."""
        from shardwright.sources.io.lines import read_lines

        return sum(len(lines.ends) for lines in read_lines(content.piece_chunks(scan), scan))


def cut_by_sizes(file: SourceFile, sizes: Sequence[int], shard_size: int) -> list[Piece]:
    """Runs of a file's row groups, members or the like, which have these sizes. None if one run holds all."""
    offsets = [0, *accumulate(sizes)]
    edges = [0]
    for number in range(1, len(sizes)):
        if offsets[number + 1] - offsets[edges[-1]] > shard_size:
            edges.append(number)
    if len(edges) == 1:
        return []
    shares = [file.size * offset // offsets[-1] for offset in offsets]
    return [
        Piece(file, index, len(edges), start, stop, shares[stop] - shares[start])
        for index, (start, stop) in enumerate(pairwise([*edges, len(sizes)]))
    ]


def cut_by_bytes(file: SourceFile, shard_size: int) -> list[Piece]:
    """Equal ranges of bytes, for a file with a row on each line."""
    count = -(-file.size // shard_size)
    edges = pairwise(file.size * index // count for index in range(count + 1))
    return [Piece(file, index, count, start, stop, stop - start) for index, (start, stop) in enumerate(edges)]
