"""What `dedup` and a schema's `unique` have in common."""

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
from shardwright.steps.dedup import judging, losses, shuffle
from shardwright.steps.dedup.minhash import Signatures
from shardwright.steps.hashing import Hashes


class CopySieve(GlobalFilter):
    """Keeps the first of the rows that share a digest. Hashes go to blobs as they are made."""

    across_splits = False
    # The similarity from which signatures make a copy; None if there are none.
    threshold: float | None = None

    @abstractmethod
    def hash(self, table: pa.Table, context: StepContext) -> tuple[Hashes, Signatures | None]:
        """Each row's digest, which is zero if it is never a copy, and its signature."""

    def start(self, context: StepContext) -> None:
        self._blobs: dict[tuple[str, str], BlobWriter] = {}
        self._rows = Counter[str]()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        digests, signatures = self.hash(batch.table, context)
        # Nothing is written until all that a row can break is done, since a failed batch comes again.
        stored = shuffle.records("digest", key=digests[:, 0], check=digests[:, 1], line=batch.lines)
        for name, array in (("digests", stored), ("signatures", signatures)):
            if array is not None:
                if (batch.split, name) not in self._blobs:
                    self._blobs[batch.split, name] = context.new_blob()
                self._blobs[batch.split, name].write(array.tobytes())
        self._rows[batch.split] += len(batch)
        return [batch]

    def summarize(self, context: StepContext) -> Any:
        marks: dict[str, Any] = {
            split: {"rows": rows, "signatures": ""} for split, rows in self._rows.items()
        }
        for (split, name), blob in self._blobs.items():
            with blob:
                marks[split][name] = context.keep_blob(blob)
        return marks

    def compare(self, shards: Sequence[ShardHashes], crew: TaskRunner) -> Removals:
        return judging.judge(shards, crew, across_splits=self.across_splits, threshold=self.threshold)

    def removed_rows(self, loss: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        return {split: losses.decode(rows, workspace) for split, rows in (loss or {}).items()}
