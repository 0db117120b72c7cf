"""Gopher's rules against repeated paragraphs, lines and n-grams (Rae et al., 2021)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Texts, Values, ratio

_TOP = {2: 0.2, 3: 0.18, 4: 0.16}
_DUPLICATED = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}
# Stands for the space between two words in an n-gram's hash. Any large odd number would do.
_GAP = np.uint64(0xC2B2AE3D27D4EB4F)


def _measure(texts: Texts, limits: Limits) -> tuple[dict[str, Values], Texts]:
    measures: dict[str, Values] = {"empty": texts.lengths}
    # A run of newlines is one cut.
    lines = texts.lines.keep((texts.lines.lengths > 0) | texts.lines.is_first | texts.lines.is_last)
    for name, segments in (("para", texts.paragraphs()), ("line", lines)):
        repeats = segments.repeats()
        measures[f"dup_{name}_frac"] = segments.share(repeats)
        measures[f"dup_{name}_char_frac"] = ratio(segments.total(segments.lengths * repeats), texts.lengths)
    measures |= {reason: ratio(lengths, texts.lengths) for reason, lengths in _ngram_lengths(texts)}
    return measures, texts


def _ngram_lengths(texts: Texts) -> Iterator[tuple[str, Values]]:
    from shardwright.steps.quality import ngram_kernel as kernel

    words = texts.words
    offsets = np.concatenate([[0], np.cumsum(words.lengths, dtype=np.int64)])
    slots = np.empty(kernel.SLOTS_PER_WORD * words.counts.max(), np.int32)
    # Hashes of the n words from each word on, with spaces between them and without.
    spaced, unspaced = words.hashes, words.hashes
    for n in range(2, max(_DUPLICATED) + 1):
        unspaced = unspaced[:-1] * words.shifts[n - 1 :] + words.hashes[n - 1 :]
        lengths = np.zeros(len(texts), np.int64)
        slots.fill(-1)
        if n in _TOP:
            spaced = spaced[:-1] * _GAP + words.hashes[n - 1 :]
            counts = np.zeros(len(spaced), np.int32)
            kernel.measure_commonest(spaced, offsets, words.edges, n, slots, counts, lengths)
            yield f"top_{n}_gram", lengths
        else:
            kernel.measure_repeated(unspaced, offsets, words.edges, n, slots, lengths)
            yield f"duplicated_{n}_n_grams", lengths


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
