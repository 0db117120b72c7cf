"""What a step is, and what the build offers it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.blobs import BlobWriter
from shardwright.cache.manifest import StepReport
from shardwright.cache.store import Store
from shardwright.columns.block import Lines
from shardwright.errors import StepError


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows of one split, with the line of the shard that each came from."""

    table: pa.Table
    lines: Lines
    split: str

    def __len__(self) -> int:
        return len(self.lines)

    def slice(self, start: int, stop: int) -> Batch:
        return Batch(self.table.slice(start, stop - start), self.lines[start:stop], self.split)

    def keep(self, mask: NDArray[np.bool_]) -> Batch:
        return self if mask.all() else Batch(self.table.filter(mask), self.lines[mask], self.split)

    def holding(self, table: pa.Table) -> Batch:
        """The same rows with other columns."""
        return Batch(table, self.lines, self.split)


class Workspace(Protocol):
    """What any work on a worker may use."""

    @property
    def store(self) -> Store:
        """The cache being built, to read blobs from."""

    def tick(self) -> None:
        """Say that the work moves. Silence counts as a stall."""

    def new_blob(self) -> BlobWriter: ...

    def keep_blob(self, blob: BlobWriter) -> str:
        """Finish a blob and return its path. It is kept as long as this work's result is."""


class StepContext(Workspace, Protocol):
    """One step's view of the shard that it runs on."""

    def reject(self, batch: Batch, index: int, cause: str) -> None:
        """Call a row bad. Raises unless the job skips bad rows; the step must then leave it out."""

    def count(self, what: str, number: int) -> None:
        """Add to a figure of this step's report."""

    def asset(self, path: str) -> bytes:
        """One of the step's `assets`."""


class Step(ABC):
    """Turns batches of rows into batches of rows. To add one, subclass this and list it in `registry.STEPS`.

    A step is made once from the job, pickled, and copied for each shard. Importing its module and
    making it must be quick, since a run with nothing to do does both. So import a heavy library
    inside the method that needs it, and keep what is slow to build in a per-process cache.
    """

    # The key in the job file.
    kind: str
    # What stands under that key: a `Settings` class, or any other type that pydantic can validate.
    settings_type: ClassVar[Any]
    # The key's help text in editors, where no `Settings` class gives one by its docstring.
    description: ClassVar[str | None] = None
    # The setting that a bare value stands for: with "fn", `map: a.py:f` means `map: {fn: a.py:f}`.
    short_for: ClassVar[str | None] = None
    # Whether it makes new rows out of those it gets, so that fewer rows does not mean dropped ones.
    reshapes = False
    # If set, the build cuts and joins batches to this many rows, or fewer if they are large.
    batch_rows: int | None = None

    @classmethod
    def expand_short_form(cls, value: object) -> object:
        """What the job has under the key, in the form of `settings_type`. May raise ValueError."""
        return value if cls.short_for is None or isinstance(value, dict) else {cls.short_for: value}

    @classmethod
    def from_settings(cls, settings: Any, base: Path) -> Step:
        """Calls `__init__` with the validated settings and the folder at which relative paths start."""
        make: Callable[..., Step] = cls
        return make(settings, base)

    @property
    def label(self) -> str:
        """For messages and the report."""
        return self.kind

    @abstractmethod
    def fingerprint(self) -> object:
        """Plain data that changes whenever this step would give other rows."""

    @abstractmethod
    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        """The schema of what `apply` gives for such input. Raises StepError if it cannot take it."""

    @abstractmethod
    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        """Work on a batch that is not empty and whose schema `output_schema` has accepted.

        After any exception but a ShardwrightError, the build bisects the batch to find the row.
        """

    def start(self, context: StepContext) -> None:  # noqa: B027
        """Before a shard's first batch."""

    def finish(self, context: StepContext) -> Iterable[Batch]:
        """After a shard's last batch: the rows held back."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise JobError for a fault that shows without data. May be slower than making the step."""

    def assets(self) -> Mapping[str, bytes]:
        """Files that workers need, by `blob_path`. They travel through the cache."""
        return {}

    def new_splits(self) -> Sequence[str]:
        """Splits that exist after this step even if no row falls into them."""
        return ()

    def details(self, report: StepReport) -> dict[str, Any]:
        """Plain data for the manifest and the summary, given the counts of all shards."""
        return {}


class BarrierTask(ABC):
    """Work of a barrier that runs on a worker, and is retried and resumed like a shard.

    It is a dataclass of plain data, and its fields are its key: it is not run again with the same.
    """

    @property
    @abstractmethod
    def label(self) -> str:
        """For the log and the Prefect UI."""

    @abstractmethod
    def run(self, workspace: Workspace) -> Any:
        """Returns a little JSON data; anything large goes into blobs."""


class TaskRunner(Protocol):
    """The workers, as a barrier sees them from the flow's process."""

    def run(self, chores: Sequence[BarrierTask]) -> list[Any]:
        """The result of each chore, in order."""


@dataclass(frozen=True, slots=True)
class ShardHashes:
    """One shard as a sieve left it."""

    # What `GlobalFilter.summarize` returned for it.
    marks: Any
    # Its rows in each split, after the sieve's `apply`.
    rows: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Row:
    """The `number`th row, from 0, of a split in the `shard`th shard."""

    shard: int
    split: str
    number: int


@dataclass(frozen=True, slots=True)
class Removals:
    # For each shard, plain data for `GlobalFilter.removed_rows`; None if it loses no row. It goes into the
    # shard's next key, so it must stay the same as long as the shard loses the same rows.
    by_shard: Sequence[Any]
    # A few (kept, removed) pairs, which the build shows by file and line.
    examples: Sequence[tuple[Row, Row]] = ()


class GlobalFilter(Step):
    """A barrier that removes rows by comparing them across shards. Only hashes cross it."""

    # Set this, and the removed rows are bad rows with this cause instead of dropped ones.
    fault: str | None = None

    @abstractmethod
    def summarize(self, context: StepContext) -> Any:
        """After `finish`: a little JSON data about this shard's hashes, which are in blobs."""

    @abstractmethod
    def compare(self, shards: Sequence[ShardHashes], crew: TaskRunner) -> Removals:
        """Decide, in the flow's process, through chores. `shards` are in source order."""

    @abstractmethod
    def removed_rows(self, loss: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        """The sorted numbers of the rows that one shard loses, in each split."""


class CarryOverStep(Step):
    """A barrier that leaves each shard with a few rows which only other shards' can complete.

    The build runs one more shard, on all the tails in source order, with `last` set.
    """

    reshapes = True
    last = False

    @abstractmethod
    def tail(self) -> Iterable[Batch]:
        """After `finish`: the leftovers, in a form that `apply` takes. There are none when `last` is set."""


def require_columns(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        if name not in schema.names:
            near = get_close_matches(name, schema.names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(schema.names[:30])}."
            raise StepError(f"there is no column {name!r}. {hint}")
