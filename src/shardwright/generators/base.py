"""A shard's rows that stand where the build expects a file."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar

from shardwright.cache.store import Store
from shardwright.sources.piece import SourceFile


@dataclass(frozen=True, slots=True, kw_only=True)
class GeneratedFile(SourceFile):
    """It has no URL and no size. Its name is in angle brackets, and its stamp is a digest of its content."""

    runs_user_code: ClassVar[bool] = False
    # The rows of the source's earlier shards, where those are known.
    rows_before: int = 0

    def send(self, store: Store) -> list[str]:
        """In the flow's process: store the blobs that `load` needs, and return their paths."""
        return []

    def load(self, store: Store, line: Callable[[], int]) -> Generator[Any]:
        """On a worker: its rows and tables, as they are asked for. `line` gives the next row's number."""
        raise NotImplementedError
