"""Move shares of `train` to other splits, by a hash of each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from shardwright.job.settings import Settings, Whole
from shardwright.job.source import DEFAULT_SPLIT, SOURCE_COLUMN, SplitName
from shardwright.job.steps import Names
from shardwright.job.units import parse_share_or_count
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.hashing import hash_column, hash_rows, hash_text, mix

# Where a row lies is no part of it: a copy in another file must fall into the same split.
_ORIGIN = ("_file", "_line")


def parse_percent(value: object) -> object:
    return parse_share_or_count(value) if isinstance(value, str) and value.endswith("%") else value


_Fraction = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[_Fraction, BeforeValidator(parse_percent, json_schema_input_type=_Fraction | str)]


def _describe_shares(schema: dict[str, Any]) -> None:
    """pydantic's JSON Schema leaves out the type of the extra keys."""
    schema["additionalProperties"] = TypeAdapter(Share).json_schema()


class SplitSettings(Settings):
    """Move shares of `train` to other splits. Every other key names a split and its share."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_describe_shares)
    __pydantic_extra__: dict[SplitName, Share] = Field(init=False)

    by: Names | None = None
    """The column whose hash decides; by default the whole row."""
    seed: Whole = 0

    @property
    def shares(self) -> dict[str, float]:
        return dict(self.__pydantic_extra__)

    @model_validator(mode="after")
    def _shares_leave_a_rest(self) -> Self:
        if not self.shares:
            raise ValueError("name a split and its share, such as validation: 0.01")
        if "train" in self.shares:
            raise ValueError("train keeps what the other splits leave: give only their shares")
        if sum(self.shares.values()) >= 1:
            raise ValueError("the shares add up to 1 or more, which leaves nothing for train")
        return self


class Split(Step):
    """A row's split depends on nothing but the row, the seed and the shares.

    Each split draws by its own name from the rows that those before it left. So adding one at the
    end moves no row of the others, and a second split step is independent of the first.
    """

    kind = "split"
    settings_type = SplitSettings

    def __init__(self, settings: SplitSettings, base: Path) -> None:
        self._shares = settings.shares
        self._by = list(dict.fromkeys(settings.by or ()))
        self._seed = settings.seed

    def fingerprint(self) -> object:
        return [
            list(self._shares.items()),
            self._by,
            str(self._seed),
            *[SOURCE_COLUMN] * bool(self.source_names),
        ]

    def new_splits(self) -> Sequence[str]:
        return list(self._shares)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._by)
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        if batch.split != DEFAULT_SPLIT:
            return [batch]
        hashes = row_hashes(batch.table, self._by, has_sources=bool(self.source_names))
        staying, share_left = np.ones(len(batch), np.bool_), 1.0
        moved = []
        for name, share in self._shares.items():
            taken = staying & draw(hashes, f"{self._seed}/{name}", share / share_left)
            moved.append(Batch(batch.table, batch.lines, name).keep(taken))
            staying &= ~taken
            share_left -= share
        return [part for part in (batch.keep(staying), *moved) if len(part)]


def row_hashes(table: pa.Table, by: Sequence[str], *, has_sources: bool) -> NDArray[np.uint64]:
    """Of the columns `by`, or if there are none, of the whole row."""
    # Text is read, since one `007` in a new CSV file turns a column of numbers into text.
    if len(by) == 1:
        return hash_column(table[by[0]], read_text=True)[:, 0]
    origin = (*_ORIGIN, SOURCE_COLUMN) if has_sources else _ORIGIN
    names = by or [name for name in table.schema.names if name not in origin]
    return hash_rows(table.select(names) if names else table, read_text=True)[:, 0]


def draw(hashes: NDArray[np.uint64], seed: str, share: float) -> NDArray[np.bool_]:
    """Chooses that share of the rows. Draws with different seeds are independent."""
    return mix(hashes + hash_text(seed)[0]) >> np.uint64(11) < int(share * 2**53)
