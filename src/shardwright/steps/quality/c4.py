"""C4's rules (Raffel et al., 2020). They remove lines, and drop a text that has too little left."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Flags, Segments, Texts, Values

_CITATION = r"\[(\p{Nd}*|edit|citation needed)\]"
_POLICY = "terms of use|privacy policy|cookie policy|uses cookies|use of cookies|use cookies"


def _measure(texts: Texts, limits: Limits) -> tuple[dict[str, Values], Texts]:
    lines = texts.stripped_lines
    lines = lines.keep(_has_fitting_words(lines, limits["min_words_per_line"], limits["max_word_length"]))
    lines = lines.holding(pc.replace_substring_regex(lines.strings, _CITATION, ""))
    if limits["filter_no_terminal_punct"]:
        lines = lines.keep(lines.matches("""[.?!"']$""") & ~lines.matches(r"\.\.\.$"))
    # The Kelvin sign is the only other character whose lower case is a letter of ASCII.
    lower = Texts(pc.ascii_lower(pc.replace_substring(lines.strings, "\N{KELVIN SIGN}", "k")))
    removed = lower.matches("javascript") & limits["filter_javascript"]
    lorem, curly = lower.matches("lorem ipsum"), lower.matches(r"\{") & ~removed
    if limits["curly_bracket"] is not None:
        # Of these two reasons, a text gets the one whose line comes first.
        lorem &= _earlier_in_text(lines, curly) <= limits["curly_bracket"]
    kept = lines.keep(~(removed | (lower.matches(_POLICY) & limits["filter_policy"])))
    cleaned = Texts(pc.utf8_trim_whitespace(kept.joined()))
    cleaned.word_counts = kept.total(kept.word_counts)
    return {
        "lorem_ipsum": lines.total(lorem),
        "curly_bracket": lines.total(curly),
        "too_few_sentences": kept.total(kept.words.sentences()),
    }, cleaned


def _has_fitting_words(lines: Segments, fewest: int, longest: int) -> Flags:
    """Here a word is whatever lies between whitespace."""
    words = pc.utf8_split_whitespace(lines.strings, max_splits=fewest)
    fits: Flags = pc.list_value_length(words).to_numpy() * (lines.lengths > 0) >= fewest
    long = np.flatnonzero(lines.lengths > longest)
    words = pc.utf8_split_whitespace(lines.strings.take(long))
    too_long = Texts(words.flatten()).lengths > longest
    fits[long[pc.list_parent_indices(words).to_numpy()[too_long]]] = False
    return fits


def _earlier_in_text(lines: Segments, flags: Flags) -> Values:
    """For each line, how many of its text's lines before it have the flag."""
    earlier: Values = np.cumsum(flags) - flags
    return earlier - earlier[np.searchsorted(lines.rows, lines.rows)]


C4 = RuleSet(
    [
        QualityRule("lorem_ipsum", "above", 0, "lines with lorem ipsum", high=50),
        QualityRule("curly_bracket", "above", 0, "lines with a curly bracket", high=50),
        QualityRule("too_few_sentences", "below", 5, "sentences in the lines that stay", high=10_000),
    ],
    _measure,
    {
        "min_words_per_line": 3,
        "max_word_length": 1000,
        "filter_no_terminal_punct": False,
        "filter_javascript": True,
        "filter_policy": True,
    },
)
