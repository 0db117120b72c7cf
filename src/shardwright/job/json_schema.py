"""The JSON Schema of a job file, for editors."""

from typing import Any

from pydantic import TypeAdapter

from shardwright.job.checks import Affix, Allowed, Forbidden, Maximum, Minimum, Pattern
from shardwright.job.model import Job
from shardwright.job.steps import Share

_NULL = {"type": "null"}
_TEXT = {"type": "string"}
# A variable may stand for a value of any type.
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-.*)?\}"}


def job_json_schema() -> dict[str, Any]:
    """The model's own schema, with the short forms that its validators spell out."""
    schema = Job.model_json_schema()
    definitions = schema["$defs"]
    step = definitions["StepSettings"] | {"minProperties": 1, "maxProperties": 1}
    step["properties"]["map"]["anyOf"].append(_TEXT)
    definitions["StepSettings"] = {"anyOf": [step, {"const": "dedup"}]}
    shares = definitions["SplitSettings"]
    shares["additionalProperties"] = TypeAdapter(Share).json_schema()
    for check in (Minimum, Maximum, Allowed, Forbidden, Pattern, Affix):
        arguments = definitions[check.__name__]
        [own] = arguments.pop("required")
        arguments["properties"]["value"] = arguments["properties"][own]
        arguments["oneOf"] = [{"required": [own]}, {"required": ["value"]}]
    for key in ("steps", "run"):
        schema["properties"][key] = _either(schema["properties"][key], _NULL)
    schema["properties"]["name"] = _either(schema["properties"]["name"], {"type": "number"})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_allow_variables(schema)}


def _either(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Editors look for the help text at the top."""
    notes = {key: schema[key] for key in ("title", "description", "default") if key in schema}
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
