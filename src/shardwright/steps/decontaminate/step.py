"""The `decontaminate` step."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import Field

from shardwright.cache.manifest import StepReport
from shardwright.columns.convert import to_values
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import type_name
from shardwright.errors import StepError, printable
from shardwright.job.settings import Positive, Settings, short_for
from shardwright.job.source import Source
from shardwright.job.steps import Names
from shardwright.job.units import counted
from shardwright.steps.base import Batch, StepContext, Workspace, require_columns
from shardwright.steps.decontaminate.examples import Examples, index_examples, strings_in
from shardwright.steps.decontaminate.index import FEWEST_WORDS, Index
from shardwright.steps.reference import ReferenceRows, ReferenceStep

_STRINGS = (pa.string(), pa.large_string())
_INDEXES_KEPT = 4
_indexes: dict[tuple[str, str], tuple[Index, Examples, np.ndarray]] = {}


class DecontaminateSettings(Settings):
    """Drop the rows that share an n-gram of words with an evaluation set."""

    against: Annotated[Source, short_for("paths", str | list[str] | Source)]
    """The evaluation set: any source."""
    columns: Annotated[Names, Field(min_length=1)] | None = None
    """Those of `against` to look for; by default all that hold text."""
    column: str = "text"
    """The column to search."""
    ngram: Annotated[Positive, Field(le=1000)] = 13
    """Words in a row. A shorter example of at least 5 words must be found whole."""


class Decontaminate(ReferenceStep):
    kind = "decontaminate"
    is_slow = True
    settings_type = DecontaminateSettings
    short_for = "against"
    reference_key = "against"

    def __init__(self, settings: DecontaminateSettings, base: Path) -> None:
        self.reference = settings.against
        self._columns = sorted(set(settings.columns or ()))
        self._column, self._ngram = settings.column, settings.ngram
        self.about = f"ngram: {self._ngram}" + f", columns: {', '.join(self._columns)}" * bool(self._columns)

    def fingerprint(self) -> object:
        return [self.reference_digest, self._columns, self._column, self._ngram]

    def make_index(self, rows: Iterable[ReferenceRows], workspace: Workspace) -> Any:
        return index_examples(rows, self._columns, self._ngram, workspace)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, [self._column])
        if not _holds_text(found := schema.field(self._column).type):
            raise StepError(
                f"the column {self._column!r} holds {type_name(found)}, not text. Name another with `column`."
            )
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        index, examples, files = self._loaded(context)
        texts = [
            value if isinstance(value, str) else " ".join(strings_in(value))
            for value in to_values(batch.table[self._column])
        ]
        # Of each row's longest passage, the length above the example's number. Of equals the first wins.
        best = np.zeros(len(batch), np.int64)
        by_file: set[int] = set()
        for hits in index.search(texts, context.tick):
            np.maximum.at(best, hits.texts, (hits.lengths << 32) - hits.examples)
            by_file.update(np.unique(files[hits.examples] * len(batch) + hits.texts).tolist())
        for file, rows in enumerate(np.bincount(np.fromiter(by_file, np.int64) // len(batch)).tolist()):
            if rows:
                context.count(f"hits {file}", rows)
        named = -best & 0xFFFFFFFF
        return [context.drop(batch, best > 0, "contaminated", lambda row: examples.describe(named[row]))]

    def _loaded(self, context: StepContext) -> tuple[Index, Examples, np.ndarray]:
        paths = self.index["passages"], self.index["examples"]
        if paths not in _indexes:
            if len(_indexes) >= _INDEXES_KEPT:
                del _indexes[next(iter(_indexes))]
            examples = msgspec.json.decode(context.asset(paths[1]), type=Examples)
            _indexes[paths] = Index(context.asset(paths[0])), examples, np.array(examples.files, np.int64)
        return _indexes[paths]

    def details(self, report: StepReport) -> dict[str, Any]:
        """Moves the counts of hits, which know a file by its number, into a table."""
        files = self.index["files"]
        table = [
            {"file": file, "examples": counts["examples"], "hits": report.counts.pop(f"hits {number}", 0)}
            for number, (file, counts) in enumerate(files.items())
        ]
        if not (
            short := {file: counts["too_short"] for file, counts in files.items() if counts["too_short"]}
        ):
            return {"table": table}
        where = printable(next(iter(short))) + f" and {counted(len(short) - 1, 'more file')}" * (
            len(short) > 1
        )
        note = (
            f"{counted(sum(short.values()), 'example')} in {where} cannot be looked for, "
            f"with fewer than {min(FEWEST_WORDS, self._ngram)} words"
        )
        return {"table": table, "note": note}


def _holds_text(arrow: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow):
        return _holds_text(arrow.value_type)
    inner = (arrow.field(number).type for number in range(arrow.num_fields))
    return arrow in (*_STRINGS, pa.null(), JSON) or any(map(_holds_text, inner))
