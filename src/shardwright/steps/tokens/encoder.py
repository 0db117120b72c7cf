"""One shard's texts to ids: by the fast engine where there is one, with a sample checked by the reference."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.columns.sizes import spans
from shardwright.errors import StartShardAgain
from shardwright.steps.tokens.engine import Engine
from shardwright.steps.tokens.fast_engine import FastEngine, TokenSizes
from shardwright.steps.tokens.ragged import Ragged

# The reference needs up to a few hundred bytes for each token of a call.
CALL_CHARACTERS = 1 << 19
# How far from a cut a long text is checked to tokenize the same.
_CONTEXT = 1024
_CUTS_TRIED = 32
_WORD_END = re.compile(r"(?<=\w)(?=\W)")
# The sample is this many characters at the start of a shard, and then this share. The reference takes
# 20 to 50 times as long for a character.
_FIRST_SAMPLE = 8192
_SAMPLE_SHARE = 1 / 1000


class Encoder:
    def __init__(
        self,
        reference: Engine,
        fast: FastEngine | None,
        split_special: bool,
        tick: Callable[[], None],
        on_difference: Callable[[], None],
    ) -> None:
        """If the engines differ, it calls `on_difference` and raises StartShardAgain."""
        self.reference = reference
        self.name = (fast or reference).name
        self._fast, self._split_special = fast, split_special
        self._tick, self._on_difference = tick, on_difference
        self._characters_to_check: float = _FIRST_SAMPLE
        self._random = random.Random(0)

    @property
    def token_sizes(self) -> TokenSizes | None:
        return self._fast.token_sizes if self._fast else None

    def encode_all(self, texts: list[str]) -> Ragged:
        """For one or more texts of any length."""
        # Outside ASCII, a character may be several tokens.
        sizes = np.array([len(text) * (1 if text.isascii() else 3) + 1 for text in texts], np.int64)
        return Ragged.join(
            [
                Ragged.of([self.encode(texts[start])]) if stop - start == 1 else self._call(texts[start:stop])
                for start, stop in spans(sizes, CALL_CHARACTERS)
            ]
        )

    def encode(self, text: str) -> NDArray[Any]:
        """For one text of any length."""

        def ids(start: int, stop: int) -> NDArray[Any]:
            return self._call([text[start:stop]]).values

        pieces = []
        # Each piece starts with the end of the one before, whose ids are dropped: a tokenizer
        # treats the start of a text specially.
        start = repeated = 0
        target = CALL_CHARACTERS
        while target < len(text):
            for cut in _word_ends(text, target):
                before = ids(cut - _CONTEXT, cut)
                if np.array_equal(before, ids(cut - _CONTEXT, cut + _CONTEXT)[: len(before)]):
                    pieces.append(ids(start, cut)[repeated:])
                    start, repeated, target = cut - _CONTEXT, len(before), cut
                    break
            target += CALL_CHARACTERS
        return np.concatenate([*pieces, ids(start, len(text))[repeated:]])

    def _call(self, texts: list[str]) -> Ragged:
        self._tick()
        if self._fast is None:
            return self.reference.encode_batch(texts, self._split_special)
        rows = self._fast.encode_batch(texts, self._split_special)
        if rows is not None:
            self._check_sample(self._fast, texts, rows)
            return rows
        if len(texts) == 1:
            return self.reference.encode_batch(texts, self._split_special)
        return Ragged.join([self._call([text]) for text in texts])

    def _check_sample(self, fast: FastEngine, texts: Sequence[str], rows: Ragged) -> None:
        self._characters_to_check += sum(map(len, texts)) * _SAMPLE_SHARE
        if self._characters_to_check <= 0:
            return
        offsets = rows.offsets()
        for index in self._random.sample(range(len(texts)), min(len(texts), 64)):
            text, ids = texts[index], rows.values[offsets[index] : offsets[index + 1]]
            if len(text) > _FIRST_SAMPLE:
                start = self._random.randrange(len(text) - _FIRST_SAMPLE)
                text = text[start : start + _FIRST_SAMPLE]
                if (excerpt := fast.encode_batch([text], self._split_special)) is None:
                    continue
                ids = excerpt.values
            if not np.array_equal(ids, self.reference.encode_batch([text], self._split_special).values):
                self._on_difference()
                raise StartShardAgain(f"{fast.name} and {self.reference.name} give different ids")
            self._characters_to_check -= len(text) + 1
            if self._characters_to_check <= 0:
                break


def _word_ends(text: str, start: int) -> Iterator[int]:
    matches = _WORD_END.finditer(text, start, start + CALL_CHARACTERS)
    return (match.start() for match in islice(matches, _CUTS_TRIED))
