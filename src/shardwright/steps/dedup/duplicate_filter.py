"""The base of the steps that remove duplicate rows: `dedup`, and a schema's `unique`."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.blobs import BlobWriter
from shardwright.steps.base import (
    Batch,
    GlobalFilter,
    Removals,
    ShardHashes,
    StepContext,
    TaskRunner,
    Workspace,
)
from shardwright.steps.dedup import comparison, removals, shuffle
from shardwright.steps.dedup.minhash import Signatures
from shardwright.steps.hashing import Hashes


class DuplicateFilter(GlobalFilter):
    """Keeps the first of the rows that share a digest. Hashes go to blobs as they are made."""

    reason = "duplicate"
    finds_copies = True
    across_splits = False
    # The similarity from which signatures make a copy; None if there are none.
    threshold: float | None = None

    @abstractmethod
    def hash(self, table: pa.Table, context: StepContext) -> tuple[Hashes, Signatures | None]:
        """Each row's digest, or zero to keep it in any case; and for near copies its MinHash signature."""

    def start(self, context: StepContext) -> None:
        self._blobs: dict[tuple[str, str], BlobWriter] = {}
        self._rows = Counter[str]()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        digests, signatures = self.hash(batch.table, context)
        # Hash first, write after: the build tries a failed batch again, which would store rows twice.
        stored = shuffle.records("digest", key=digests[:, 0], check=digests[:, 1], line=batch.lines)
        for name, array in (("digests", stored), ("signatures", signatures)):
            if array is not None:
                if (batch.split, name) not in self._blobs:
                    self._blobs[batch.split, name] = context.new_blob(paged=True)
                self._blobs[batch.split, name].write(array.tobytes())
        self._rows[batch.split] += len(batch)
        return [batch]

    def summarize(self, context: StepContext) -> Any:
        summary: dict[str, Any] = {
            split: {"rows": rows, "signatures": ""} for split, rows in self._rows.items()
        }
        for (split, name), blob in self._blobs.items():
            with blob:
                summary[split][name] = context.keep_blob(blob)
        return summary

    def compare(self, shards: Sequence[ShardHashes], runner: TaskRunner) -> Removals:
        return comparison.find_duplicates(
            shards, runner, across_splits=self.across_splits, threshold=self.threshold
        )

    def removed_rows(self, removal: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        return {split: removals.decode(rows, workspace) for split, rows in (removal or {}).items()}
