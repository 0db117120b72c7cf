"""Measure a page's markup in one pass, before a parser sees it.

The parsers take time quadratic in the depth of elements, in the number of distinct names, and in the
pieces of text that lie in a table but in no cell.

The depth is estimated: of HTML's rules for closing elements, only the common ones are followed.
"""

from __future__ import annotations

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.compiled import kernel, kernel_part

Bytes = NDArray[np.uint8]
Keys = NDArray[np.int64]

# A page may have this much of each.
MAX_DEPTH = 1000
MAX_NAMES = 2000
MAX_STRAY_TEXTS = 2000
# Of the hash table of names, which is never full.
_SLOTS = 8191

_LESS, _GREATER, _SLASH, _BANG, _DASH, _EQUALS, _QUOTE, _APOSTROPHE, _SPACE, _A, _Z = b"<>/!-=\"' az"
_LOWER_CASE = 0x20


@kernel_part
def _extend(key: int, byte: int) -> int:
    """A hash of text in either case, a byte at a time."""
    return (key * 127 + (byte | _LOWER_CASE)) & (2**55 - 1)


def _keys(names: str) -> tuple[int, ...]:
    return tuple(reduce(_extend, name.encode(), 0) for name in names.split())


_VOID = _keys("br img meta link input source hr wbr area base basefont col embed frame param track")
# Their content is text, whatever it looks like.
_RAW = _keys("script style textarea title xmp iframe noembed noframes")
# In them, `/>` closes an element.
_FOREIGN = _keys("svg math")
# The next of them closes one that is open.
_END_OPTIONAL = _keys("p li td th tr dd dt option optgroup tbody thead tfoot colgroup rt rp")
# A parser opens them again after the block that they were left open in.
_FORMATTING = _keys("b i u s em strong font big small strike tt code nobr")
_INLINE = _FORMATTING + _keys("a span label sub sup")
_AROUND_CELLS = _keys("table tbody thead tfoot tr")
_LINK = _keys("a")[0]


@kernel_part
def _name(page: Bytes, at: int) -> tuple[int, int]:
    """The key of the name that starts at `at`, and where it ends."""
    key = 0
    while at < len(page) and page[at] > _SPACE and page[at] not in (_SLASH, _GREATER, _EQUALS):
        key = _extend(key, page[at])
        at += 1
    return key, at


@kernel_part
def _find(page: Bytes, byte: int, at: int) -> int:
    while at < len(page) and page[at] != byte:
        at += 1
    return at


@kernel_part
def _skip_spaces(page: Bytes, at: int) -> int:
    while at < len(page) and page[at] <= _SPACE:
        at += 1
    return at


@kernel_part
def _add_name(key: int, names: Keys, count: int) -> int:
    """Add to a hash table of `count` names, in which -1 marks a free slot. Returns its size."""
    slot = key % _SLOTS
    while names[slot] >= 0 and names[slot] != key:
        slot = (slot + 1) % _SLOTS
    if names[slot] == key or count > MAX_NAMES:
        return count
    names[slot] = key
    return count + 1


@kernel_part
def _attributes(page: Bytes, at: int, names: Keys, count: int) -> tuple[int, int]:
    """Add those that follow a tag's name to `names`. Returns its size, and the place of the tag's `>`."""
    while at < len(page) and page[at] != _GREATER:
        if page[at] <= _SPACE or page[at] == _SLASH:
            at += 1
        elif page[at] != _EQUALS:
            key, at = _name(page, at)
            count = _add_name(key, names, count)
        else:
            at = _skip_spaces(page, at + 1)
            if at < len(page) and page[at] in (_QUOTE, _APOSTROPHE):
                at = _find(page, page[at], at + 1) + 1
                continue
            while at < len(page) and page[at] > _SPACE and page[at] != _GREATER:
                at += 1
    return count, min(at, len(page))


@kernel_part
def _end_of_comment(page: Bytes, at: int) -> int:
    at = _find(page, _GREATER, at)
    while at < len(page) and not (page[at - 1] == _DASH and page[at - 2] == _DASH):
        at = _find(page, _GREATER, at + 1)
    return at


@kernel_part
def _end_of_raw_text(page: Bytes, key: int, at: int) -> int:
    at = _find(page, _LESS, at) + 1
    while at < len(page) and not (page[at] == _SLASH and _name(page, at + 1)[0] == key):
        at = _find(page, _LESS, at) + 1
    return at


@kernel_part
def _closed_by(key: int, is_end: bool, stack: Keys, depth: int) -> int:
    """The depth that is left when the tag has closed what it closes."""
    is_optional = key in _END_OPTIONAL
    if not (is_end or is_optional or key == _LINK):
        return depth
    left = depth
    for place in range(depth - 1, -1, -1):
        if stack[place] == key:
            return place
        if is_optional and not is_end and stack[place] in _END_OPTIONAL:
            left = place
        elif stack[place] not in _INLINE and (key in _INLINE or not is_end):
            break
    return left


@kernel_part
def _add(value: int, values: Keys, count: int) -> int:
    """Add to a set, which is the first `count` of `values`. Returns its size, and stops growing when full."""
    for place in range(count):
        if values[place] == value:
            return count
    if count == len(values):
        return count
    values[count] = value
    return count + 1


@kernel(f"UniTuple(int64, 3)(Array(uint8, 1, 'C', readonly=True){', int64[::1]' * 4})")
def _measure(page: Bytes, stack: Keys, tags: Keys, left_open: Keys, names: Keys) -> tuple[int, int, int]:
    """`stack` holds the key of each open element's name, and `tags` that of a formatting element's whole tag.

    `left_open` is the set of such tags that will be opened again.
    """
    at = depth = deepest = name_count = stray_texts = reopened = 0
    foreign_depth = -1
    while deepest < len(stack):
        if depth and stack[depth - 1] in _AROUND_CELLS:
            at = _skip_spaces(page, at + 1 if at < len(page) and page[at] == _GREATER else at)
            stray_texts += at < len(page) and page[at] != _LESS
        at = _find(page, _LESS, at) + 1
        if at + 1 >= len(page):
            break
        if page[at] == _BANG and page[at + 1] == _DASH:
            at = _end_of_comment(page, at)
            continue
        is_end = page[at] == _SLASH
        start = at + 1 if is_end else at
        if not _A <= page[start] | _LOWER_CASE <= _Z:
            continue
        key, at = _name(page, start)
        name_count, at = _attributes(page, at, names, _add_name(key, names, name_count))
        before, depth = depth, _closed_by(key, is_end, stack, depth)
        for place in range(depth + 1, before):
            if stack[place] in _FORMATTING:
                reopened = _add(tags[place], left_open, reopened)
        deepest = max(deepest, depth + reopened + 1)
        if depth <= foreign_depth:
            foreign_depth = -1
        if is_end or key in _VOID or (page[at - 1] == _SLASH and (foreign_depth >= 0 or key in _FOREIGN)):
            continue
        if key in _RAW:
            # Back to the `<` of its end tag.
            at = _end_of_raw_text(page, key, at) - 1
            continue
        if key in _FOREIGN and foreign_depth < 0:
            foreign_depth = depth
        stack[depth], tags[depth] = key, 0
        if key in _FORMATTING:
            for place in range(start, at):
                tags[depth] = _extend(tags[depth], page[place])
        depth += 1
    return deepest, name_count, stray_texts


def measure_markup(page: bytes) -> tuple[int, int, int]:
    """The greatest depth, the distinct names of tags and attributes, and the texts outside a table's cells.

    A page without tags has depth 0. Counting may stop once a limit is passed.
    """
    stack, tags, left_open = np.empty((3, MAX_DEPTH + 1), np.int64)
    return _measure(np.frombuffer(page, np.uint8), stack, tags, left_open, np.full(_SLOTS, -1, np.int64))


def passed_limit(depth: int, names: int, stray_texts: int) -> str | None:
    if depth > MAX_DEPTH:
        return f"elements are nested over {MAX_DEPTH:,} deep"
    if names > MAX_NAMES:
        return f"tags and attributes have over {MAX_NAMES:,} different names"
    if stray_texts > MAX_STRAY_TEXTS:
        return f"over {MAX_STRAY_TEXTS:,} pieces of text lie in a table but in no cell"
    return None
