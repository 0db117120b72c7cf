"""A shard of a generator: one call of it."""

from __future__ import annotations

import inspect
import json
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from shardwright.cache.layout import digest
from shardwright.cache.store import Store
from shardwright.errors import GeneratorError, JobError, excerpt
from shardwright.generators.base import GeneratedFile
from shardwright.generators.tables import is_table
from shardwright.job.secrets import environment_secrets, find_secrets, redact
from shardwright.job.source import DEFAULT_SPLIT, Source
from shardwright.steps.user.code import UserCode, UserObject, user_traceback

_LONGEST_NAME = 80


@dataclass(frozen=True, slots=True, kw_only=True)
class GeneratorCall(GeneratedFile):
    runs_user_code: ClassVar[bool] = True
    code: UserCode | UserObject = field(compare=False)
    # Of a tuple that holds the shard's item, or nothing.
    arguments: UserObject = field(compare=False)
    keywords: UserObject = field(compare=False)

    def load(self, store: Store, line: Callable[[], int]) -> Generator[Any]:
        function, arguments, keywords = self.code.load(), self.arguments.load(), self.keywords.load()
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            given = "an item of source.shards" if arguments else "no argument, since source.shards is not set"
            raise JobError(
                f"{self.code.label} cannot be called: {error}. It is given {given}, and any source.fn_kwargs."
            ) from None
        except ValueError:
            pass  # A built-in may have no signature.
        return self._items(partial(function, *arguments, **keywords), line)

    def _items(self, call: Callable[[], Any], line: Callable[[], int]) -> Generator[Any]:
        try:
            made = call()
            if is_table(made):
                made = [made]
            if isinstance(made, Iterable) and not isinstance(made, Mapping | str | bytes):
                yield from made
                return
        except (Exception, SystemExit) as error:
            cause = f"the generator raised {type(error).__name__}: {error}"
            raise GeneratorError(cause, line(), trace=user_traceback(error)) from None
        advice = "with a plain def, not async def" if inspect.isasyncgen(made) else "one at a time"
        raise JobError(
            f"{self.code.label} returned a {type(made).__name__}. It must yield its rows, {advice}."
        )


def list_calls(source: Source, base: Path, tick: Callable[[], None]) -> list[GeneratorCall]:
    """Runs none of the user's code. A call's key has its own item alone, so more items redo nothing."""
    given = source.generator
    code = UserCode(given, base) if isinstance(given, str) else UserObject(given)
    code.check()
    keywords = _sendable(source.fn_kwargs, "source.fn_kwargs")
    secrets = find_secrets({"fn_kwargs": source.fn_kwargs}) | environment_secrets()
    calls, uses = [], Counter[str]()
    for index, item in enumerate([None] if source.shards is None else source.shards):
        arguments = _sendable(() if source.shards is None else (item,), f"source.shards.{index}")
        name = code.label
        if source.shards is not None:
            text, hidden = _spelling(item), secrets | find_secrets({"shards": item})
            is_plain = text is not None and len(text) <= _LONGEST_NAME and redact(text, hidden) == text
            name += f", shard {excerpt(text) if text and is_plain else f'number {index}'}"
        uses[name] += 1
        name = f"<{name}>" if uses[name] == 1 else f"<{name}, use {uses[name]}>"
        stamp = digest(code.fingerprint(), arguments.fingerprint(), keywords.fingerprint(), source.version)
        calls.append(
            GeneratorCall(
                "", name, DEFAULT_SPLIT, 0, stamp, code=code, arguments=arguments, keywords=keywords
            )
        )
        tick()
    return calls


def _sendable(value: object, key: str) -> UserObject:
    try:
        return UserObject(value)
    except JobError as error:
        raise JobError(f"{key}: {error}") from None


def _spelling(item: object) -> str | None:
    """None for an object whose text may differ from run to run."""
    if isinstance(item, range):
        return repr(item)
    try:
        return json.dumps(item, ensure_ascii=False, default=os.fspath)
    except (TypeError, ValueError):
        return None
