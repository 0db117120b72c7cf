"""From spans of a text to a mask over its tokens, without offsets, which the faster engines lack."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.tokens.encoder import Encoder
from shardwright.steps.tokens.engine import Engine
from shardwright.steps.tokens.ragged import Ragged

Spans = Sequence[tuple[int, int]]


def mask_rows(encoder: Encoder, texts: Sequence[str], ids: Ragged, spans: Sequence[Spans]) -> Ragged:
    """1 for each of a text's `ids` that overlaps one of its `spans`, which are in order."""
    mask, offsets = np.zeros(len(ids.values), np.int8), ids.offsets().tolist()
    sizes = encoder.token_sizes
    # Where each token starts, in the bytes of all the texts.
    starts = np.zeros(len(mask) + 1, np.int64)
    if sizes is not None:
        np.cumsum(sizes.in_bytes.take(ids.values), out=starts[1:])
    row_starts = starts[offsets].tolist()
    edges = []
    for row, (text, own) in enumerate(zip(texts, spans, strict=True)):
        # A text that the tokenizer changes, or takes something from, is not the sum of its tokens.
        if (
            sizes is not None
            and row_starts[row + 1] - row_starts[row] == len(text.encode())
            and (not sizes.normalizes or unicodedata.is_normalized("NFC", text))
        ):
            edges += _byte_spans(text, own, row_starts[row])
        else:
            first, last = offsets[row : row + 2]
            mask[first:last] = _mask_by_encoding(encoder, text, ids.values[first:last], own)
    firsts, lasts = np.searchsorted(starts, edges[::2], "right") - 1, np.searchsorted(starts, edges[1::2])
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        mask[first:last] = 1
    return Ragged(mask, ids.lengths)


def _byte_spans(text: str, spans: Spans, byte: int) -> list[int]:
    """The start and the stop of each span that is not empty, for a text that starts at `byte`."""
    edges = [edge for start, stop in spans if start < stop for edge in (start, stop)]
    if text.isascii():
        return [byte + edge for edge in edges]
    character = 0
    for index, edge in enumerate(edges):
        byte += len(text[character:edge].encode()) - len(text[edge:character].encode())
        edges[index], character = byte, edge
    return edges


def _mask_by_encoding(encoder: Encoder, text: str, ids: NDArray[Any], spans: Spans) -> NDArray[np.int8]:
    """For any tokenizer: the text is tokenized up to each edge of a span."""
    engine = encoder.reference
    mask = np.zeros(len(ids), np.int8)
    # The text from an added token on tokenizes as it does in the whole, so the work stays linear.
    character = token = 0
    for start, stop in spans:
        if start == stop:
            continue
        first, _ = _edge(engine, ids[token:], encoder.encode(text[character:start]))
        whole, straddles = _edge(engine, ids[token:], encoder.encode(text[character:stop]))
        mask[token + first : token + whole + straddles] = 1
        last = engine.token(int(ids[token + whole - 1])) if whole and not straddles else ""
        if last in engine.added and text.endswith(last, 0, stop):
            character, token = stop - len(last), token + whole - 1
    return mask


def _edge(engine: Engine, ids: NDArray[Any], cut: NDArray[Any]) -> tuple[int, bool]:
    """How many of `ids` lie before the place where `cut` ends, and whether the next one straddles it."""
    shared = min(len(ids), len(cut))
    differing = np.flatnonzero(ids[:shared] != cut[:shared])
    count = int(differing[0]) if len(differing) else shared
    # The end of a cut text may merge otherwise; from there on, compare the tokens' spellings.
    rest = "".join(map(engine.token, cut[count:].tolist()))
    while rest and count < len(ids) and rest.startswith(spelling := engine.token(int(ids[count]))):
        rest, count = rest[len(spelling) :], count + 1
    return count, bool(rest)
