"""Settings as plain data that remembers where each key stood.

Scalars follow YAML 1.2, so `no`, `03:00`, `007` and `2024-01-01` are text, and `1e-3` is a number.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import JobError, printable
from shardwright.job.secrets import looks_secret

KeyPath = tuple[Any, ...]

MAX_DEPTH = 50
VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}\n]*))?\}")
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9])*)")
_FLOAT = re.compile(r"[-+]?((0|[1-9](_?[0-9])*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_CONSTANTS_FLOAT = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


@dataclass
class Document:
    # The file's name, or what stands for one in messages.
    name: str
    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)
    # How each number or boolean was written, for where text turns out to be wanted.
    spellings: dict[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        """Where `path`, or else the nearest key above it, was written."""
        return next(
            (self.places[p] for n in range(len(path), 0, -1) if (p := path[:n]) in self.places), self.name
        )

    def error(self, path: KeyPath, problem: str) -> JobError:
        return JobError(self.message(path, problem))

    def message(self, path: KeyPath, problem: str, written_at: KeyPath = ()) -> str:
        dotted = printable(".".join(map(str, path)))
        return ": ".join(filter(None, [self.place(written_at or path), dotted, problem]))

    def expand(self, text: str, path: KeyPath) -> str:
        """`text` with each `${NAME}` or `${NAME:-default}` filled in. `$${NAME}` stays as `${NAME}`."""

        def value_of(variable: re.Match[str]) -> str:
            escaped, name, default = variable.groups()
            if escaped:
                return variable[0][1:]
            if name not in os.environ and default is None:
                raise self.error(path, f"the environment variable {name} is not set")
            return os.environ.get(name) or default or ""

        return VARIABLE.sub(value_of, text)

    def scalar(self, written: str, path: KeyPath) -> Any:
        """The value of an unquoted scalar."""
        text = self.expand(written, path)
        free_form = not {"fn_kwargs", "template_kwargs", "storage_options"}.isdisjoint(path[:-1])
        if written and (not text or (free_form and looks_secret(path[-1]) and text not in _CONSTANTS)):
            return text
        if text.lower() in _OLD_BOOLEANS and free_form and isinstance(path[-1], str):
            if "storage_options" in path:
                return _OLD_BOOLEANS[text.lower()]
            meant = str(_OLD_BOOLEANS[text.lower()]).lower()
            raise self.error(path, f'{text} could be text or a boolean: write "{text}" or {meant}')
        value = plain_value(text)
        if value is not None and not isinstance(value, str):
            self.spellings[path] = text
        # As a number, version 1.10 would be version 1.1.
        is_version = path[-1:] == ("version",) and not free_form and isinstance(value, float)
        return text if is_version else value

    def adopt(self, value: Any, path: KeyPath = ()) -> Any:
        """A copy of Python data, with variables filled in. The user's own arguments keep their types."""
        theirs = not {"fn_kwargs", "storage_options", "shards"}.isdisjoint(path[:-1])
        if len(path) > MAX_DEPTH:
            raise self.error(path[:3], "this is nested too deeply, or holds itself")
        if type(value) is dict or (isinstance(value, Mapping) and not theirs):
            return {key: self.adopt(item, (*path, key)) for key, item in value.items()}
        if type(value) is list or (isinstance(value, list | tuple) and not theirs):
            return [self.adopt(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, os.PathLike) and not theirs:
            return os.fspath(value)
        return self.expand(value, path) if type(value) is str else value


def plain_value(text: str) -> Any:
    if text.lower() in _CONSTANTS and text in (text.lower(), text.upper(), text.title()):
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    if text.lower() in _CONSTANTS_FLOAT or _FLOAT.fullmatch(text):
        return float(_CONSTANTS_FLOAT.get(text.lower(), text))
    return text
