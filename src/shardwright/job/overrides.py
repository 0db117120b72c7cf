"""Apply `--set dotted.key=value` to a job, before it is validated."""

from __future__ import annotations

import re
from typing import Any

from shardwright.errors import JobError, printable
from shardwright.job.document import Document, KeyPath
from shardwright.job.yaml_reader import parse_yaml
from shardwright.steps.registry import STEPS, step_class

_SHORT_FOR = {"source": "paths", "output": "path", "schedule": "cron"}
_QUOTED = re.compile(r"""'([^']|'')*'|"([^"\\]|\\.)*\"""")


def apply_override(document: Document, override: str) -> None:
    dotted, equals, text = override.partition("=")
    keys = re.sub(r"\[(-?\d+)\]", r".\1", dotted.strip()).split(".")
    if not equals or not all(keys):
        start = re.split(r"[^\w.]", dotted)[0]
        raise JobError(f"--set {start}: write key=value, such as run.workers=4 or steps.0.map.batch_size=10")
    place = f"--set {printable(dotted)}"
    holder: Any = document.data
    path: KeyPath = ()
    for name in keys[:-1]:
        key = _key_in(holder, name, path, place)
        path = (*path, key)
        if isinstance(holder, dict) and key not in holder:
            document.places[path] = place
            holder[key] = None
        holder[key] = _spelt_out(holder[key], path, place)
        holder = holder[key]
    key = _key_in(holder, keys[-1], path, place)
    path = (*path, key)
    for known in (document.places, document.spellings):
        for stale in [other for other in known if other[: len(path)] == path]:
            del known[stale]
    document.places[path] = place
    text = text.strip()
    # All else is one scalar, so that SQL, globs and cron lines need no second pair of quotes.
    is_yaml = text.startswith(("[", "{")) or _QUOTED.fullmatch(text)
    holder[key] = parse_yaml(document, text, path, place) if is_yaml else document.scalar(text, path)


def _key_in(holder: Any, name: str, path: KeyPath, place: str) -> str | int:
    if isinstance(holder, dict):
        own = _within_source(path)
        if own == ("steps",) or (len(own) == 2 and own[0] == "steps" and holder and name not in holder):
            raise JobError(f"{place}: that step is {', '.join(map(str, holder)) or 'missing'}, not {name}")
        return name
    if re.fullmatch(r"-?\d{1,9}", name) and -len(holder) <= int(name) < len(holder):
        return int(name) % len(holder)
    wanted = f"a number from 0 to {len(holder) - 1}" if holder else "nothing, since it is empty"
    raise JobError(f"{place}: {'.'.join(map(str, path))} is a list, and takes {wanted}")


def _spelt_out(value: Any, path: KeyPath, place: str) -> Any:
    """The mapping or list behind a short form."""
    own = _within_source(path)
    if value is None:
        return [] if own == ("steps",) else {}
    if own[0] == "steps" and len(own) == 2 and isinstance(value, str):
        return {value: {}}
    if key := _short_for(own):
        return value if isinstance(value, dict) else {key: value}
    if not isinstance(value, dict | list):
        raise JobError(f"{place}: {'.'.join(map(str, path))} is a single value, with no keys in it")
    return value


def _within_source(path: KeyPath) -> KeyPath:
    """A named source is written as `source` is, and its steps as the job's are."""
    if path[:1] != ("sources",) or len(path) == 1:
        return path
    return path[2:] if path[2:3] == ("steps",) else ("source", *path[2:])


def _short_for(path: KeyPath) -> str | None:
    """The key for which a bare value at `path` stands, if any."""
    name = str(path[-1])
    if path[0] == "steps" and len(path) == 3 and name in STEPS:
        return step_class(name).short_for
    return _SHORT_FOR.get(name) if len(path) == 1 else None
