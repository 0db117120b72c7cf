"""A `metadata.jsonl` or `metadata.csv`, whose rows describe the files that their `file_name` gives."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns.convert import to_rows
from shardwright.columns.shape import Shape
from shardwright.errors import BadFile, BadRow, describe_place, excerpt
from shardwright.job.units import counted
from shardwright.sources.blocks import distinct_names
from shardwright.sources.content import open_content
from shardwright.sources.declared import apply_declarations
from shardwright.sources.discovery.bundles import folder_of
from shardwright.sources.reader import source_schema
from shardwright.sources.scan import Scan

_KEY = "file_name"


class Metadata:
    """It is the `ReadListener` of its own file."""

    def __init__(self, own: Scan, waiting: Scan) -> None:
        """Reads the file of `own`, for the shard of `waiting`."""
        self.name = own.piece.file.name
        self._waiting, self._notes = waiting, list[str]()
        source = own.source
        changes = {"format": None, "columns": None, "origin": False, "types": source.types | {_KEY: "string"}}
        table = self._read(replace(own, source=source.model_copy(update=changes), listener=self))
        del self._waiting
        names = table[_KEY] if _KEY in table.schema.names else pa.nulls(len(table), pa.string())
        if names.null_count:
            raise BadFile(
                f"{self.name} has {counted(names.null_count, 'row')} with no {_KEY}",
                advice=f"Give each row its file's path in {_KEY}, from the folder of that table.",
            )
        names = pc.replace_substring_regex(pc.replace_substring(names, "\\", "/"), r"^(\./)+", "")
        self._names = pc.binary_join_element_wise(folder_of(self.name), names, "")
        table = table.select([name for name in table.schema.names if name != _KEY])
        self._table = table.rename_columns(distinct_names(["path", "bytes", *table.schema.names])[2:])

    def _read(self, scan: Scan) -> pa.Table:
        shape, blocks = Shape(), []
        try:
            content = open_content(scan)
            for block in content.format.read(content, scan):
                if (declared := apply_declarations(block, scan)) is not None:
                    declared.observe(shape)
                    blocks.append(declared)
        except (BadRow, BadFile) as fault:
            # No row of it is the shard's, so none can be set aside alone.
            cause = f"its metadata cannot be read: {describe_place(self.name, fault.line)}: {fault.cause}"
            raise BadFile(cause, raw=fault.raw, advice=fault.advice) from None
        schema = source_schema(shape, scan.source)
        return pa.concat_tables([schema.empty_table(), *(block.to_table(schema) for block in blocks)])

    def rows_by_file(self, names: Collection[str] | None) -> dict[str, list[dict[str, Any]]]:
        """Of the files with these names, or of all."""
        table, files = self._table, self._names
        if names is not None:
            wanted = pc.is_in(files, pa.array(names, pa.string()))
            table, files = table.filter(wanted), files.filter(wanted)
        rows: dict[str, list[dict[str, Any]]] = {}
        described = to_rows(table) if table.num_columns else [{}] * len(files)
        for name, row in zip(files.to_pylist(), described, strict=True):
            rows.setdefault(name, []).append(row)
        return rows

    def report(self, present: Collection[str], scan: Scan, start: str = "", stop: str = "") -> None:
        """Gives its notes, and one on its names from `start` up to `stop` that are not `present`."""
        for note in self._notes:
            scan.note(f"in {self.name!r}, {note}")
        names = self._names.filter(pc.greater_equal(self._names, start))
        names = names.filter(pc.less(names, stop)) if stop else names
        absent = names.filter(pc.invert(pc.is_in(names, pa.array(present, pa.string()))))
        if len(absent):
            scan.count("metadata_rows_without_a_file", len(absent))
            scan.note(
                f"{self.name!r} describes files that were not found, such as "
                f"{excerpt(absent[0].as_py())!r}. Those rows were left out."
            )

    def advance(self, size: int, lines: int) -> None:
        self._waiting.advance()

    def bad_row(self, fault: BadRow) -> None:
        raise fault

    def count(self, what: str, number: int) -> None:
        """Many shards read it, and each would count the same."""
        self.note(f"some values were counted as {what}.")

    def note(self, remark: str) -> None:
        self._notes.append(remark)

    def name_labels(self, names: dict[str, list[str]]) -> None:
        """Neither JSONL nor CSV has any."""

    def name_media(self, features: dict[str, dict[str, Any]]) -> None:
        """Nor any of these."""
