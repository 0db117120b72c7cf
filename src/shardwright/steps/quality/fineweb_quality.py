"""FineWeb's rules against lists and boilerplate (Penedo et al., 2024)."""

from __future__ import annotations

import pyarrow.compute as pc

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Flags, Texts, Values, ratio


def _measure(texts: Texts, limits: Limits, passing: Flags) -> tuple[dict[str, Values], Texts]:
    from shardwright.steps.quality.words import is_terminal_mark

    lines = texts.lines
    newlines = lines.counts - 1
    is_blank = pc.utf8_is_space(lines.strings).to_numpy(zero_copy_only=False) | lines.is_empty
    lines = lines.keep(~is_blank)
    line_ends = "".join(pc.utf8_slice_codeunits(lines.strings, -1).to_pylist())
    return {
        "empty": lines.total_length,
        "line_punct_ratio": lines.share(is_terminal_mark(line_ends)),
        "short_line_ratio": lines.share(lines.lengths <= limits["short_line_length"]),
        "char_dup_ratio": ratio(lines.keep(lines.repeats()).total_length, texts.lengths - newlines),
        "list_ratio": ratio(newlines, texts.word_counts),
    }, texts


FINEWEB_QUALITY = RuleSet(
    [
        QualityRule("empty", "below", 1, "characters in lines that are not blank", high=10**6),
        QualityRule("line_punct_ratio", "below", 0.12, "share of lines that end a sentence"),
        QualityRule("short_line_ratio", "above", 0.67, "share of lines that are short"),
        QualityRule("char_dup_ratio", "above", 0.01, "share of characters in repeated lines", high=0.1),
        QualityRule("list_ratio", "above", 0.3, "newlines per word"),
    ],
    _measure,
    {"short_line_length": 30},
)
