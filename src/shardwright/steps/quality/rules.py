"""What a set of rules is. To add one, write a `RuleSet` in a file and list it in `settings.RULE_SETS`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from shardwright.steps.measures import Measure
from shardwright.steps.quality.texts import Flags, Texts, Values

# By a rule's reason, its threshold or None if it is off; by an option's name, its value.
Limits = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class QualityRule:
    """Drops a text whose measure is strictly above, or below, the threshold."""

    reason: str
    drops: Literal["above", "below"]
    # A float for a share from 0 to 1, and an int for a count or a length.
    threshold: float
    # What is measured, for people.
    measure: str
    # Where its histogram ends. 50 gives each whole number a bin; above that, the scale is logarithmic.
    high: float = 1

    def fails(self, values: Values, threshold: float) -> Flags:
        return values > threshold if self.drops == "above" else values < threshold

    def as_measure(self, name: str, threshold: float | None) -> Measure:
        log = self.high > 50
        minimum, maximum = (None, threshold) if self.drops == "above" else (threshold, None)
        return Measure(name, int(log), self.high, log, minimum, maximum, self.measure.capitalize())


@dataclass(frozen=True, slots=True)
class RuleSet:
    # In order: the first that a text fails gives the reason.
    rules: Sequence[QualityRule]
    # Gives each rule's measure by its reason, and the texts as the next set sees them. The flags say
    # which texts have passed all rules so far: what it gives for the others is ignored.
    measure: Callable[[Texts, Limits, Flags], tuple[dict[str, Values], Texts]]
    # The defaults of settings that are no rule's threshold.
    options: Mapping[str, int | bool] = field(default_factory=dict)
