"""The `quality` step."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.cache.manifest import StepReport
from shardwright.columns.sizes import spans
from shardwright.errors import StepError
from shardwright.steps.base import Batch, Step, StepContext
from shardwright.steps.measures import Measure
from shardwright.steps.quality.settings import RULE_SETS, QualitySettings
from shardwright.steps.quality.texts import Texts
from shardwright.steps.quality.verdicts import judge
from shardwright.steps.text_steps import require_text, require_web_extra, with_column

# Raise it when the same settings give other rows.
RULES_VERSION = 1
REASON_COLUMN = "quality_reason"
# Text is judged this much at a time, since the rules' arrays take some 40 bytes for each of its bytes.
_CHUNK_BYTES = 1 << 20
# Common in English, and rare in other languages. A text's opening is searched for them.
_ENGLISH = r"(?i)(^|\s)(the|and|that|with|this|you|your|not|from|what|how|which|were|they|it|she|his|my)\s"
_OPENING = 500
_NOT_ENGLISH = "without_common_English_words"


class Quality(Step):
    """Drops a text for the first rule that it fails. C4's rules also remove lines of those that stay."""

    kind = "quality"
    is_slow = True
    settings_type = QualitySettings
    short_for = "rules"

    def __init__(self, settings: QualitySettings, base: Path) -> None:
        self._column, self._drop = settings.column, settings.drop
        self._names, self._limits = list(dict.fromkeys(settings.rules)), settings.limits
        self.about = ", ".join(self._names)
        measures: dict[str, Measure] = {}
        for set_name in self._names:
            for rule in RULE_SETS[set_name].rules:
                # Two sets have the reason `empty`.
                name = f"{rule.reason} ({set_name})" if rule.reason in measures else rule.reason
                measures[name] = rule.as_measure(name, self._limits[rule.reason])
        self.measures = list(measures.values())

    def fingerprint(self) -> object:
        return [RULES_VERSION, self._names, self._column, self._drop, self._limits]

    def check(self) -> None:
        require_web_extra(self.kind, "numba")

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_text(schema, self._column)
        if self._drop:
            return schema
        if REASON_COLUMN in schema.names:
            raise StepError(f"there is a column {REASON_COLUMN!r} already. Rename or remove it first.")
        return schema.append(pa.field(REASON_COLUMN, pa.string()))

    def start(self, context: StepContext) -> None:
        self.check()
        from shardwright.steps.compiled import can_store, load_kernels

        for module in ("word_kernel", "ngram_kernel"):
            load_kernels(f"{__package__}.{module}", context.tick)
        if not can_store():
            context.note(
                "every worker compiles the rules, which takes seconds, since numba has no folder to store "
                "them in. Set NUMBA_CACHE_DIR to one."
            )

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        sizes = pc.binary_length(batch.table[self._column].cast(pa.large_string())).fill_null(0).to_numpy()
        # An empty text takes memory too.
        chunks = spans(sizes + 8, _CHUNK_BYTES)
        return [self._judge(batch.slice(start, stop), context) for start, stop in chunks]

    def details(self, report: StepReport) -> dict[str, Any]:
        if 2 * (others := report.counts.get(_NOT_ENGLISH, 0)) <= report.rows_in:
            return {}
        note = (
            f"{others / report.rows_in:.0%} of the texts do not look like English prose, and these rules "
            "suit nothing else: they drop good text in other languages. Put language: {keep: [en]} before "
            "this step, or leave it out for such text."
        )
        return {"notes": [note]}

    def _judge(self, batch: Batch, context: StepContext) -> Batch:
        context.tick()
        column = batch.table[self._column]
        texts = Texts(column.cast(pa.large_string()).combine_chunks().fill_null(""))
        verdicts = judge(texts, [RULE_SETS[name] for name in self._names], self._limits)
        for measure, values in zip(self.measures, verdicts.values, strict=True):
            context.measure(measure.name, values)
        openings = Texts(pc.utf8_slice_codeunits(texts.strings, 0, _OPENING))
        context.count(_NOT_ENGLISH, int((~openings.matches(_ENGLISH) & ~texts.is_empty).sum()))
        table = batch.table
        if column.null_count < len(column):
            cleaned = pc.if_else(column.is_valid(), verdicts.strings, None)
            table = with_column(table, self._column, cleaned.cast(column.type))
        if self._drop:
            return context.drop(
                batch.holding(table), verdicts.failed >= 0, verdicts.reasons, verdicts.explain
            )
        context.count_values(REASON_COLUMN, verdicts.reasons)
        return batch.holding(table.append_column(REASON_COLUMN, verdicts.reasons))
