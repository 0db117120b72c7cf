"""The `encode_labels` step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from shardwright.cache.manifest import StepReport
from shardwright.columns.labels import LabelNames, is_list
from shardwright.columns.type_names import type_name
from shardwright.errors import JobError, StepError, excerpt
from shardwright.job.settings import Settings
from shardwright.steps.base import (
    Batch,
    GlobalFilter,
    Removals,
    ShardHashes,
    Step,
    StepContext,
    TaskRunner,
    Workspace,
    require_columns,
)

# Found names pass through the flow's process and stand in the manifest.
MAX_FOUND_NAMES = 100_000
_MAX_FOUND_CHARACTERS = 1 << 23
_NAMES_SHOWN = 10
_LABEL_TYPES = (pa.string(), pa.large_string(), pa.bool_(), pa.null())


class EncodeLabelsSettings(Settings):
    """Replace the labels in a column by integers, and keep their names."""

    column: str = "label"
    names: Annotated[list[str | bool | int], Field(min_length=1)] | None = None
    """The labels that become 0, 1 and so on; by default the sorted values of all splits."""


class EncodeLabels(Step):
    """With `names` in the job. Without, `from_settings` makes an `EncodeFoundLabels` instead."""

    kind = "encode_labels"
    settings_type = EncodeLabelsSettings
    short_for = "column"

    @classmethod
    def from_settings(cls, settings: EncodeLabelsSettings, base: Path) -> Step:
        return (cls if settings.names else EncodeFoundLabels)(settings, base)

    def __init__(self, settings: EncodeLabelsSettings, base: Path) -> None:
        self._column = settings.column
        self._names = [
            str(name).lower() if isinstance(name, bool) else str(name) for name in settings.names or ()
        ]
        for name, count in Counter(self._names).items():
            if count > 1:
                raise JobError(f"encode_labels: names has {name!r} twice.")

    def fingerprint(self) -> object:
        return [self._column, self._names]

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        return given | {self._column: self._names}

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, [self._column])
        found = schema.field(self._column).type
        item = found.value_type if is_list(found) else found
        item = item.value_type if pa.types.is_dictionary(item) else item
        if item not in _LABEL_TYPES and not pa.types.is_integer(item):
            raise StepError(
                f"the column {self._column!r} holds {type_name(found)}, not text, integers or lists of them. "
                "Name another with `column`, or read it as string with source.types."
            )
        encoded = pa.field(self._column, pa.list_(pa.int64()) if is_list(found) else pa.int64())
        return schema.set(schema.get_field_index(self._column), encoded)

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        column = batch.table[self._column]
        labels, names = _labels(column), self._names
        known, first = names, 0
        if pa.types.is_integer(labels.type) and not all(name.lstrip("-").isdecimal() for name in names):
            # They are numbered already, and only get their names. `datasets` writes -1 for no label.
            known, first = [str(number) for number in range(-1, len(names))], -1
        numbers = _positions(labels, known)
        unknown = np.flatnonzero(pc.and_(numbers.is_null(), labels.is_valid()).to_numpy())
        rows = np.searchsorted(_offsets(column), unknown, "right") - 1 if is_list(column.type) else unknown
        usable = np.ones(len(batch), np.bool_)
        for row, place in zip(rows.tolist(), unknown.tolist(), strict=True):
            if usable[row]:
                usable[row] = False
                context.reject(batch, row, self._unknown(labels[place].as_py()))
        context.count("null_labels", column.null_count)
        return [self._holding(batch, pc.add(numbers, first)).keep(usable)]

    def _unknown(self, label: object) -> str:
        text, names = excerpt(str(label)), self._names
        near = get_close_matches(text, names, n=1) if len(names) > _NAMES_SHOWN else names
        hint = f" ({'the nearest is ' * (len(names) > _NAMES_SHOWN)}{', '.join(map(repr, near))})"
        return f"the label {text!r} in column {self._column!r} is none of `names`{hint if near else ''}"

    def _holding(self, batch: Batch, numbers: pa.ChunkedArray) -> Batch:
        """`batch` with `numbers` in the places of its labels."""
        column = batch.table[self._column].combine_chunks()
        encoded = numbers.combine_chunks()
        if is_list(column.type):
            offsets = pa.array(_offsets(column), pa.int32())
            encoded = pa.ListArray.from_arrays(offsets, encoded, mask=column.is_null())
        index = batch.table.schema.get_field_index(self._column)
        return batch.holding(batch.table.set_column(index, self._column, encoded))


class EncodeFoundLabels(EncodeLabels, GlobalFilter):
    """Each shard collects its labels. They are numbered in the next stage, when all are known."""

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        names = report.details.get("names")
        # Integers that had names keep them.
        earlier = {str(number): name for number, name in enumerate(given.get(self._column, ()))}
        names = [earlier.get(name, name) for name in names or ()]
        return given | {self._column: names} if names else given

    def enter_preview(self) -> str:
        return "encode_labels has no `names`, so a full run may give the labels other numbers"

    def start(self, context: StepContext) -> None:
        self._found: set[Any] = set()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        column = batch.table[self._column]
        self._found.update(_labels(column).unique().drop_null().to_pylist())
        self._check_size(self._found)
        context.count("null_labels", column.null_count)
        return [batch]

    def summarize(self, context: StepContext) -> Any:
        return sorted(self._found)

    def compare(self, shards: Sequence[ShardHashes], runner: TaskRunner) -> Removals:
        found = {label for shard in shards for label in shard.summary}
        self._check_size(found)
        names = [str(label).lower() if isinstance(label, bool) else str(label) for label in sorted(found)]
        details: dict[str, Any] = {"names": names}
        spellings: dict[str, str] = {}
        for name in names:
            if (other := spellings.setdefault(name.strip().casefold(), name)) != name:
                details["note"] = (
                    f"{excerpt(other)!r} and {excerpt(name)!r} in column {self._column!r} count as two "
                    "labels. If they are one, lower and trim the column in an `add` step; if not, set names."
                )
        return Removals([names] * len(shards), details=details)

    def removed_rows(self, removal: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        return {}

    def after_comparison(self, batch: Batch, removal: Any) -> Batch:
        return self._holding(batch, _positions(_labels(batch.table[self._column]), removal))

    def _check_size(self, found: set[Any]) -> None:
        if len(found) > MAX_FOUND_NAMES or sum(len(str(label)) for label in found) > _MAX_FOUND_CHARACTERS:
            raise StepError(
                f"the column {self._column!r} has more than {MAX_FOUND_NAMES:,} different values, or more "
                f"than {_MAX_FOUND_CHARACTERS:,} characters of them. If they are labels, set `names`."
            )


def _labels(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The labels of all rows, end to end."""
    labels = pc.list_flatten(column) if is_list(column.type) else column
    return labels.cast(labels.type.value_type) if pa.types.is_dictionary(labels.type) else labels


def _offsets(lists: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Where each row's labels start among all, and last their number."""
    return np.concatenate([[0], np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())])


def _positions(labels: pa.ChunkedArray, names: Sequence[str]) -> pa.ChunkedArray:
    """Null for a label that is none of `names`."""
    return pc.index_in(labels.cast(pa.large_string()), pa.array(names, pa.large_string())).cast(pa.int64())
