"""Read the examples of `against` into an index, and name the one that a text has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.columns.convert import to_values
from shardwright.errors import JobError, describe_place, excerpt, printable
from shardwright.steps.base import Workspace
from shardwright.steps.decontaminate.index import FEWEST_WORDS, Passages, encode_index, passages_of
from shardwright.steps.decontaminate.letters import chunks
from shardwright.steps.reference import ReferenceRows

# About one for each word. Each takes 24 bytes in every worker, and three times that while it is indexed.
MAX_PASSAGES = 20_000_000
_QUOTED_CHARACTERS = 80
_ORIGIN = ("_file", "_line")


class Examples(msgspec.Struct):
    """The names of the files, and then lists with an item for each text that is looked for."""

    names: list[str] = []
    files: list[int] = []
    lines: list[int] = []
    quotes: list[str] = []

    def describe(self, number: int) -> str:
        return f"{describe_place(self.names[self.files[number]], self.lines[number])}: {self.quotes[number]}"


def strings_in(value: object) -> Iterator[str]:
    """Also those in lists and objects, such as a question's choices or a conversation's messages."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def index_examples(
    parts: Iterable[ReferenceRows], columns: Sequence[str], ngram: int, workspace: Workspace
) -> dict[str, Any]:
    """The paths of the index and of the `Examples`, and each file's counts of rows."""
    examples, size = Examples(), 0
    passages: list[Passages] = []
    files: dict[str, dict[str, int]] = {}
    held: dict[str, dict[str, None]] = {}
    with_text: set[str] = set()
    for file, table, lines in parts:
        if file not in files:
            examples.names.append(file)
        counts = files.setdefault(file, {"examples": 0, "too_short": 0})
        held.setdefault(file, {}).update(dict.fromkeys(table.schema.names))
        rows, texts = _texts(table, columns, with_text)
        is_indexed = np.zeros(table.num_rows, np.bool_)
        for first, some in chunks(texts):
            workspace.tick()
            found = passages_of(some, np.arange(first, first + len(some)), ngram)
            used, numbers = np.unique(found["example"], return_inverse=True)
            found["example"] = len(examples.lines) + numbers
            for index in used.tolist():
                is_indexed[rows[index]] = True
                examples.files.append(len(examples.names) - 1)
                examples.lines.append(int(lines[rows[index]]))
                examples.quotes.append(_quote(texts[index]))
            passages.append(found)
            if (size := size + len(found)) > MAX_PASSAGES:
                raise JobError(
                    f"it has more than {MAX_PASSAGES:,} words. Name only the test files and their questions' "
                    "`columns`, or divide them among several steps."
                )
        counts["examples"] += table.num_rows
        counts["too_short"] += table.num_rows - int(is_indexed.sum())
    _check_columns(columns, held, with_text)
    if not size:
        fewest = min(FEWEST_WORDS, ngram)
        raise JobError(
            f"it has no text of {fewest} words or more, so nothing could be found. Check `columns`."
        )

    def keep(data: bytes) -> str:
        with workspace.new_blob() as blob:
            blob.write(data)
            return workspace.keep_blob(blob)

    passages[:] = [np.concatenate(passages)]
    index = encode_index(passages[0], np.array(examples.files, np.int32), workspace.tick)
    return {"passages": keep(index), "examples": keep(msgspec.json.encode(examples)), "files": files}


def _texts(table: pa.Table, columns: Sequence[str], with_text: set[str]) -> tuple[list[int], list[str]]:
    """Each string with its row, row by row. Adds the columns that have one to `with_text`."""
    names = [name for name in table.schema.names if name in columns or not (columns or name in _ORIGIN)]
    rows, texts = [], []
    for row, values in enumerate(zip(*(to_values(table[name]) for name in names), strict=True)):
        for name, value in zip(names, values, strict=True):
            for text in strings_in(value):
                with_text.add(name)
                rows.append(row)
                texts.append(text)
    return rows, texts


def _quote(text: str) -> str:
    """Cut between words, so that `redact` meets no half of an address."""
    if len(text) <= _QUOTED_CHARACTERS:
        return " ".join(text.split())
    words = text[:_QUOTED_CHARACTERS].split()
    return f"{' '.join(words[:-1] or words)} ..."


def _check_columns(columns: Sequence[str], held: dict[str, dict[str, None]], with_text: set[str]) -> None:
    """Files may differ in which of `columns` they have. One with none would never match."""
    every = list({name: None for names in held.values() for name in names})
    for name in columns if every else ():
        if name not in every:
            near = get_close_matches(name, every, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"There are: {excerpt(', '.join(every))}."
            raise JobError(f"no file has a column {name!r}. {hint}")
        if name not in with_text:
            raise JobError(f"the column {name!r} holds no text. Leave it out of `columns`.")
    for file, names in held.items():
        if columns and names and names.keys().isdisjoint(columns):
            raise JobError(
                f"{printable(file)} has none of `columns`. Add one of its own: {excerpt(', '.join(names))}."
            )
