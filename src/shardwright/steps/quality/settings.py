"""What a job may say under `quality`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, create_model, model_validator

from shardwright.job.settings import Count, Settings
from shardwright.steps.quality.c4 import C4
from shardwright.steps.quality.fineweb_quality import FINEWEB_QUALITY
from shardwright.steps.quality.gopher_quality import GOPHER_QUALITY
from shardwright.steps.quality.gopher_repetition import GOPHER_REPETITION
from shardwright.steps.quality.rules import Limits, QualityRule, RuleSet

RULE_SETS = {
    "gopher_repetition": GOPHER_REPETITION,
    "gopher_quality": GOPHER_QUALITY,
    "c4": C4,
    "fineweb_quality": FINEWEB_QUALITY,
}
_FINEWEB = ["gopher_repetition", "gopher_quality", "c4", "fineweb_quality"]


def _read_off(value: object) -> object:
    if value is True:
        raise ValueError("give a number, or false to turn the rule off")
    return None if value is False else value


def _threshold_field(rule: QualityRule) -> tuple[object, object]:
    number = Annotated[
        float, Field(ge=0, le=1 if isinstance(rule.threshold, float) else None, allow_inf_nan=False)
    ]
    threshold = Annotated[
        number | None, BeforeValidator(_read_off, json_schema_input_type=number | Literal[False] | None)
    ]
    return threshold, Field(
        float(rule.threshold), description=f"Drops a text {rule.drops} this: {rule.measure}."
    )


def _fields(rule_set: RuleSet) -> dict[str, Any]:
    options = rule_set.options.items()
    return {rule.reason: _threshold_field(rule) for rule in rule_set.rules} | {
        name: (StrictBool if isinstance(default, bool) else Count, default) for name, default in options
    }


def _spell_out(rules: object) -> object:
    names = rules if isinstance(rules, list | tuple) else [rules]
    return [each for name in names for each in (_FINEWEB if name == "fineweb" else [name])]


if TYPE_CHECKING:
    RuleSetName = str
    _ThresholdFields = Settings
else:
    RuleSetName = Literal["fineweb", *RULE_SETS]
    _ThresholdFields = create_model(
        "_ThresholdFields",
        __base__=Settings,
        **{name: field for rule_set in RULE_SETS.values() for name, field in _fields(rule_set).items()},
    )


class QualityThresholds(_ThresholdFields):
    """For a rule, by its reason: a number, or false to turn it off. And the options of the rules."""


class QualitySettings(Settings):
    """Drop English web text by the rules of Gopher, C4 and FineWeb."""

    rules: Annotated[
        list[RuleSetName],
        Field(min_length=1),
        BeforeValidator(_spell_out, json_schema_input_type=RuleSetName | list[RuleSetName]),
    ] = _FINEWEB
    """In the order in which they apply. `fineweb` stands for all four."""
    column: str = "text"
    thresholds: QualityThresholds = Field(default_factory=QualityThresholds)
    drop: StrictBool = True
    """With false, every row stays and gets the column `quality_reason`."""

    @property
    def limits(self) -> Limits:
        """Of the sets in use alone, so that a set added to the package changes no job's fingerprint."""
        return {
            name: getattr(self.thresholds, name) for each in self.rules for name in _fields(RULE_SETS[each])
        }

    @model_validator(mode="after")
    def _thresholds_are_used(self) -> Self:
        for name in sorted(self.thresholds.model_fields_set):
            owners = [owner for owner, rule_set in RULE_SETS.items() if name in _fields(rule_set)]
            if not set(owners) & set(self.rules):
                raise ValueError(f"thresholds has {name}, which does nothing unless rules has {owners[0]}")
        return self
