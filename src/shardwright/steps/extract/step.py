"""Replace a column of HTML by the pages' main text."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable
from html import unescape
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from shardwright.job.settings import Settings
from shardwright.steps.base import Batch, Step, StepContext
from shardwright.steps.extract.engines import ENGINES
from shardwright.steps.text_steps import is_bytes, require_text, require_web_extra, with_column


class ExtractSettings(Settings):
    """Replace HTML by its main text, in the column `text`. A page with none is dropped."""

    column: str = "html"
    engine: Literal["resiliparse", "trafilatura"] = "resiliparse"
    """trafilatura keeps less boilerplate and less text, and is several times slower."""


class Extract(Step):
    kind = "extract"
    is_slow = True
    settings_type = ExtractSettings

    def __init__(self, settings: ExtractSettings, base: Path) -> None:
        self._column, self._engine = settings.column, settings.engine

    def fingerprint(self) -> object:
        return [self._column, self._engine]

    def check(self) -> None:
        require_web_extra(self.kind, "numba", "resiliparse", self._engine)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_text(schema, self._column, or_bytes=True)
        if self._has_other_text(schema):
            require_text(schema, "text")
        return self._with_texts(schema.empty_table(), []).schema

    def start(self, context: StepContext) -> None:
        self.check()  # A worker may have other packages than the flow's process.
        from shardwright.steps.compiled import load_kernels

        load_kernels("shardwright.steps.extract.markup_kernel", context.tick)

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        pages = batch.table[self._column]
        given = batch.table["text"] if self._has_other_text(batch.table.schema) else pa.nulls(len(batch))
        texts, limits = [], []
        for page, earlier in zip(pages.cast(pa.large_binary()), given, strict=True):
            context.tick()
            if page.is_valid:
                if earlier.is_valid:
                    context.note("the column 'text' was replaced. To keep it, rename it before this step.")
                text, limit = self._extract(_as_utf8(page.as_py()) if is_bytes(pages.type) else page.as_py())
            else:
                # A row of a WET file has its text already.
                text, limit = earlier.as_py() or "", None
            texts.append(text)
            limits.append(limit)
        dropped = np.array([not text.strip() for text in texts])
        too_complex = np.array([limit is not None for limit in limits])
        reasons = np.where(too_complex, "too_complex", "no_text").tolist()
        kept = context.drop(batch, dropped, reasons, lambda row: limits[row] or "")
        texts = list(compress(texts, ~dropped))
        return [kept.holding(self._with_texts(kept.table, texts))]

    def _extract(self, page: bytes) -> tuple[str, str | None]:
        """The text, or the limit that the page is past."""
        from shardwright.steps.extract.markup_kernel import measure_markup, passed_limit

        # To a parser, a byte order mark is text, which ends the page's head.
        page = page.removeprefix(BOM_UTF8)
        depth, names, stray_texts = measure_markup(page)
        if limit := passed_limit(depth, names, stray_texts):
            return "", limit
        # A crawl holds plain text too, whose lines an engine would join.
        text = ENGINES[self._engine](page) if depth else unescape(page.decode())
        return (
            ("", f"it is too deep or too large for {self._engine}") if text is None else (text.strip(), None)
        )

    def _has_other_text(self, schema: pa.Schema) -> bool:
        return self._column != "text" and "text" in schema.names

    def _with_texts(self, table: pa.Table, texts: list[str]) -> pa.Table:
        table = with_column(table, "text", pa.array(texts, pa.string()))
        return table if self._column == "text" else table.drop_columns(self._column)


def _as_utf8(page: bytes) -> bytes:
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    # As in a browser, a byte order mark outranks the page's `<meta>`.
    encoding = detect_encoding(page, max_len=len(page), from_html_meta=not page.startswith(BOM_UTF8))
    return bytes_to_str(page, encoding or "utf-8", errors="replace").encode()
