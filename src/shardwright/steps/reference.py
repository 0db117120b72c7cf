"""The base of a step that compares rows with a source of its own, as `decontaminate` does."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright.columns.block import Lines
from shardwright.job.source import Source
from shardwright.steps.base import Step, Workspace


class ReferenceRows(NamedTuple):
    """Some rows of one file. Their types are those that they need, and may differ from the next ones'."""

    file: str
    table: pa.Table
    lines: Lines


class ReferenceStep(Step):
    """The build lists its `reference`, and has one worker turn that into an index before any shard starts."""

    reference: Source
    # The key under which the job names it, for messages.
    reference_key: str
    # Of its files' names and content. It is set when the job is planned, and must enter the fingerprint.
    reference_digest = ""
    # What `make_index` gave, in this run or in an earlier one with the same fingerprint.
    index: Any = None

    @abstractmethod
    def make_index(self, rows: Iterable[ReferenceRows], workspace: Workspace) -> Any:
        """Returns a little JSON data; the index goes into blobs. An empty file gives an empty table."""

    def __getstate__(self) -> dict[str, Any]:
        """Shards need no `reference`, which may hold data or credentials."""
        return {name: value for name, value in vars(self).items() if name != "reference"}
