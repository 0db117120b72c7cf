"""Steps that choose and name columns, and touch no value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from shardwright.cache.manifest import StepReport
from shardwright.columns.labels import LabelNames
from shardwright.errors import JobError, StepError
from shardwright.job.steps import Names
from shardwright.steps.base import Batch, Step, StepContext, require_columns


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


class SelectColumns(Step):
    """Keep these columns, in this order."""

    kind = "select_columns"
    settings_type = Annotated[Names, Field(min_length=1)]

    def __init__(self, names: Sequence[str], base: Path) -> None:
        self._names = list(dict.fromkeys(names))

    def fingerprint(self) -> object:
        return self._names

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._names)
        return pa.schema([schema.field(name) for name in self._names])

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        return [batch.holding(batch.table.select(self._names))]


class RemoveColumns(Step):
    kind = "remove_columns"
    settings_type = Names

    def __init__(self, names: Sequence[str], base: Path) -> None:
        self._names = sorted(set(names))

    def fingerprint(self) -> object:
        return self._names

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._names)
        kept = [field for field in schema if field.name not in self._names]
        if not kept:
            raise StepError("no column would be left")
        return pa.schema(kept)

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        return [batch.holding(batch.table.drop_columns(self._names))]


class RenameColumns(Step):
    """All names change at once, so two columns can swap theirs."""

    kind = "rename_columns"
    settings_type = dict[str, Annotated[str, Field(min_length=1)]]

    def __init__(self, renames: Mapping[str, str], base: Path) -> None:
        self._renames = dict(renames)

    def fingerprint(self) -> object:
        return sorted(self._renames.items())

    def label_names(self, given: LabelNames, report: StepReport) -> LabelNames:
        kept = {name: names for name, names in given.items() if name not in self._renames.values()}
        moved = {new: given[old] for old, new in self._renames.items() if old in given}
        return {name: names for name, names in kept.items() if name not in self._renames} | moved

    def check(self) -> None:
        if (name := _repeated(self._renames.values())) is not None:
            raise JobError(f"rename_columns gives two columns the name {name!r}")

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._renames)
        names = self._new_names(schema)
        if (name := _repeated(names)) is not None:
            raise StepError(f"there is a column {name!r} already. Remove or rename that one first.")
        return pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        return [batch.holding(batch.table.rename_columns(self._new_names(batch.table.schema)))]

    def _new_names(self, schema: pa.Schema) -> list[str]:
        return [self._renames.get(name, name) for name in schema.names]
