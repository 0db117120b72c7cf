"""The reference engine: the `tokenizers` library, whose version 1 has another interface than 0.23."""

from __future__ import annotations

import os
import re
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.steps.tokens.ragged import Ragged


class _SpecVersion(msgspec.Struct):
    version: str = "1.0"


class Engine:
    """A loaded tokenizer, on one thread. It adds no special tokens, but says which it would add."""

    def __init__(self, spec: bytes, dtype: str) -> None:
        import tokenizers

        self.name = f"tokenizers {tokenizers.__version__}"
        self.is_slow = not hasattr(tokenizers.Tokenizer, "compile")
        self._dtype = np.dtype(dtype)
        if self.is_slow and msgspec.json.decode(spec, type=_SpecVersion).version != "1.0":
            raise ValueError(f"its format needs tokenizers 1.0 or later, and this is {self.name}")
        loaded: Any = tokenizers.Tokenizer.from_str(spec.decode())
        if self.is_slow:
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        else:
            tokenizers.set_max_threads(1)
        self._tokenizer: Any = loaded if self.is_slow else loaded.compile()
        added = loaded.get_added_tokens_decoder() if self.is_slow else self._tokenizer.added_tokens
        # The tokens that are matched in the text before the model runs, with their ids.
        self.added: dict[str, int] = {token.content: number for number, token in added.items()}
        special = sorted((token.content for token in added.values() if token.special), key=len, reverse=True)
        self._special_pattern = "|".join(re.sub(r"([!-/:-@[-^`{-~])", r"\\\1", text) for text in special)

    def token(self, number: int) -> str:
        return self._tokenizer.id_to_token(number) or ""

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def spellings(self, texts: pa.Array | pa.ChunkedArray) -> int:
        """How often `texts` spell a special token."""
        if not self._special_pattern:
            return 0
        return pc.sum(pc.count_substring_regex(texts, self._special_pattern)).as_py() or 0

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that `add_special_tokens` puts before and after a text."""
        sample = f"a 0 {self.token(0)} {self.token(1)}"
        bare = self._tokenizer.encode(sample, add_special_tokens=False).ids
        framed = self._tokenizer.encode(sample).ids
        both = self._tokenizer.encode("").ids
        for cut in range(len(both) + 1):
            if framed == both[:cut] + bare + both[cut:]:
                return both[:cut], both[cut:]
        raise ValueError("its post-processor does more than put tokens before and after a text")

    def encode_batch(self, texts: list[str], split_special: bool = False) -> Ragged:
        if self.is_slow:
            self._tokenizer.encode_special_tokens = split_special
            rows = [row.ids for row in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
            values = np.fromiter(chain.from_iterable(rows), self._dtype)
        else:
            encodings = self._tokenizer.encode_batch(
                texts, add_special_tokens=False, encode_special_tokens=split_special
            )
            rows = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            values = np.concatenate(rows, dtype=self._dtype, casting="unsafe")
        return Ragged(values, np.fromiter(map(len, rows), np.int64, len(rows)))
