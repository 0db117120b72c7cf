"""The `mix` step."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from shardwright.cache.blobs import BlobWriter
from shardwright.columns.labels import is_list
from shardwright.columns.type_names import type_name
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Settings, Whole
from shardwright.job.source import DEFAULT_SPLIT, SOURCE_COLUMN
from shardwright.steps.base import (
    Batch,
    GlobalFilter,
    Removals,
    ShardHashes,
    StepContext,
    TaskRunner,
    Workspace,
    require_columns,
)
from shardwright.steps.mix.budgets import check_group_count, rows_left_out, spend_budgets
from shardwright.steps.mix.choice import ROW
from shardwright.steps.tokens.output import IDS

_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_COUNT = re.compile(r"((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e\+?\d\d?)?) ?([kmbt]?)")


def _parse_count(value: object) -> int:
    match = _COUNT.fullmatch(str(value).strip().lower())
    if not match or (count := Decimal(match[1]) * _FACTORS[match[2]]) != int(count):
        raise ValueError(f"{value!r} is not a number of tokens, such as 5000, 250k, 50M, 1.5B or 2T")
    return int(count)


def _names_as_text(budgets: object) -> object:
    """A group may be a number, true, false or null, and is known by its spelling."""
    if not isinstance(budgets, dict):
        return budgets
    spelt = {None: "null", True: "true", False: "false"}
    return {
        spelt[name] if name is None or isinstance(name, bool) else str(name): budget
        for name, budget in budgets.items()
    }


_Tokens = Annotated[int, BeforeValidator(_parse_count, json_schema_input_type=float | str)]


class MixSettings(Settings):
    """Give each group of train a number of tokens, by leaving rows out or repeating them."""

    tokens: Annotated[dict[str, _Tokens], Field(min_length=1), BeforeValidator(_names_as_text)]
    """Each group's budget, such as {web: 8B, books: 2B}. A group with none is kept whole."""
    by: str = SOURCE_COLUMN
    """The column whose values are the groups."""
    seed: Whole = 0


class Mix(GlobalFilter):
    """Each shard only stores its rows' groups and lengths. The budgets apply from the comparison on."""

    kind = "mix"
    settings_type = MixSettings
    reason = "over_budget"
    repeats_rows = True

    def __init__(self, settings: MixSettings, base: Path) -> None:
        self._budgets, self._by, self._seed = settings.tokens, settings.by, settings.seed
        self.about = f"by: {self._by}"

    def fingerprint(self) -> object:
        return [self._by, [(name, str(budget)) for name, budget in self._budgets.items()], str(self._seed)]

    def shard_fingerprint(self) -> object:
        return [self._by]

    def check(self) -> None:
        if self._by == SOURCE_COLUMN and self.source_names:
            for name in self._budgets:
                if name not in self.source_names:
                    raise JobError(
                        f"mix: there is no source {name!r}. There are: {', '.join(self.source_names)}."
                    )

    def enter_preview(self) -> str:
        self._budgets = {}
        return "mix needs all the rows, so a preview shows them without its budgets"

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        if IDS not in schema.names:
            raise StepError(f"there is no column {IDS!r}. Put a tokenize or chat step before mix.")
        if not is_list(ids := schema.field(IDS).type) and ids != pa.null():
            raise StepError(f"the column {IDS!r} holds {type_name(ids)}, not lists of tokens.")
        if self._by == SOURCE_COLUMN and self._by not in schema.names:
            raise StepError(
                f"there is no column {SOURCE_COLUMN!r}, which the rows of named `sources` have in the job's "
                "steps up to pack. Put mix there, or name the column of the groups as `by`."
            )
        require_columns(schema, [self._by])
        found = schema.field(self._by).type
        held = found.value_type if pa.types.is_dictionary(found) else found
        is_number = pa.types.is_integer(held) or pa.types.is_floating(held) or pa.types.is_date(held)
        if not is_number and held not in (pa.string(), pa.large_string(), pa.bool_(), pa.null()):
            raise StepError(
                f"the column {self._by!r} holds {type_name(found)}, not names or numbers of groups. "
                "Make such a column in an `add` step, and name that as `by`."
            )
        return schema

    def start(self, context: StepContext) -> None:
        self._blob: BlobWriter | None = None
        self._codes: dict[str, int] = {}
        self._rows, self._tokens = Counter[str](), Counter[str]()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        if batch.split != DEFAULT_SPLIT:
            return [batch]
        groups = (
            batch.table[self._by].cast(pa.string()).fill_null("null").combine_chunks().dictionary_encode()
        )
        names, indices = groups.dictionary.to_pylist(), groups.indices.to_numpy()
        codes = np.array([self._codes.setdefault(name, len(self._codes)) for name in names])
        check_group_count(len(self._codes), self._by)
        rows = np.zeros(len(batch), ROW)
        rows["group"] = codes[indices]
        if (ids := batch.table[IDS]).type != pa.null():
            rows["tokens"] = np.concatenate([own.value_lengths().fill_null(0) for own in ids.chunks])
        self._blob = self._blob or context.new_blob()
        self._blob.write(rows.tobytes())
        for totals, weights in ((self._rows, None), (self._tokens, rows["tokens"])):
            totals.update(dict(zip(names, map(int, np.bincount(indices, weights)), strict=True)))
        return [batch]

    def summarize(self, context: StepContext) -> Any:
        groups = [(name, self._rows[name], self._tokens[name]) for name in self._codes]
        return {"path": context.keep_blob(self._blob) if self._blob else "", "groups": groups}

    def compare(self, shards: Sequence[ShardHashes], runner: TaskRunner) -> Removals:
        if not self._budgets:
            return Removals([None] * len(shards))
        return spend_budgets(self._budgets, self._by, self._seed, shards, runner)

    def removed_rows(self, removal: Any, workspace: Workspace) -> Mapping[str, NDArray[np.int64]]:
        return {DEFAULT_SPLIT: rows_left_out(removal, workspace)}
