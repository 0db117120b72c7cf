"""Show token ids as the text that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from shardwright.cache.blobs import read_checked
from shardwright.cache.findings import StepFindings
from shardwright.cache.sampled_rows import CUT_MARK, short_text
from shardwright.cache.store import Store
from shardwright.steps.tokens.engine import Engine
from shardwright.steps.tokens.output import IDS

_MOST_TOKENS = 300


class TokenDecoder:
    """Does nothing unless one tokenizer made all the ids, the cache still has it, and it loads here."""

    def __init__(self, store: Store, findings: Sequence[StepFindings]) -> None:
        self._engine = None
        paths = {found.tokenizer for found in findings if found.tokenizer}
        if len(paths) == 1:
            with suppress(FileNotFoundError, ValueError):
                self._engine = Engine(read_checked(store, paths.pop()), "uint32")

    def text_of(self, value: object) -> dict[str, str]:
        """A column to show beside `input_ids`, into which a later step may have put anything."""
        if self._engine is None or not isinstance(value, list):
            return {}
        ids = [item for item in value[:_MOST_TOKENS] if isinstance(item, int) and 0 <= item < 2**32]
        text = short_text(self._engine.decode(ids))
        cut = CUT_MARK if len(ids) < len(value) and not text.endswith(CUT_MARK) else ""
        return {f"{IDS} as text": text + cut} if ids else {}
