"""Read YAML into a document, with the line of every key."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from shardwright.errors import JobError
from shardwright.job.document import MAX_DEPTH, VARIABLE, Document, KeyPath, plain_value

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_VALUES = 1_000_000
_MAX_BYTES = 16_000_000
# Stands for a variable while YAML is parsed, to which its braces would open a mapping.
_STAND_IN = re.compile("\U0010fff0(\\d+)\U0010fff1")


def read_document(file: str | os.PathLike[str], name: str) -> Document:
    try:
        with open(file, "rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        raise JobError(f"{name} does not exist") from None
    except (OSError, ValueError) as error:
        raise JobError(f"{name} cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(content) > _MAX_BYTES:
        raise JobError(f"{name} is too large to be a file of settings. Is it the data?")
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise JobError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    document = Document(name)
    document.data = parse_yaml(document, text)
    return document


def parse_yaml(document: Document, text: str, path: KeyPath = (), place: str = "") -> Any:
    """The data in `text`, which lies at `path`. All of it counts as written at `place`, if given."""
    return _DataBuilder(document, text, place).build(path)


class _DataBuilder:
    def __init__(self, document: Document, text: str, place: str) -> None:
        self._document = document
        self._place = place
        self._variables: list[str] = []
        self._text = VARIABLE.sub(self._stand_in, text)
        self._events: Iterator[Any] = iter(yaml.parse(self._text, _PARSER))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def _stand_in(self, variable: re.Match[str]) -> str:
        self._variables.append(variable[0])
        return f"\U0010fff0{len(self._variables) - 1}\U0010fff1"

    def _written(self, event: yaml.ScalarEvent) -> str:
        return _STAND_IN.sub(lambda found: self._variables[int(found[1])], event.value)

    def _at(self, mark: Any) -> str:
        return self._place or f"{self._document.name}, line {mark.line + 1}"

    def _refuse(self, event: Any, problem: str) -> JobError:
        return JobError(f"{self._at(event.start_mark)}: {problem}")

    def build(self, path: KeyPath) -> Any:
        found = None
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    value = self._value(event, path)
                    if found is not None and value is not None:
                        raise self._refuse(event, "a second document starts here, and a file holds one")
                    found = found if value is None else value
        except yaml.MarkedYAMLError as error:
            raise JobError(self._syntax_message(error)) from None
        except (yaml.YAMLError, UnicodeError):
            odd = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]|$", self._text)
            line = self._text.count("\n", 0, odd.start() if odd else 0) + 1
            place = self._place or f"{self._document.name}, line {line}"
            raise JobError(
                f"{place}: there is a control character here. Is this a UTF-8 text file?"
            ) from None
        return found

    def _syntax_message(self, error: yaml.MarkedYAMLError) -> str:
        """Without the line itself, which may hold a secret."""
        mark = error.problem_mark
        lines = self._text.splitlines()
        unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
        mark = error.context_mark if unclosed and error.context_mark else mark
        line = lines[mark.line] if mark and mark.line < len(lines) else ""
        if re.match(r" *\t", line):
            advice = "Indent with spaces, not tabs."
        elif line.startswith("```"):
            advice = "Remove the Markdown fence."
        elif odd := re.search(r"(?m)(^ *|^[ -]*\w+:)[\xa0\u2000-\u200b\u202f\u3000]", self._text):
            number = self._text.count("\n", 0, odd.end()) + 1
            advice = f"Line {number} has a no-break or other unusual space where a plain one is needed."
        elif unclosed:
            advice = "Look for a missing colon, comma, quote or bracket."
        else:
            advice = (
                "Check the indentation, and quote a value that holds ': ' or starts with one of *&%@`\"'."
            )
        return f"{self._at(mark)}: this is not valid YAML ({error.problem}). {advice}"

    def _value(self, event: Any, path: KeyPath) -> Any:
        before = self._values
        self._values += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(
                    event, "a value that starts with * needs quotes, or an anchor of that name"
                )
            value, size = self._anchors[event.anchor]
            self._values += size
        if len(path) > MAX_DEPTH or self._values > _MAX_VALUES:
            raise self._refuse(event, "this is nested too deeply, or repeated too often")
        if isinstance(event, yaml.AliasEvent):
            return copy.deepcopy(value)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refuse(event, "YAML tags are not read. A value that starts with ! needs quotes.")
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                self._document.places[*path, len(value)] = self._at(item.start_mark)
                value.append(self._value(item, (*path, len(value))))
        elif event.style or event.tag:
            value = self._document.expand(self._written(event), path)
        else:
            value = self._document.scalar(self._written(event), path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refuse(event, "a key must be plain text. A value in braces needs quotes.")
            key: Any = self._document.expand(self._written(event), path)
            if not event.style and "fn_kwargs" in path[:-1]:
                key = plain_value(key)
            if key in own:
                first = self._document.place((*path, key)).rpartition(", ")[2]
                raise self._refuse(event, f"{key!r} is given twice, first at {first}")
            self._document.places[*path, key] = self._at(event.start_mark)
            value = self._value(next(self._events), (*path, key))
            if value is None and not event.style and (glued := re.match(r"\w+[:=]", str(key))):
                raise self._refuse(event, f"write a colon and a space after {glued[0][:-1]!r}")
            if key != "<<" or event.style:
                own[key] = value
                continue
            for mapping in value if isinstance(value, list) else [value]:
                if not isinstance(mapping, dict):
                    raise self._refuse(event, "<< takes a mapping, or a list of them")
                merged = mapping | merged
        return merged | own
