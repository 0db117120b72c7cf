"""The JSON Schema of a job file, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema

from shardwright.job.checks import Affix, Allowed, Forbidden, Maximum, Minimum, Pattern
from shardwright.job.model import Job
from shardwright.job.settings import Settings
from shardwright.job.steps import StepEntry, mapping_forms, model_of_all_steps
from shardwright.steps.registry import STEPS, step_class

_NULL = {"type": "null"}
_STEP_NAME = {"type": "string", "description": "The step's label in reports."}
_NOTES = ("title", "description", "default")
# A variable may stand for a value of any type.
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-.*)?\}"}


class _WithDocstrings(GenerateJsonSchema):
    """pydantic's `use_attribute_docstrings` would parse the source at every import, in every worker."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        model = schema["cls"]
        found = super().model_schema(schema)
        for cls in reversed([cls for cls in model.__mro__ if issubclass(cls, Settings)]):
            for name, text in _attribute_docstrings(cls).items():
                key = model.model_fields[name].alias or name
                if key in found["properties"]:
                    found["properties"][key]["description"] = text
        return found


def _attribute_docstrings(cls: type) -> dict[str, str]:
    try:
        [definition] = ast.parse(inspect.getsource(cls)).body
    except OSError:
        return {}  # `create_model` made it, and its fields have their descriptions.
    return {
        ast.unparse(attribute.target): inspect.cleandoc(ast.literal_eval(after.value))
        for attribute, after in pairwise(ast.iter_child_nodes(definition))
        if isinstance(attribute, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def job_json_schema() -> dict[str, Any]:
    """The model's own schema, with the short forms that its validators spell out."""
    schema = Job.model_json_schema(schema_generator=_WithDocstrings)
    del schema["$defs"][StepEntry.__name__]
    definitions = schema["$defs"] = dict(sorted((schema["$defs"] | _step_definitions()).items()))
    for holder in (schema, definitions["NamedSource"]):
        holder["properties"]["steps"]["items"] = {"$ref": "#/$defs/StepSettings"}
    schema["required"].remove("source")
    schema["oneOf"] = [{"required": ["source"]}, {"required": ["sources"]}]
    for check in (Minimum, Maximum, Allowed, Forbidden, Pattern, Affix):
        arguments = definitions[check.__name__]
        [own] = arguments.pop("required")
        arguments["properties"]["value"] = arguments["properties"][own]
        arguments["oneOf"] = [{"required": [own]}, {"required": ["value"]}]
    for key in ("steps", "run"):
        schema["properties"][key] = _either(schema["properties"][key], _NULL)
    schema["properties"]["name"] = _either(schema["properties"]["name"], {"type": "number"})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_allow_variables(schema)}


def _step_definitions() -> dict[str, Any]:
    """`StepSettings`, which is a step as it is written, and the definitions that it refers to."""
    step = model_of_all_steps().model_json_schema(schema_generator=_WithDocstrings)
    definitions: dict[str, Any] = step.pop("$defs")
    step |= {"minProperties": 1, "maxProperties": 1}
    for kind in STEPS:
        for form in mapping_forms(step_class(kind).settings_type):
            definitions[form.__name__]["properties"]["name"] = _STEP_NAME
        if key := step_class(kind).short_for:
            setting = definitions[step_class(kind).settings_type.__name__]["properties"][key]
            bare_value = {name: value for name, value in setting.items() if name not in _NOTES}
            step["properties"][kind]["anyOf"].append(bare_value)
    bare_names = [{"const": kind} for kind in STEPS if _needs_no_settings(step_class(kind).settings_type)]
    return definitions | {"StepSettings": {"anyOf": [step, *bare_names]}}


def _needs_no_settings(settings_type: Any) -> bool:
    if not (isinstance(settings_type, type) and issubclass(settings_type, Settings)):
        return False
    try:
        settings_type()
    except ValidationError:
        return False
    return True


def _either(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Editors look for the help text at the top."""
    notes = {key: schema[key] for key in _NOTES if key in schema}
    return notes | {"anyOf": [{key: value for key, value in schema.items() if key not in notes}, other]}


def _allow_variables(part: Any) -> Any:
    if isinstance(part, list):
        return [_allow_variables(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: _allow_variables(value) for key, value in part.items()}
    return (
        _either(part, _VARIABLE)
        if part.get("type") in ("integer", "number", "boolean") or "enum" in part
        else part
    )
