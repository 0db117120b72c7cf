"""From spans of a text to a mask over its tokens, without offsets, which tokenizers 1.0 lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.tokens.engine import Engine


def mask_spans(
    engine: Engine, text: str, ids: NDArray[Any], spans: Sequence[tuple[int, int]], tick: Callable[[], None]
) -> NDArray[np.int8]:
    """1 for each of `text`'s `ids` that overlaps one of `spans`, which are in order."""
    mask = np.zeros(len(ids), np.int8)
    # The text from an added token on tokenizes as it does in the whole, so the work stays linear.
    character = token = 0
    for start, stop in spans:
        if start == stop:
            continue
        first, _ = _edge(engine, ids[token:], engine.encode(text[character:start], tick))
        whole, straddles = _edge(engine, ids[token:], engine.encode(text[character:stop], tick))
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
