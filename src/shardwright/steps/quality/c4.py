"""C4's rules (Raffel et al., 2020). They remove lines, and drop a text that has too little left."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Flags, Segments, Texts, Values

_CITATION = r"\[(\p{Nd}*|edit|citation needed)\]"
_POLICY = "terms of use|privacy policy|cookie policy|uses cookies|use of cookies|use cookies"


def _measure(texts: Texts, limits: Limits, passing: Flags) -> tuple[dict[str, Values], Texts]:
    given = texts.stripped_lines
    fits = _has_fitting_words(given, limits["min_words_per_line"], limits["max_word_length"])
    fits &= passing[given.rows]
    lines = given.keep(fits)
    lines = lines.holding(pc.replace_substring_regex(lines.strings, _CITATION, ""))
    # Earlier rules have found the words, so only lines that changed are cut again.
    word_counts, sentences = given.words.counts[fits], given.words.sentences()[fits]
    changed = lines.sizes != given.sizes[fits]
    words = lines.keep(changed).words
    word_counts[changed], sentences[changed] = words.counts, words.sentences()

    stays = np.ones(len(lines), np.bool_)
    if limits["filter_no_terminal_punct"]:
        stays = lines.matches("""[.?!"']$""") & ~lines.ends_with("...")
    lorem, javascript, curly, policy = _mentions(lines, "lorem ipsum", "javascript", r"\{", _POLICY)
    lorem &= stays
    stays &= ~(javascript & limits["filter_javascript"])
    curly &= stays
    stays &= ~(policy & limits["filter_policy"])
    if limits["curly_bracket"] is not None:
        # Of these two reasons, a text gets the one whose line comes first.
        lorem &= _earlier_in_text(lines, curly) <= limits["curly_bracket"]

    cleaned = Texts(pc.utf8_trim_whitespace(lines.keep(stays).joined()))
    cleaned.word_counts = lines.total(word_counts * stays)
    return {
        "lorem_ipsum": lines.total(lorem),
        "curly_bracket": lines.total(curly),
        "too_few_sentences": lines.total(sentences * stays),
    }, cleaned


def _has_fitting_words(lines: Segments, fewest: int, longest: int) -> Flags:
    """Here a word is whatever lies between whitespace."""
    words = pc.utf8_split_whitespace(lines.strings, max_splits=fewest)
    fits: Flags = pc.list_value_length(words).to_numpy() * ~lines.is_empty >= fewest
    long = np.flatnonzero(lines.sizes > longest)
    words = pc.utf8_split_whitespace(lines.strings.take(long))
    too_long = Texts(words.flatten()).lengths > longest
    fits[long[pc.list_parent_indices(words).to_numpy()[too_long]]] = False
    return fits


def _mentions(lines: Segments, *patterns: str) -> Flags:
    """For each pattern, whether it is in each line's lower case."""
    found = np.zeros((len(patterns), len(lines)), np.bool_)
    # One search rules out nearly all lines.
    some = lines.matches("(?i)" + "|".join(patterns))
    lower = Texts(
        pa.array([line.lower() for line in lines.strings.filter(some).to_pylist()], pa.large_string())
    )
    found[:, some] = [lower.matches(pattern) for pattern in patterns]
    return found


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
