"""Validate a document, and say what is wrong with it in the job file's own terms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardwright.errors import JobError, excerpt
from shardwright.job.document import Document, KeyPath
from shardwright.job.python_sources import COLUMNS_ADVICE
from shardwright.job.secrets import environment_secrets, find_secrets, looks_secret, redact
from shardwright.job.settings import Settings
from shardwright.job.source import Source
from shardwright.job.steps import StepEntry, model_of_all_steps

Model = TypeVar("Model", bound=Settings)

_MOST_SHOWN = 10
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_parsing_size": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def validate(model: type[Model], document: Document) -> Model:
    while True:
        try:
            return model.model_validate(document.data)
        except ValidationError as error:
            faults = [(_path_in(document.data, fault), fault) for fault in error.errors()]
        # A column called 2024 or a folder called 1.10 is text, as it was written.
        texts = {
            path for path, fault in faults if fault["type"] == "string_type" and path in document.spellings
        }
        if not texts:
            messages = list(dict.fromkeys(_messages(model, document, faults)))
            if len(messages) > _MOST_SHOWN:
                messages[_MOST_SHOWN:] = [f"... and {len(messages) - _MOST_SHOWN} more"]
            raise JobError(redact("\n".join(messages), find_secrets(document.data) | environment_secrets()))
        for path in texts:
            _value_at(document.data, path[:-1])[path[-1]] = document.spellings.pop(path)


def _value_at(data: Any, path: KeyPath) -> Any:
    for key in path:
        data = data[key]
    return data


def _path_in(data: Any, fault: ErrorDetails) -> KeyPath:
    """pydantic's location, less the branches of unions and the keys that short forms leave out."""
    path = []
    for key in fault["loc"]:
        if key in data if isinstance(data, dict) else isinstance(data, list) and key in range(len(data)):
            path.append(key)
            data = data[key]
    return tuple(path)


def _messages(
    model: type[Settings], document: Document, faults: Sequence[tuple[KeyPath, ErrorDetails]]
) -> Iterator[str]:
    suggested: set[KeyPath] = set()
    for path, fault in faults:
        if fault["type"] == "extra_forbidden":
            key, holders = str(fault["loc"][-1]), _models_at(model, fault["loc"][:-1])
            above = path[:-1] if path[-1:] == (key,) else path
            suggested.update((*above, near) for near in _nearest(key, _keys(holders)))
            problem = f"unknown key {excerpt(key, 60)!r}. {_key_hint(key, holders, model)}"
            if any(issubclass(holder, Source) for holder in holders) and not _nearest(key, _keys(holders)):
                problem += _source_hint(key, fault["input"])
            yield document.message(above, problem, written_at=path)
    for path, fault in faults:
        kind = fault["type"]
        if kind == "missing":
            if (*path, fault["loc"][-1]) not in suggested:
                yield document.message(path, f"the key {fault['loc'][-1]!r} is missing")
        elif kind in _EXPECTED:
            # Of a union's branches, the one that got furthest is the one that was meant.
            rivals = [(other, rival) for other, rival in faults if other[: len(path)] == path]
            if all(other == path and rival["type"] in _EXPECTED for other, rival in rivals):
                wanted = ", or ".join(dict.fromkeys(_EXPECTED[rival["type"]] for _, rival in rivals))
                found = _describe(fault["input"], path, document)
                yield document.message(
                    path, f"expected {wanted}, found {found}{_extra_key_hint(model, path)}"
                )
        elif kind != "extra_forbidden":
            yield document.message(
                path,
                _problem(fault, _describe(fault["input"], path, document)) + _extra_key_hint(model, path),
            )


def _problem(fault: ErrorDetails, found: str) -> str:
    kind, context = fault["type"], fault.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        near = _nearest(str(fault["input"]), re.findall(r"'([^']*)'", context["expected"]))
        return f"expected {context['expected']}, found {found}" + "".join(
            f". Did you mean {n!r}?" for n in near
        )
    if kind in ("too_short", "string_too_short"):
        return "this must not be empty"
    if kind == "string_pattern_mismatch":
        return f"{found} cannot be a name: use letters, digits, '_', '.' and '-'"
    for bound, words in _BOUNDS.items():
        if bound in context:
            return f"expected a number {words} {context[bound]:g}, found {found}"
    return fault["msg"].replace("Input should be", "expected")


def _extra_key_hint(root: type[Settings], path: KeyPath) -> str:
    """In a step that takes any key, as `split` does, a misspelt setting shows as a wrong value."""
    if path[:1] != ("steps",) or len(path) != 4:
        return ""
    keys = _keys(model for model in _models_at(root, path[:3]) if model.model_config["extra"] == "allow")
    if path[3] in keys:
        return ""
    return "".join(f". Did you mean {near!r}?" for near in _nearest(str(path[3]), keys))


def _describe(value: object, path: KeyPath, document: Document) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if not isinstance(value, str | int | float):
        return f"a {type(value).__name__}"
    if any(key in ("storage_options", "fn_kwargs", "kwargs") or looks_secret(key) for key in path):
        return "a single value"
    if isinstance(value, str):
        # Before it is cut short, or the start of a secret would no longer be known for one.
        return f"'{excerpt(redact(value, find_secrets(document.data) | environment_secrets()), 60)}'"
    return str(value).lower()


def _key_hint(key: str, holders: Sequence[type[Settings]], root: type[Settings]) -> str:
    keys = _keys(holders)
    if close := get_close_matches(key.lower(), keys, n=1, cutoff=0.8):
        return f"Did you mean {close[0]!r}?"
    if key in _keys([root]):
        return "It belongs at the top level: check the indentation."
    for parent in _keys([root]):
        if parent != "schema" and key in _keys(_models_at(root, [parent])):
            return f"It belongs directly under {parent!r}: check the indentation."
    near = _nearest(key, keys)
    return f"Did you mean {near[0]!r}?" if near else f"The keys here are: {', '.join(keys)}."


def _source_hint(key: str, value: object) -> str:
    if key in ("train", "validation", "test"):
        return " Splits go under 'paths'."
    return f" {COLUMNS_ADVICE}" if isinstance(value, list) and key != "steps" else ""


def _nearest(word: str, words: Sequence[str]) -> list[str]:
    longer = [other for other in words if other.startswith(f"{word.lower()}_")]
    return get_close_matches(word.lower(), words, n=1) or longer[:1]


def _keys(models: Iterable[type[Settings]]) -> list[str]:
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> list[type[Settings]]:
    if annotation is StepEntry:
        return [model_of_all_steps()]
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Settings):
        return [annotation]
    return list(dict.fromkeys(model for part in get_args(annotation) for model in _models_in(part)))


def _models_at(root: type[Settings], location: Sequence[Any]) -> list[type[Settings]]:
    models, is_name = [root], False
    for key in location:
        fields = [f for m in models for name, f in m.model_fields.items() if (f.alias or name) == key]
        # The key after `columns` is a column's name, even if it is spelt like a setting.
        if fields and not is_name:
            models = _models_in(fields[0].annotation)
        is_name = bool(fields) and not is_name and key in ("columns", "sources")
    return models
