"""Gopher's rules for whether a text is prose (Rae et al., 2021)."""

from __future__ import annotations

import numpy as np

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Flags, Texts, Values, ratio

_STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")


def _measure(texts: Texts, limits: Limits, passing: Flags) -> tuple[dict[str, Values], Texts]:
    words, lines = texts.words, texts.stripped_lines
    content = words.total(words.has_content)
    mean_length = ratio(words.total(words.lengths * words.has_content), content)
    return {
        "gopher_short_doc": content,
        "gopher_long_doc": content,
        "gopher_below_avg_threshold": mean_length,
        "gopher_above_avg_threshold": mean_length,
        "gopher_too_many_hashes": ratio(texts.count("#"), words.counts),
        "gopher_too_many_ellipsis": ratio(texts.count("...") + texts.count("…"), words.counts),
        "gopher_too_many_bullets": lines.share(lines.starts_with("•") | lines.starts_with("-")),
        "gopher_too_many_end_ellipsis": lines.share(lines.ends_with("...") | lines.ends_with("…")),
        "gopher_below_alpha_threshold": ratio(words.total(words.has_letter), words.counts),
        "gopher_enough_stop_words": np.sum([words.include(word) for word in _STOP_WORDS], axis=0),
    }, texts


GOPHER_QUALITY = RuleSet(
    [
        QualityRule("gopher_short_doc", "below", 50, "words, without punctuation", high=10**6),
        QualityRule("gopher_long_doc", "above", 100_000, "words, without punctuation", high=10**6),
        QualityRule("gopher_below_avg_threshold", "below", 3, "mean length of a word", high=12.5),
        QualityRule("gopher_above_avg_threshold", "above", 10, "mean length of a word", high=12.5),
        QualityRule("gopher_too_many_hashes", "above", 0.1, "# signs per word", high=0.25),
        QualityRule("gopher_too_many_ellipsis", "above", 0.1, "ellipses per word", high=0.25),
        QualityRule("gopher_too_many_bullets", "above", 0.9, "share of lines that start with a bullet"),
        QualityRule("gopher_too_many_end_ellipsis", "above", 0.3, "share of lines that end in an ellipsis"),
        QualityRule("gopher_below_alpha_threshold", "below", 0.8, "share of words with a letter"),
        QualityRule("gopher_enough_stop_words", "below", 2, "distinct stop words", high=50),
    ],
    _measure,
)
