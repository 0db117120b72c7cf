"""JSON that is not one row a line: an array, indented objects in a row, or rows under one key."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator

from shardwright.errors import BadFile, excerpt
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.content import open_content
from shardwright.sources.formats.base import Content
from shardwright.sources.formats.json.blocks import BlockMaker
from shardwright.sources.formats.json.cursor import JsonCursor, JsonValue
from shardwright.sources.formats.json.outline import Outline, is_numbered, looks_like_a_table
from shardwright.sources.formats.json.values import not_an_object, scan_value, skip_space
from shardwright.sources.scan import Scan

_VALUES_SAMPLED = 16
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_BEFORE_OBJECT = re.compile(r"[ \t\r\n]*(?=\{)")
_NUMBERED_START = re.compile(rb'\s*\{\s*("[^"]*"\s*:\s*\{\s*)?"\d+"')
# Keys whose array is a file's rows, and keys whose array is one row's conversation.
_ROW_KEYS = {"data", "rows", "records", "items", "examples", "instances", "samples", "entries", "results"}
_TURN_KEYS = {"messages", "conversation", "conversations", "turns", "dialog", "dialogue"}
_TABLE_AS_ONE_ROW = (
    "the file is one object and was read as one row, but looks like a table by ids or by columns. Save it "
    "as a list of rows (in pandas, orient='records'), or set source.format: jsonl if it is one row."
)


def count_line_rows(head: bytes) -> int | None:
    """How many values the first lines hold, or None if the file is not laid out a row a line."""
    text = head.decode(errors="replace")
    count = stop = 0
    while count < _VALUES_SAMPLED and (start := skip_space(text, stop)) < len(text):
        line_end = text.find("\n", start)
        line_end = len(text) if line_end < 0 else line_end
        try:
            stop = scan_value(text, start)[1]
        except (ValueError, RecursionError) as error:
            if count:
                return count
            return None if _starts_a_document(text, start, line_end, error) else 0
        if stop > line_end or (text[start] == "[" and not count and skip_space(text, stop) == len(text)):
            return None
        count += 1
    return count


def _starts_a_document(text: str, start: int, line_end: int, error: Exception) -> bool:
    """Whether a first value that did not parse spans lines, and is not just a broken line of JSONL."""
    if text[start] == "[" or text[start:line_end].strip() == "{":
        return True
    if not isinstance(error, json.JSONDecodeError):
        return False
    # A line that lacks its end can swallow the next row as a value, but fails at the one after.
    return text.count("\n", start, error.pos) > 2


def find_rows_key(content: Content, scan: Scan) -> str | None:
    """The key that holds the rows, if the file is one object that leaves no doubt of it."""
    members = _only_object(content, scan)
    lists = [key for key, value in members.items() if value.is_array_of_objects and key not in _TURN_KEYS]
    if len(lists) == 1 and (lists[0].lower() in _ROW_KEYS or len(members) == 1):
        others = _listed([key for key in members if key != lists[0]])
        scan.note(
            f"the rows were read from the key {excerpt(lists[0])!r}{others and f', leaving out {others}'}. "
            "Set source.format: jsonl to read the whole object as one row."
        )
        return lists[0]
    if lists:
        scan.note(
            f"the file is one object and was read as one row. If its rows are under {_listed(lists)}, "
            "name the key in source.options.field."
        )
    elif looks_like_a_table(members, _ROW_KEYS):
        scan.note(_TABLE_AS_ONE_ROW)
    return None


def note_numbered_rows(content: Content, scan: Scan) -> None:
    """For a file named as JSON Lines, which pandas writes as one object unless it is told `lines=True`."""
    if _NUMBERED_START.match(content.head) and is_numbered(_only_object(content, scan)):
        scan.note(_TABLE_AS_ONE_ROW)


def _only_object(content: Content, scan: Scan) -> dict[str, Outline]:
    """The members of the one object that the file holds; none if it holds anything else."""
    if not content.head.lstrip().startswith(b"{"):
        return {}
    ahead = scan.look_ahead()
    cursor = JsonCursor(open_content(ahead).chunks, ahead)
    try:
        members = {key: _skip_value(cursor) for key in cursor.members()}
        return {} if cursor.peek() else members
    except BadFile:
        return {}  # The reader gets the same error, and knows whether the row or the file is bad.


def _listed(keys: list[str]) -> str:
    return excerpt(", ".join(map(repr, keys[:20])))


def _skip_value(cursor: JsonCursor) -> Outline:
    """Passes over a value without holding a large one."""
    if cursor.peek() != "{":
        return _skip_flat(cursor)
    keys: list[str] = []
    inner = set()
    for key in cursor.members():
        inner.add(_skip_flat(cursor).opening)
        if len(keys) < _VALUES_SAMPLED:
            keys.append(key)
    return Outline("{", frozenset(inner), keys=tuple(keys))


def _skip_flat(cursor: JsonCursor) -> Outline:
    if (opening := cursor.peek()) != "[":
        cursor.value()
        return Outline(opening if opening in '{"' else "")
    inner = Counter(value.text[0] for value in _elements(cursor))
    return Outline("[", frozenset(inner), inner.total())


def read_json_documents(content: Content, key: str | None, scan: Scan) -> Iterator[SourceBlock]:
    cursor = JsonCursor(content.chunks, scan)
    maker = BlockMaker(scan)
    for batch in _batches(_top_level_rows(cursor) if key is None else _rows_under(cursor, key), scan):
        texts = [value.text for value in batch]
        yield from maker.blocks(
            [value.parsed for value in batch], [value.line for value in batch], texts.__getitem__
        )
    scan.lines = cursor.line()


def _batches(values: Iterator[JsonValue], scan: Scan) -> Iterator[list[JsonValue]]:
    batch: list[JsonValue] = []
    size = 0
    for value in values:
        if not isinstance(value.parsed, dict):
            scan.bad_row(not_an_object(value.parsed, value.line, value.text))
            continue
        scan.count("surrogates_repaired", value.lone_surrogates)
        batch.append(value)
        size += len(value.text)
        if size >= limits.BLOCK_BYTES or len(batch) == limits.BLOCK_LINES:
            yield batch
            batch, size = [], 0
    yield batch


def _top_level_rows(cursor: JsonCursor) -> Iterator[JsonValue]:
    if cursor.peek() == "[":
        yield from _elements(cursor)
        if cursor.peek():
            raise cursor.fault(
                "more follows the array of rows", "A file holds one array, or objects in a row."
            )
    while cursor.peek():
        yield from cursor.values(_BEFORE_OBJECT)
        yield cursor.value()


def _elements(cursor: JsonCursor) -> Iterator[JsonValue]:
    """The next array's elements. If the first is a string, strings become rows with the column `text`."""
    of_texts = None
    for _ in cursor.items():
        for value in [*cursor.values(_COMMA), cursor.value()]:
            is_text = isinstance(value.parsed, str)
            of_texts = is_text if of_texts is None else of_texts
            yield value._replace(parsed={"text": value.parsed}) if of_texts and is_text else value


def _rows_under(cursor: JsonCursor, field: str) -> Iterator[JsonValue]:
    advice = "Correct source.options.field."
    while cursor.peek():
        if cursor.peek() != "{":
            raise cursor.fault(f"this is not an object, so it has no key {field!r}", advice)
        line, found, others = cursor.line(), False, []
        for key in cursor.members():
            if key != field:
                others.append(key)
                _skip_value(cursor)
            elif cursor.peek() == "[":
                found = True
                yield from _elements(cursor)
            else:
                raise cursor.fault(f"the key {field!r} does not hold an array", advice)
        if not found:
            raise BadFile(
                f"the object has no key {field!r}, only {_listed(others) or 'none'}", line, advice=advice
            )
