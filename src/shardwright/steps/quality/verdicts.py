"""Apply sets of rules to texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet
from shardwright.steps.quality.texts import Texts, Values


@dataclass(frozen=True, slots=True)
class Verdicts:
    """On a number of texts."""

    rules: Sequence[QualityRule]
    # For each rule, its measure of each text: NaN for one that failed an earlier rule.
    values: Sequence[Values]
    # For each text, the index of the first rule that it fails, or -1.
    failed: NDArray[np.int64]
    # A text that passes as the rules leave it, and any other as it came.
    strings: pa.Array

    @property
    def reasons(self) -> pa.Array:
        """Null for a text that passes."""
        return pa.array([rule.reason for rule in self.rules]).take(
            pa.array(self.failed, mask=self.failed < 0)
        )

    def explain(self, text: int) -> str:
        rule = self.failed[text]
        return f"{self.rules[rule].measure}: {round(float(self.values[rule][text]), 4):,.10g}"


def judge(given: Texts, rule_sets: Sequence[RuleSet], limits: Limits) -> Verdicts:
    values: list[Values] = []
    texts, failed = given, np.full(len(given), -1)
    for rule_set in rule_sets:
        found, texts = rule_set.measure(texts, limits, failed < 0)
        for rule in rule_set.rules:
            values.append(np.where(failed < 0, found[rule.reason], np.nan))
            if (threshold := limits[rule.reason]) is not None:
                failed[rule.fails(values[-1], threshold)] = len(values) - 1
    rules = [rule for rule_set in rule_sets for rule in rule_set.rules]
    return Verdicts(rules, values, failed, pc.if_else(failed < 0, texts.strings, given.strings))
