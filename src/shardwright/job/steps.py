"""One entry of a job's `steps`. The settings that each kind of step takes are declared by its class."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Self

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
        step |= {kind: found.expand_short_form(step[kind]) for kind, found in named.items()}
        valid = _model_of(*named.values()).model_validate(step)
        [kind] = valid.model_fields_set
        return {"kind": kind, "settings": getattr(valid, kind)}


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
