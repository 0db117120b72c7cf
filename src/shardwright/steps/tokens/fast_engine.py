"""Text to ids with fastokens, for the kinds of tokenizer on which it is shown to agree with `tokenizers`.

To add a kind, add it here and to tests/tokens/test_fast_engine.py, which compares the two.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwright.steps.tokens.families import Json, parts_of
from shardwright.steps.tokens.ragged import Ragged

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# The regular expressions by which each family cuts a text into words.
SPLITS = {
    "Llama 3": [rf"{_ENDINGS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "Qwen 2": [rf"{_ENDINGS}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "Qwen 3.5": [
        rf"{_ENDINGS}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ],
    "Tekken": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
        rf"|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ],
    "o200k": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ],
    "DeepSeek V3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}
# Ignoring case, `tokenizers` takes this long s for the s of 's, and fastokens does not.
_LONG_S = "\u017f"
# A vocabulary spells each byte as one character, up to this one.
_LAST_BYTE_SYMBOL = "\u0143"


class _Model(msgspec.Struct):
    vocab: msgspec.Raw
    merges: msgspec.Raw = msgspec.Raw()
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    byte_fallback: bool | None = None


class _Spec(msgspec.Struct):
    model: _Model
    version: str = "1.0"
    normalizer: Json | None = None
    pre_tokenizer: Json | None = None
    added_tokens: list[Json] = []


def is_tested_kind(spec: bytes) -> bool:
    """Whether this tokenizer.json is byte-level BPE with one of the tested ways to cut words."""
    try:
        found = msgspec.json.decode(spec, type=_Spec)
    except msgspec.ValidationError:
        return False
    model = found.model
    *splits, last = parts_of(found.pre_tokenizer) or [{}]
    if last.get("use_regex", True):
        cuts_words = splits in ([], [{"type": "Digits", "individual_digits": True}])
    else:
        cuts_words = any(splits == list(map(_split, patterns)) for patterns in SPLITS.values())
    return (
        found.version == "1.0"
        and bool(model.merges)
        and not (model.continuing_subword_prefix or model.end_of_word_suffix or model.byte_fallback)
        and parts_of(found.normalizer) in ([], [{"type": "NFC"}], [{"type": "Sequence", "normalizers": []}])
        and last.get("type") == "ByteLevel"
        and cuts_words
        and not (splits and last.get("add_prefix_space"))
        and not any(token.get("single_word") for token in found.added_tokens)
    )


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


@dataclass(frozen=True, slots=True)
class TokenSizes:
    # How much text each id stands for. It is too much for any text where that is not known.
    in_bytes: NDArray[np.int64]
    # Whether the text is brought to NFC first.
    normalizes: bool


class FastEngine:
    """A loaded tokenizer, on one thread. Making one raises ValueError if fastokens does not take it."""

    def __init__(self, spec: bytes, dtype: str) -> None:
        from importlib.metadata import version

        import fastokens  # type: ignore[import-untyped]

        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        self.name = f"fastokens {version('fastokens')}"
        self._tokenizer: Any = fastokens.Tokenizer.from_json_str(spec.decode())
        self._spec, self._dtype = spec, np.dtype(dtype)

    @cached_property
    def token_sizes(self) -> TokenSizes | None:
        """None if the tokenizer adds to a text."""
        spec = msgspec.json.decode(self._spec, type=_Spec)
        if parts_of(spec.pre_tokenizer)[-1].get("add_prefix_space"):
            return None
        vocab = msgspec.json.decode(spec.model.vocab, type=dict[str, int])
        sizes = dict(zip(vocab.values(), map(len, vocab), strict=True))
        for token in spec.added_tokens:
            text = token["content"]
            is_also_bytes = text in vocab and not text.isascii() and max(text) <= _LAST_BYTE_SYMBOL
            sizes[token["id"]] = 1 << 32 if is_also_bytes else len(text.encode())
        in_bytes = np.zeros(max(sizes) + 1, np.int64)
        in_bytes[list(sizes)] = list(sizes.values())
        return TokenSizes(in_bytes, normalizes=spec.normalizer is not None)

    def encode_batch(self, texts: list[str], split_special: bool) -> Ragged | None:
        """None if one of the texts is for `tokenizers`, such as one with a byte that has no token."""
        if any(_LONG_S in text and f"'{_LONG_S}" in text for text in texts):
            return None
        try:
            ids, offsets = self._tokenizer.encode_batch_flat(texts, False, split_special)
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException:  # A Rust panic is no Exception.
            return None
        return Ragged(np.frombuffer(ids, "<u4").astype(self._dtype), np.diff(np.frombuffer(offsets, "<i8")))
