"""Apply sets of rules to texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Texts, Values


@dataclass(frozen=True, slots=True)
class Verdicts:
    # For each text, the reason of the first rule that it fails, or null.
    reasons: pa.Array
    # A text that passes as the rules leave it, and any other as it came.
    strings: pa.Array
    # Each rule with its measure of each text: NaN for one that failed an earlier rule.
    measures: Sequence[tuple[QualityRule, Values]]


def judge(given: Texts, rule_sets: Sequence[RuleSet], limits: Limits) -> Verdicts:
    measures: list[tuple[QualityRule, Values]] = []
    failed = np.full(len(given), -1)
    texts, rows = given, np.arange(len(given))
    for rule_set in rule_sets:
        # Leaving texts out means finding the others' words again, which only pays if they are many.
        if (passing := failed[rows] < 0).sum() < 0.85 * len(rows):
            texts, rows = Texts(texts.strings.filter(passing)), rows[passing]
        if not len(rows):
            break
        found, texts = rule_set.measure(texts, limits)
        for rule in rule_set.rules:
            values = np.full(len(given), np.nan)
            values[rows] = found[rule.reason]
            values[failed >= 0] = np.nan
            if (threshold := limits[rule.reason]) is not None:
                failed[rule.fails(values, threshold)] = len(measures)
            measures.append((rule, values))
    reasons = pa.array([rule.reason for rule, _ in measures]).take(pa.array(failed, mask=failed < 0))
    strings = pc.replace_with_mask(given.strings, failed < 0, texts.strings.filter(failed[rows] < 0))
    return Verdicts(reasons, strings, measures)
