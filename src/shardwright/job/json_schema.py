"""The JSON Schema of a job file, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from shardwright.job.checks import Affix, Allowed, Forbidden, Maximum, Minimum, Pattern
from shardwright.job.model import Job
from shardwright.job.settings import Settings
from shardwright.job.steps import Share

_NULL = {"type": "null"}
_TEXT = {"type": "string"}
# A variable may stand for a value of any type.
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-.*)?\}"}


class _WithDocstrings(GenerateJsonSchema):
    """pydantic's `use_attribute_docstrings` would parse the source at every import, in every worker."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found = super().model_schema(schema)
        model = schema["cls"]
        for cls in reversed([cls for cls in model.__mro__ if issubclass(cls, Settings)]):
            for name, text in _attribute_docstrings(cls).items():
                key = model.model_fields[name].alias or name
                if key in found["properties"]:
                    found["properties"][key]["description"] = text
        return found


def _attribute_docstrings(cls: type) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(cls)).body
    return {
        ast.unparse(attribute.target): inspect.cleandoc(ast.literal_eval(after.value))
        for attribute, after in pairwise(ast.iter_child_nodes(definition))
        if isinstance(attribute, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def job_json_schema() -> dict[str, Any]:
    """The model's own schema, with the short forms that its validators spell out."""
    schema = Job.model_json_schema(schema_generator=_WithDocstrings)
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
