"""The `language` step, which asks Compact Language Detector 2."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field

from shardwright.errors import JobError
from shardwright.job.settings import Settings, Similarity
from shardwright.steps.base import Batch, Step, StepContext
from shardwright.steps.measures import Measure
from shardwright.steps.text_steps import require_text, require_web_extra, with_column

UNDETERMINED = "und"
# The detector's codes that are not ISO 639's. `xx` stands for a script alone, and `zzp` for Pig Latin.
_ISO_CODES = {"iw": "he", "jw": "jv", "un": UNDETERMINED, "xx": UNDETERMINED, "zzp": UNDETERMINED}
# The control characters and Unicode's noncharacters, for any of which the detector refuses a text.
_REFUSED = r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{}]".format(
    "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
)


def _as_codes(value: object) -> object:
    """YAML 1.1 reads Norwegian's `no` as false."""
    return [
        "no" if code is False else code for code in (value if isinstance(value, list | tuple) else [value])
    ]


_Codes = Annotated[
    list[str], Field(min_length=1), BeforeValidator(_as_codes, json_schema_input_type=str | list[str])
]


class LanguageSettings(Settings):
    """Add the columns `language` and `language_score`, and drop rows by them."""

    column: str = "text"
    keep: _Codes | None = None
    """The codes of the languages to keep, such as `en`; by default all."""
    min_score: Similarity | None = None
    """The least share of a text that must be in its language."""


class Language(Step):
    kind = "language"
    is_slow = True
    settings_type = LanguageSettings
    short_for = "keep"

    def __init__(self, settings: LanguageSettings, base: Path) -> None:
        self._column, self._min_score = settings.column, settings.min_score
        self._keep = sorted(set(settings.keep or ()))
        about = "The share of the text that is in its main language"
        self.measures = [Measure("language_score", 0, 1, minimum=self._min_score, description=about)]

    def fingerprint(self) -> object:
        return [self._column, self._keep, self._min_score]

    def check(self) -> None:
        require_web_extra(self.kind, "pycld2")
        names = _known_languages()
        for code in self._keep:
            if code not in names.values():
                raise JobError(f"language: {code!r} is not the code of a language. {_hint(code, names)}")

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_text(schema, self._column)
        return _with_results(schema.empty_table(), [], []).schema

    def start(self, context: StepContext) -> None:
        self.check()  # A worker may have other packages than the flow's process.

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        for name in ("language", "language_score"):
            if name in batch.table.schema.names:
                context.note(f"the column {name!r} was replaced. To keep it, rename it before this step.")
        texts = batch.table[self._column].cast(pa.large_binary()).to_pylist()
        codes, scores = map(list, zip(*(_detect(text or b"") for text in texts), strict=True))
        context.count_values("language", codes)
        other = ~np.isin(codes, self._keep or codes)
        context.measure("language_score", np.array(scores)[~other])
        dropped = other | (np.array(scores) < (self._min_score or 0))
        reasons = np.where(other, "other_language", "low_language_score").tolist()
        labelled = batch.holding(_with_results(batch.table, codes, scores))
        return [context.drop(labelled, dropped, reasons, lambda row: f"{codes[row]}, {scores[row]:.2f}")]


def _with_results(table: pa.Table, codes: list[str], scores: list[float]) -> pa.Table:
    table = with_column(table, "language", pa.array(codes, pa.string()))
    return with_column(table, "language_score", pa.array(scores, pa.float64()))


def _detect(text: bytes) -> tuple[str, float]:
    """The main language of UTF-8 text, and the share of the text that is in it."""
    import pycld2

    # Without `bestEffort` it names no language for many a short sentence.
    try:
        languages = pycld2.detect(text, isPlainText=True, bestEffort=True)[2]
    except pycld2.error:
        languages = pycld2.detect(re.sub(_REFUSED, " ", text.decode()), isPlainText=True, bestEffort=True)[2]
    # It lists Chinese once for each of its two scripts.
    percents: dict[str, int] = {}
    for _, found, percent, _ in languages:
        percents[_iso(found)] = percents.get(_iso(found), 0) + percent
    code = max(percents, key=percents.__getitem__)
    return code, 0.0 if code == UNDETERMINED else percents[code] / 100


def _iso(code: str) -> str:
    code = code.partition("-")[0]
    return _ISO_CODES.get(code, code)


def _known_languages() -> dict[str, str]:
    """Their codes, by their English names in lower case."""
    import pycld2

    detected = set(pycld2.DETECTED_LANGUAGES)
    return {name.lower(): _iso(code) for name, code in pycld2.LANGUAGES if name in detected}


def _hint(wrong: str, names: dict[str, str]) -> str:
    """For `EN`, `en-US`, `eng_Latn` and `English`."""
    stem = re.split("[-_]", wrong.lower())[0]
    if _iso(stem) in names.values():
        return f"Did you mean {_iso(stem)!r}?"
    near = [name for name in names if len(stem) > 2 and name.startswith(stem)]
    if near := near or get_close_matches(stem, names, cutoff=0.8):
        return f"Did you mean {names[near[0]]!r} ({near[0].title()})?"
    return f"There are: {', '.join(sorted(set(names.values())))}."
