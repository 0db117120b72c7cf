"""Gopher's rules against repeated paragraphs, lines and n-grams (Rae et al., 2021)."""

from __future__ import annotations

import numpy as np

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Flags, Texts, Values, ratio

_TOP = {2: 0.2, 3: 0.18, 4: 0.16}
_DUPLICATED = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}


def _measure(texts: Texts, limits: Limits, passing: Flags) -> tuple[dict[str, Values], Texts]:
    measures: dict[str, Values] = {"empty": texts.lengths}
    # A run of newlines is one cut.
    lines = texts.lines.keep(~texts.lines.is_empty | texts.lines.is_first | texts.lines.is_last)
    for name, segments in (("para", texts.paragraphs()), ("line", lines)):
        repeats = segments.repeats()
        measures[f"dup_{name}_frac"] = segments.share(repeats)
        measures[f"dup_{name}_char_frac"] = ratio(segments.keep(repeats).total_length, texts.lengths)
    shares = ratio(_ngram_lengths(texts), texts.lengths)
    measures |= {f"top_{n}_gram": shares[n] for n in _TOP}
    measures |= {f"duplicated_{n}_n_grams": shares[n] for n in _DUPLICATED}
    return measures, texts


def _ngram_lengths(texts: Texts) -> Values:
    """By n and by text."""
    from shardwright.steps.quality.ngram_kernel import SLOTS_PER_WORD, measure_ngrams

    words, lengths = texts.words, np.zeros((max(_DUPLICATED) + 1, len(texts)), np.int64)
    most = words.counts.max() + 1
    spaced, unspaced, offsets, counts = (np.empty(most, dtype) for dtype in ("u8", "u8", "i8", "i4"))
    room = spaced, unspaced, offsets, counts, np.empty(most * SLOTS_PER_WORD, np.int32)
    measure_ngrams(words.hashes, words.shifts, words.lengths, words.edges, max(_TOP), *room, lengths)
    return lengths


GOPHER_REPETITION = RuleSet(
    [
        QualityRule("empty", "below", 1, "characters", high=10**6),
        QualityRule("dup_para_frac", "above", 0.3, "share of paragraphs that repeat"),
        QualityRule("dup_para_char_frac", "above", 0.2, "share of characters in repeated paragraphs"),
        QualityRule("dup_line_frac", "above", 0.3, "share of lines that repeat"),
        QualityRule("dup_line_char_frac", "above", 0.2, "share of characters in repeated lines"),
        *(
            QualityRule(
                f"top_{n}_gram", "above", share, f"share of characters in the commonest {n}-gram", high=0.5
            )
            for n, share in _TOP.items()
        ),
        *(
            QualityRule(
                f"duplicated_{n}_n_grams",
                "above",
                share,
                f"share of characters in repeated {n}-grams",
                high=0.5,
            )
            for n, share in _DUPLICATED.items()
        ),
    ],
    _measure,
)
