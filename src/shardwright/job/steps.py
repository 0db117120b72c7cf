"""One entry of a job's `steps`. The settings that each kind of step takes are declared by its class."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, create_model, model_validator

from shardwright.job.settings import Settings
from shardwright.steps.registry import STEPS, step_class

if TYPE_CHECKING:
    from shardwright.steps.base import Step


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


# Column names, where a single one needs no list around it.
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


class StepEntry(Settings):
    """A validated step: its key in the job file, and what stands under that key."""

    kind: str
    settings: Any
    name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_job_file(cls, step: object) -> object:
        """Imports only the steps that are named, so that a run does not pay for the others."""
        if isinstance(step, str):
            step = {step: None}
        if not isinstance(step, dict):
            return step
        named = {kind: step_class(kind) for kind in STEPS if kind in step}
        step = {kind: {} if value is None else value for kind, value in step.items()}
        name = ""
        for kind, found in named.items():
            name, step[kind] = _without_name(found, step[kind])
        step |= {kind: found.expand_short_form(step[kind]) for kind, found in named.items()}
        valid = _model_of(*named.values()).model_validate(step)
        [kind] = valid.model_fields_set
        return {"kind": kind, "settings": getattr(valid, kind), "name": name}


def mapping_forms(annotation: Any) -> list[type[Settings]]:
    """The classes of settings in a step's `settings_type`. Each takes `name` beside its own keys."""
    if isinstance(annotation, type) and not get_args(annotation):
        return [annotation] if issubclass(annotation, Settings) else []
    return [form for part in get_args(annotation) for form in mapping_forms(part)]


def _without_name(step: type[Step], value: object) -> tuple[str, object]:
    """The name is kept out of the settings, and so out of every fingerprint."""
    forms = mapping_forms(step.settings_type)
    # Otherwise the keys are columns, as in `add`.
    if not (forms and isinstance(value, dict) and "name" in value):
        return "", value
    name = value["name"]
    if forms[0].model_config["extra"] == "allow" and (not isinstance(name, str) or name.endswith("%")):
        return "", value  # The share of a split that is called `name`.
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"the name of a {step.kind} step must be text, such as name: short pages")
    return name, {key: item for key, item in value.items() if key != "name"}


class _OneKey(Settings):
    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            found = " and ".join(sorted(self.model_fields_set)) or "none"
            raise ValueError(f"a step has one key, and this has {found}: start each step with a dash")
        return self


def model_of_all_steps() -> type[Settings]:
    """A step as it is written, with every key that it may have. Imports all steps."""
    return _model_of(*map(step_class, STEPS))


@cache
def _model_of(*steps: type[Step]) -> type[Settings]:
    fields: dict[str, Any] = {
        step.kind: (step.settings_type | None, Field(None, description=step.description)) for step in steps
    }
    return create_model(
        "StepSettings", __base__=_OneKey, __doc__="One step: exactly one of these keys.", **fields
    )
