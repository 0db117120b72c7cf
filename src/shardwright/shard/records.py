"""The record of a finished task. It is written last, so its presence means that the work is done."""

from __future__ import annotations

from typing import Any

import msgspec
import xxhash

from shardwright.cache import layout
from shardwright.cache.manifest import Part, StepReport
from shardwright.cache.store import Store
from shardwright.columns.labels import LabelNames
from shardwright.columns.media_features import MediaFeatures
from shardwright.columns.shape import Shape
from shardwright.errors import BadRow, CodeError, ShardwrightError, StepError, TooManyBadRows
from shardwright.shard.step_stats import StepStats
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.places import Members

# Part of every key. Raise it when the same job and files would give other rows or records.
BUILD_VERSION = 1


# Of a file's bytes from the first number up to the second.
SourceChecksum = tuple[int, int, str]


class SplitOutput(msgspec.Struct, omit_defaults=True):
    """A shard's rows in one split."""

    parts: list[Part] = []
    # A blob with the line of each row as int64, where a later stage needs them.
    lines: str = ""

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


def without_checksums(outputs: dict[str, SplitOutput]) -> dict[str, SplitOutput]:
    """For the key of the work that reads them, which must not change when a format 1 part gets checksums."""
    replace = msgspec.structs.replace
    return {
        split: replace(output, parts=[replace(part, batch_checksums="") for part in output.parts])
        for split, output in outputs.items()
    }


class Typing(msgspec.Struct, omit_defaults=True):
    """The types that a shard saw at one inference."""

    seen: Shape
    # A digest of the schema that it gave those rows; empty if there were none.
    assumed: str = ""


class Record(msgspec.Struct, omit_defaults=True):
    key: str
    typings: list[Typing] = []
    # Of the outputs and the tails, encoded.
    schema: str = ""
    outputs: dict[str, SplitOutput] = {}
    tails: dict[str, SplitOutput] = {}
    tail_schema: str = ""
    # In the `input_ids` of the outputs and the tails.
    tokens: int = 0
    # What a global filter or its comparison gives, and the blobs that this names.
    result: Any = None
    blobs: list[str] = []

    # Of the shard's share of its file. The shares of a file's shards make up the file.
    source_checksum: SourceChecksum | None = None
    lines: int = 0
    # For a spread file: a digest of the lines of all the rows that its load gave.
    loaded_lines: str = ""
    # The step after which its rows' lines are no longer exact.
    lines_lost_at: int | None = None
    rows_read: int = 0
    # By the step's index in the job.
    steps: dict[int, StepReport] = {}
    stats: dict[int, StepStats] = {}
    counts: dict[str, int] = {}
    notes: list[str] = []
    # Of each CSV column that has a cell which is no number.
    odd_cells: dict[str, CellTally] = {}
    # The names in a CSV file that has no other line.
    lone_header: list[str] = []
    # As the source file gives them.
    label_names: LabelNames = {}
    media_features: MediaFeatures = {}
    # The files that its lines are of, where the shard has several.
    members: Members = []
    rows_rejected: int = 0
    file_rejected: bool = False
    rejects: str = ""
    # The user's modules that no import statement leads to: a digest by path.
    imports: dict[str, str] = {}

    # False if the shard only looked at its types. Such a record is never stored.
    complete: bool = True
    # Those that the task stored, by the step's index. This is for the flow's process, and is never stored.
    checkpoints: dict[int, Record] = {}

    @property
    def rejected_by_steps(self) -> int:
        """The other rejected rows could not be parsed."""
        return sum(report.rejected for report in self.steps.values())

    def files(self) -> dict[str, int | None]:
        """Every file that it relies on, with its size where that is known."""
        outputs = [*self.outputs.values(), *self.tails.values()]
        blobs = [*self.blobs, self.rejects, *(output.lines for output in outputs)]
        blobs += [stats.sample for stats in self.stats.values()]
        parts: dict[str, int | None] = {p.path: p.bytes for output in outputs for p in output.parts}
        return parts | dict.fromkeys(filter(None, blobs))


class Unsettled(ShardwrightError):
    """A step failed on types that the other shards may yet change."""

    def __init__(self, fault: ShardwrightError, record: Record) -> None:
        super().__init__(fault, record)
        self.fault = fault
        # Holds the typings of the inferences before the step.
        self.record = record

    def __str__(self) -> str:
        return str(self.fault)


def depends_on_types(error: BaseException) -> bool:
    return isinstance(error, StepError | BadRow | CodeError | TooManyBadRows)


def save_record(store: Store, record: Record) -> None:
    body = msgspec.json.encode(record)
    store.replace(layout.record_path(record.key), xxhash.xxh3_64_hexdigest(body).encode() + b"\n" + body)


def load_record(store: Store, key: str) -> Record | None:
    """None if it is missing or damaged: the work is then done again."""
    try:
        checksum, _, body = store.read(layout.record_path(key)).partition(b"\n")
    except FileNotFoundError:
        return None
    if checksum != xxhash.xxh3_64_hexdigest(body).encode():
        return None
    return msgspec.json.decode(body, type=Record)
