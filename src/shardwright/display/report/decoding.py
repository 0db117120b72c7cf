"""Show token ids as the text that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from shardwright.cache.blobs import read_checked
from shardwright.cache.findings import StepFindings
from shardwright.cache.sampled_rows import CUT_MARK, short_text
from shardwright.cache.store import Store
from shardwright.steps.tokens.output import IDS

_MOST_TOKENS = 300


class TokenDecoder:
    """Does nothing unless one tokenizer made all the ids, and the cache still has it."""

    def __init__(self, store: Store, findings: Sequence[StepFindings]) -> None:
        self._tokenizer = None
        paths = {found.tokenizer for found in findings if found.tokenizer}
        if len(paths) == 1:
            from tokenizers import Tokenizer

            with suppress(FileNotFoundError):
                self._tokenizer = Tokenizer.from_buffer(read_checked(store, paths.pop()))

    def text_of(self, value: object) -> dict[str, str]:
        """A column to show beside `input_ids`, into which a later step may have put anything."""
        if self._tokenizer is None or not isinstance(value, list):
            return {}
        ids = [item for item in value[:_MOST_TOKENS] if isinstance(item, int) and 0 <= item < 2**32]
        text = short_text(self._tokenizer.decode(ids, skip_special_tokens=False))
        cut = CUT_MARK if len(ids) < len(value) and not text.endswith(CUT_MARK) else ""
        return {f"{IDS} as text": text + cut} if ids else {}
