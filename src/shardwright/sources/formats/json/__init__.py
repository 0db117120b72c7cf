"""JSON and JSON Lines. Either reads any layout; they differ over a file that holds a single object."""

import re
from contextlib import suppress

from shardwright.errors import BadFile
from shardwright.sources.formats.base import Blocks, Content, Format, cut_by_bytes
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan

_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("(?:[^"\\\n]|\\.)*"\s*:|\})')
_MANY_KEYS = 1000


class JsonLines(Format):
    endings: tuple[str, ...] = ("jsonl", "ndjson", "jsonlines", "ldjson", "jl")
    # Whether a single object, also on one long line, may hold all the rows under one of its keys.
    may_wrap_rows = False

    def accepts_ending(self, ending: str) -> bool:
        return ending in JsonLines.endings + Json.endings

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        from shardwright.sources.formats.json.documents import count_line_rows

        if content.as_stored and scan.source.options.field is None:
            rows = count_line_rows(content.head)
            if rows is not None and (rows > 1 or not self.may_wrap_rows):
                return cut_by_bytes(scan.piece.file, shard_size)
        return []

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.content import open_content

        keys: set[str] = set()
        for block in self._read_layout(content, scan):
            if len(keys) <= _MANY_KEYS:
                keys.update(block.columns)
                if len(keys) > _MANY_KEYS:
                    # If the piece has too many columns, fail now and not after minutes of storing nulls.
                    ahead = scan.look_ahead()
                    with suppress(BadFile):
                        for _ in self._read_layout(open_content(ahead), ahead):
                            pass
            yield block

    def _read_layout(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.json import documents, lines

        if scan.piece.count == 1:
            rows, key = documents.count_line_rows(content.head), scan.source.options.field
            if key is None and (rows is None or rows <= 1):
                if self.may_wrap_rows:
                    key = documents.find_rows_key(content, scan)
                elif scan.source.format is None:
                    documents.note_numbered_rows(content, scan)
            if key is not None or rows is None:
                return documents.read_json_documents(content, key, scan)
        return lines.read_json_lines(content.piece_chunks(scan), scan)


class Json(JsonLines):
    endings = ("json",)
    may_wrap_rows = True

    def recognises(self, head: bytes, named: Format | None) -> bool:
        return (named is None or named.name in ("csv", "tsv")) and bool(_JSON_START.match(head))
