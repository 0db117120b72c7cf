"""The base classes of steps, and the interfaces through which a step reaches the build."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.blobs import BlobWriter
from shardwright.cache.manifest import StepReport
from shardwright.cache.sampled_rows import Redactor
from shardwright.cache.store import Store
from shardwright.columns.block import Lines
from shardwright.columns.labels import LabelNames
from shardwright.errors import StepError
from shardwright.steps.measures import Measure

# Why rows are dropped: one reason for all, or one for each row of the batch.
Reasons: TypeAlias = str | pa.Array | Sequence[str | None]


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
    """What a step or a barrier task may use on a worker: the cache's blobs, and the progress signal."""

    @property
    def store(self) -> Store:
        """The cache being built, to read blobs from."""

    def tick(self) -> None:
        """Report progress. Work that does not call this within `run.stall_timeout` is stopped."""

    def new_blob(self, *, paged: bool = False) -> BlobWriter:
        """Read it back with `read_checked`, or if it is `paged`, by range with `read_range`."""

    def keep_blob(self, blob: BlobWriter) -> str:
        """Finish a blob and return its path. It is kept as long as this work's result is."""


class StepContext(Workspace, Protocol):
    """What a step may use while it runs on one shard."""

    def reject(self, batch: Batch, index: int, cause: str) -> None:
        """Report a bad row. Raises unless the job skips bad rows; the step must then leave it out."""

    def drop(
        self,
        batch: Batch,
        where: NDArray[np.bool_],
        reason: Reasons,
        detail: Callable[[int], str] | None = None,
    ) -> Batch:
        """The batch without the rows `where`, which are counted by reason, and sampled as `batch` has them.

        Reasons are a small fixed set. `detail(index)` says more about one row, and is called only
        for those that enter the sample.
        """

    def measure(self, name: str, values: NDArray[np.number]) -> None:
        """Add to the histogram of one of the step's `measures`. NaN is left out."""

    def count_values(self, name: str, values: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> None:
        """Count how often each of a few strings occurs, such as languages. Null is left out."""

    def count(self, what: str, number: int) -> None:
        """Add to the counter `what` in this step's report."""

    def used(self, what: str, name: str) -> None:
        """Name what did this shard's work. The report's detail `what` lists the names of all shards."""

    def note(self, remark: str) -> None:
        """Tell the user something about this shard's rows that is no error. Repeats are dropped."""

    def asset(self, path: str) -> bytes:
        """The content of a file that `Step.assets` listed."""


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
    # Whether it takes much longer than storing its rows does, so that a large file is spread for it.
    is_slow = False
    # Whether it may give a row of `train` several times.
    repeats_rows = False
    # If set, the build cuts and joins batches to this many rows, or fewer if they are large.
    batch_rows: int | None = None
    # Whether it tokenizes text into the column `input_ids`.
    makes_input_ids = False
    # The job's named sources, which the column `_source` holds. Empty for a source's own steps.
    source_names: Sequence[str] = ()
    # What the job calls it in reports. It is part of no shard's key.
    name = ""
    # A line for the report, such as a filter's condition.
    about = ""
    # What it gives to `StepContext.measure`.
    measures: Sequence[Measure] = ()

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

    def shard_fingerprint(self) -> object:
        """For its stage's key: the fingerprint less what only a `GlobalFilter`'s comparison reads."""
        return self.fingerprint()

    def released_fingerprint(self) -> object:
        """What version 0.1 gave, where that differs and the rows do not. Work stored under it is reused."""
        return self.fingerprint()

    @abstractmethod
    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        """The schema of what `apply` gives for such input. Raises StepError if it cannot take it."""

    @abstractmethod
    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        """Work on a batch that is not empty and whose schema `output_schema` has accepted.

        After any exception but a ShardwrightError, the build bisects the batch to find the row.
        """

    def follow(self, earlier: Sequence[Step]) -> None:  # noqa: B027
        """Called once, with the job's steps before this one, and before any other method."""

    def start(self, context: StepContext) -> None:  # noqa: B027
        """Called before a shard's first batch."""

    def finish(self, context: StepContext) -> Iterable[Batch]:
        """Called after a shard's last batch. Returns any rows that `apply` has held back."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise JobError for a fault that shows without data. May be slower than making the step."""

    def enter_preview(self) -> str:
        """Called if it will get only the first rows. Returns a warning where a full run may differ."""
        return ""

    def assets(self) -> Mapping[str, bytes]:
        """Files that workers need, by their `blob_path`. The build stores them in the cache."""
        return {}

    def redactor(self) -> Redactor | None:
        """For a step that redacts: what every string of the job's samples of dropped rows goes through.

        It must work without `start`, and leave alone what it has redacted before.
        """
        return None

    def new_splits(self) -> Sequence[str]:
        """Splits that exist after this step even if no row falls into them."""
        return ()

    def details(self, report: StepReport) -> dict[str, Any]:
        """Plain data for the manifest and the summary, given the counts of all shards."""
        return {}

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        """The names of labels after this step, from those before it. Columns that are gone may stay in."""
        return given


class BarrierTask(ABC):
    """A piece of a `GlobalFilter`'s comparison. It runs on a worker, and is retried like a shard.

    A subclass is a dataclass of plain data. Its result is stored under a digest of `stored_name` and of
    its fields' names and values, so renaming one makes existing caches repeat the work.
    """

    stored_name: ClassVar[str]

    @property
    @abstractmethod
    def label(self) -> str:
        """For the log and the Prefect UI."""

    @abstractmethod
    def run(self, workspace: Workspace) -> Any:
        """Returns a little JSON data; anything large goes into blobs."""


class TaskRunner(Protocol):
    """Runs barrier tasks on the workers, and reuses the results of those that have run before."""

    def run(self, tasks: Sequence[BarrierTask]) -> list[Any]:
        """The result of each task, in order."""


@dataclass(frozen=True, slots=True)
class ShardHashes:
    """The hashes and row counts that one shard gives to a `GlobalFilter`'s comparison."""

    # What `GlobalFilter.summarize` returned for it.
    summary: Any
    # Its rows in each split, after the step's `apply`.
    rows: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Row:
    """The `number`th row, from 0, of a split in the `shard`th shard."""

    shard: int
    split: str
    number: int


@dataclass(frozen=True, slots=True)
class Removals:
    """The result of a `GlobalFilter`'s comparison: which rows to remove.

    It is stored, with the blobs that it names. All other blobs of the comparison's tasks are deleted.
    """

    # For each shard, plain data for `GlobalFilter.removed_rows`, or None to keep every row. It is part of
    # the key of the shard's next stage, so it must stay the same as long as the same rows are removed.
    by_shard: Sequence[Any]
    # A few (kept, removed) pairs, which the build shows by file and line.
    examples: Sequence[tuple[Row, Row]] = ()
    # Joins the step's `details` in the report.
    details: Mapping[str, Any] = field(default_factory=dict)
    # Where the filter `finds_copies`: a seeded sample of (kept, removed) pairs.
    sample: Sequence[tuple[Row, Row]] = ()
    # Where it `repeats_rows`: a shard's number and an entry as in `by_shard`, for each further reading of
    # a shard's `train`. The build makes each one a shard of its own, after all the others.
    repeats: Sequence[tuple[int, Any]] = ()


class GlobalFilter(Step):
    """A step that removes rows by comparing them across all shards, such as `dedup`.

    It ends a stage. On each shard, `apply` passes the rows on and stores their hashes. When all shards
    are done, `compare` decides from the hashes alone, and the next stage leaves out the `removed_rows`.
    """

    # Set this, and the removed rows are bad rows with this cause instead of dropped ones.
    fault: str | None = None
    # Under which the dropped rows are counted.
    reason = "removed"
    # If set, `Removals.sample` is the sample of them. Otherwise the build takes one.
    finds_copies = False

    @abstractmethod
    def summarize(self, context: StepContext) -> Any:
        """After `finish`: a little JSON data about this shard's hashes, which are in blobs."""

    @abstractmethod
    def compare(self, shards: Sequence[ShardHashes], runner: TaskRunner) -> Removals:
        """Called in the flow's process, so heavy work goes to `runner`. `shards` are in source order."""

    @abstractmethod
    def removed_rows(self, removal: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        """From one entry of `Removals.by_shard`, the sorted numbers of the rows to remove in each split."""

    def after_comparison(self, batch: Batch, removal: Any) -> Batch:
        """For a step that changes the rows that stay, by their shard's entry of `Removals.by_shard`."""
        return batch


class CarryOverStep(Step):
    """A step that joins rows, such as `pack`, and so has a few left over at the end of each shard.

    Those are the shard's `tail`. The build runs one more shard on all the tails, in source order,
    with `last` set.
    """

    reshapes = True
    last = False

    @abstractmethod
    def tail(self) -> Iterable[Batch]:
        """After `finish`: the leftovers, in a form that `apply` takes. There are none when `last` is set."""


def require_columns(schema: pa.Schema, names: Iterable[str]) -> None:
    """Raise StepError, with the nearest name, if a column is missing."""
    for name in names:
        if name not in schema.names:
            near = get_close_matches(name, schema.names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(schema.names[:30])}."
            raise StepError(f"there is no column {name!r}. {hint}")
