"""Read a source as a build does, without writing a cache."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

from shardwright.columns.convert import to_rows
from shardwright.columns.shape import Shape
from shardwright.columns.type_names import column_types
from shardwright.errors import DataError
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.cutting import cut
from shardwright.sources.discovery.listing import list_files
from shardwright.sources.formats.json import lines as json_lines
from shardwright.sources.reader import check_settled, read_blocks, source_schema


@dataclass
class Loaded:
    """The outcome, and the watch that gathers it."""

    skip: bool
    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    types: dict = field(default_factory=dict)
    rejects: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    counts: dict = field(default_factory=dict)
    pieces: int = 0
    lines_before: int = 0
    advanced: tuple = (0, 0)

    def advance(self, size, lines):
        self.advanced = (size, lines)

    def bad_row(self, fault):
        if not self.skip:
            raise fault
        self.rejects.append((fault.line + self.lines_before, fault.cause))

    def count(self, what, number):
        self.counts[what] = self.counts.get(what, 0) + number

    def note(self, remark):
        self.notes.append(remark)

    def name_labels(self, names):
        pass

    def name_media(self, features):
        pass


@contextmanager
def blocks_of(size):
    """Blocks of that many bytes, each of which is offered to the fast parser."""
    with (
        mock.patch.object(limits, "BLOCK_BYTES", size),
        mock.patch.multiple(json_lines, FAST_FROM_BYTES=0, SAMPLE_LINES=2),
    ):
        yield


@contextmanager
def scratch():
    """A fresh folder for each example of a property test."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def listed(paths, output="/nowhere", base=None, **settings):
    return list_files(Source(paths=paths, **settings), base or Path.cwd(), str(output), lambda: None)


def load(paths, shard_size=1 << 40, skip=False, **settings):
    source = Source(paths=paths, **settings)
    loaded, shape, blocks = Loaded(skip), Shape(), []
    for file in list_files(source, Path.cwd(), "/nowhere", lambda: None).files:
        loaded.lines_before = 0
        pieces = cut(file, source, shard_size)
        assert sum(piece.size for piece in pieces) == file.size
        for piece in pieces:
            loaded.pieces += 1
            try:
                for block in read_blocks(replace(piece, lines_before=loaded.lines_before), source, loaded):
                    assert len(block.lines)
                    block.observe(shape)
                    block.to_table(source_schema(shape, source))
                    blocks.append(block)
                    loaded.lines += (block.lines + loaded.lines_before).tolist()
            except DataError as fault:
                fault.file, fault.line = file.name, fault.line and fault.line + loaded.lines_before
                raise
            assert loaded.advanced[0] == piece.size
            loaded.lines_before += loaded.advanced[1]
    check_settled(shape, source)
    schema = source_schema(shape, source)
    loaded.types = column_types(schema)
    for block in blocks:
        table = block.to_table(schema)
        table.validate(full=True)
        assert table.schema == schema
        loaded.rows += to_rows(table)
    return loaded


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
