"""Recognise the folders of Delta Lake, Iceberg and Hudi tables, whose logs say which files are live."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from contextlib import suppress

from shardwright.sources.discovery.trees import Tree

ICEBERG_METADATA = re.compile(r"(v\d+|\d{5,}-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")
_KIND_BY_LOG = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}
# The folders of a table's files, below the table's own.
_INNER_FOLDERS = re.compile(r"(/data)?(/[^/=]+=[^/]*)*$")


class TableFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # For each folder, the names in it that may be a table's log.
        self._logs: dict[str, list[str]] = {}

    def see(self, folder: str, names: Container[str]) -> None:
        if logs := [log for log in _KIND_BY_LOG if log in names]:
            self._logs[folder] = logs

    def tables_of(self, paths: Iterable[str], root: str) -> dict[str, str]:
        """The kind of each table that holds some of these files, which were found below `root`."""
        folders = {path.rpartition("/")[0] for path in paths if path.endswith(".parquet")}
        if folders and (above := _INNER_FOLDERS.sub("", root)) != root:
            with suppress(OSError):  # The user may have no right to look there.
                self.see(above, [log for log in _KIND_BY_LOG if self._tree.node(f"{above}/{log}")])
        holders = set()
        for folder in folders if self._logs else ():
            while folder and folder not in holders:
                holders.add(folder)
                folder = folder.rpartition("/")[0]
        return {
            folder: _KIND_BY_LOG[log]
            for folder in sorted(holders & self._logs.keys())
            for log in self._logs[folder]
            if log != "metadata" or self._is_iceberg(f"{folder}/{log}")
        }

    def _is_iceberg(self, metadata: str) -> bool:
        with suppress(OSError):
            return any(map(ICEBERG_METADATA.fullmatch, self._tree.children(metadata)))
        return False
