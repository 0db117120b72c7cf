"""Cut text into words where spaCy's English tokenizer does, in time linear in its length.

A *piece* is a run of characters between whitespace. Prefixes and suffixes are peeled off it, and what
is left is cut at infixes unless it is a URL. An *exception*, such as `don't` or `Mr.`, has its own cuts.

Throughout, `points` are code points, `kinds` their class bits, and `cuts[i]` says that a word starts
at `i`. `known` is a hash table of short strings, with a row of (hash, entry) in each slot.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.compiled import kernel, kernel_part

Array = NDArray[Any]

# The classes in english.json, and then those in `words._OWN_CLASSES`. Each has a bit in `kinds`.
CLASSES = (
    *("space", "letter", "alpha", "lower", "upper", "quote", "prefix", "suffix", "infix", "before_period"),
    *("punctuation", "sentence_mark", "terminal_mark", "content"),
    *("plain", "digit", "operator", "hyphen", "separator", "degree_scale", "scheme", "host"),
)
SPACE, LETTER, ALPHA, LOWER, UPPER, QUOTE, PREFIX, SUFFIX, INFIX, BEFORE_PERIOD = (1 << n for n in range(10))
PUNCTUATION, SENTENCE_MARK, TERMINAL_MARK, CONTENT = (1 << n for n in range(10, 14))
PLAIN, DIGIT, OPERATOR, HYPHEN, SEPARATOR, DEGREE_SCALE, SCHEME, HOST = (1 << n for n in range(14, 22))
# Of a word: whitespace other than one space follows it.
BEFORE_EXTRA_SPACE = 1 << 22

# The most characters of a string in `known`. Bit i of an exception's entry is its `cuts[i]`.
LONGEST = 12
EXCEPTION, AFTER_NUMBER, LONG_PREFIX, LONG_SUFFIX = (1 << n for n in (0, 12, 13, 14))
SLOT_BITS = 14
# The hash of `a + b` is `hash(a) * BASE ** len(b) + hash(b)`, modulo 2 ** 64.
BASE = np.uint64(0x9E3779B97F4A7C15)
_ZERO, _ONE, _TO_SLOT = np.uint64(0), np.uint64(1), np.uint64(64 - SLOT_BITS)
_PERIOD, _COMMA, _PLUS, _MINUS, _COLON, _SLASH, _AT, _DASH, _DEGREE, _DOLLAR = map(ord, ".,+-:/@—°$")
_QUESTION, _HASH, _UNDERSCORE, _BLANK, _NOUGHT = map(ord, "?#_ 0")


@kernel_part
def _extend(key: np.uint64, point: int) -> np.uint64:
    return key * BASE + np.uint64(point + 1)


@kernel_part
def _look_up(known: Array, key: np.uint64) -> Any:
    slot = key * BASE >> _TO_SLOT
    while known[slot, 0] != key and known[slot, 1]:
        slot += _ONE
    return np.int64(known[slot, 1])


@kernel_part
def _entry(points: Array, known: Array, start: int, stop: int) -> int:
    """What `known` has for these characters, or 0."""
    if stop - start > LONGEST:
        return 0
    key = _ZERO
    for at in range(start, stop):
        key = _extend(key, points[at])
    return int(_look_up(known, key))


@kernel_part
def _cut_as_exception(points: Array, known: Array, cuts: Array, start: int, stop: int) -> bool:
    entry = _entry(points, known, start, stop)
    if not entry & EXCEPTION:
        return False
    for at in range(start, stop):
        cuts[at] = entry >> (at - start) & 1
    return True


@kernel_part
def _run(points: Array, start: int, stop: int) -> int:
    """How many times the character at `start` stands in a row."""
    at = start + 1
    while at < stop and points[at] == points[start]:
        at += 1
    return at - start


@kernel_part
def _prefix(points: Array, kinds: Array, known: Array, start: int, stop: int) -> int:
    """The length of the prefix, or 0."""
    if kinds[start] & PREFIX:
        return 1
    if points[start] == _PLUS:
        return 0 if start + 1 < stop and kinds[start + 1] & DIGIT else 1
    if points[start] == _PERIOD:
        periods = _run(points, start, stop)
        return periods if periods > 1 else 0
    for end in range(start + 2, min(start + 3, stop) + 1):
        if points[end - 1] == _DOLLAR and _entry(points, known, start, end) & LONG_PREFIX:
            return end - start
    return 0


@kernel_part
def _suffix(points: Array, kinds: Array, known: Array, start: int, stop: int) -> int:
    """The length of the suffix, or 0."""
    last = stop - 1
    if last <= start:
        return 1 if last == start and kinds[last] & SUFFIX else 0
    if points[last] == _PERIOD:
        at = last
        while at > start and points[at - 1] == _PERIOD:
            at -= 1
        if at < last or kinds[last - 1] & BEFORE_PERIOD:
            return stop - at
        if last - start < 2:
            return 0
        is_degrees = points[last - 2] == _DEGREE and kinds[last - 1] & DEGREE_SCALE != 0
        return 1 if is_degrees or kinds[last - 2] & kinds[last - 1] & UPPER else 0
    for at in range(last, max(start, last - 5), -1):
        if kinds[at - 1] & DIGIT and _entry(points, known, at, stop) & AFTER_NUMBER:
            return stop - at
    if kinds[last - 1] & SUFFIX and _entry(points, known, last - 1, stop) & LONG_SUFFIX:
        return 2
    return 1 if kinds[last] & SUFFIX else 0


@kernel_part
def _infix(points: Array, kinds: Array, at: int, stop: int) -> int:
    """The length of the infix at `at`, which is not a word's first character, or 0."""
    point, kind, before = points[at], kinds[at], kinds[at - 1]
    if kind & INFIX or at + 1 == stop:
        return 1 if kind & INFIX else 0
    after = kinds[at + 1]
    if point == _PERIOD:
        periods = _run(points, at, stop)
        return periods if periods > 1 or (before & (LOWER | QUOTE) and after & (UPPER | QUOTE)) else 0
    if point == _COMMA:
        return 1 if before & after & ALPHA else 0
    if kind & OPERATOR and before & DIGIT and (after & DIGIT or points[at + 1] == _MINUS):
        return 1
    if kind & (HYPHEN | SEPARATOR) and before & (ALPHA | DIGIT):
        length = _run(points, at, min(stop, at + (3 if point == _MINUS else 2 if point == _DASH else 1)))
        return length if at + length < stop and kinds[at + length] & ALPHA else 0
    return 0


@kernel_part
def _is_public(address: int) -> bool:
    first, first_two = address >> 24, address >> 16
    is_private = (first == 10) | (first == 127) | (address >> 20 == 0xAC1)
    is_private |= (first_two == 0xA9FE) | (first_two == 0xC0A8)
    return (not is_private) & (0 < first < 224) & (0 < address & 255 < 255)


@kernel_part
def _is_host_and_path(points: Array, kinds: Array, at: int, stop: int) -> bool:
    """Whether this is a domain name or a public IPv4 address, then perhaps a port, then perhaps a path."""
    labels, address = 0, 0
    while True:
        start, shared, number = at, -1, 0
        while at < stop and (kinds[at] & HOST or points[at] == _MINUS or points[at] == _UNDERSCORE):
            shared &= kinds[at]
            number = min(number * 10 + points[at] - _NOUGHT, 256)
            at += 1
        if not (0 < at - start <= 64 and kinds[start] & kinds[at - 1] & HOST):
            return False
        labels += 1
        address = address << 8 | number if shared & DIGIT and number < 256 and address >= 0 else -1
        if at == stop or points[at] != _PERIOD:
            break
        at += 1
    is_name = (labels > 1) & (shared & LOWER != 0) & (1 < at - start < 64)
    if not is_name | ((labels == 4) & _is_public(address)):
        return False
    if at < stop and points[at] == _COLON:
        start = at = at + 1
        while at < stop and kinds[at] & DIGIT:
            at += 1
        if not 2 <= at - start <= 5:
            return False
    return at == stop or bool((points[at] == _SLASH) | (points[at] == _QUESTION) | (points[at] == _HASH))


@kernel_part
def _is_url(points: Array, kinds: Array, start: int, stop: int) -> bool:
    """The host comes first, or after `scheme://`, or after `user@`."""
    at = start
    while at < stop and kinds[at] & SCHEME:
        at += 1
    has_scheme = start + 2 <= at < stop - 3 and points[at] == _COLON
    host = at + 3 if has_scheme and points[at + 1] == _SLASH and points[at + 2] == _SLASH else start
    for at in range(host, stop):
        if (at == host or (points[at - 1] == _AT and at > start + 1)) and _is_host_and_path(
            points, kinds, at, stop
        ):
            return True
    return False


@kernel_part
def _cut_piece(points: Array, kinds: Array, known: Array, cuts: Array, start: int, stop: int) -> None:
    cuts[stop] = 1
    while start < stop:
        if _cut_as_exception(points, known, cuts, start, stop):
            return
        prefix = _prefix(points, kinds, known, start, stop)
        cuts[start + prefix] = 1
        if prefix and _cut_as_exception(points, known, cuts, start + prefix, stop):
            return
        suffix = _suffix(points, kinds, known, start + prefix, stop)
        cuts[stop - suffix] = 1
        if suffix and _cut_as_exception(points, known, cuts, start, stop - suffix):
            return
        if not prefix + suffix:
            break
        start, stop = start + prefix, stop - suffix
    at, may_be_url = start + 1, True
    while at < stop:
        infix = 0 if kinds[at] & PLAIN else _infix(points, kinds, at, stop)
        if infix:
            if may_be_url and _is_url(points, kinds, start, stop):
                return
            may_be_url = False
            cuts[at] = cuts[at + infix] = 1
        at += max(infix, 1)


@kernel_part
def _join_exceptions(points: Array, known: Array, cuts: Array, start: int, stop: int) -> None:
    """Finds exceptions that are several words of a piece, such as the `a.m.` in `early/a.m.`."""
    for second in range(start + 1, stop):
        if cuts[second]:
            for end in range(min(stop, start + LONGEST), second, -1):
                if cuts[end] and _cut_as_exception(points, known, cuts, start, end):
                    break
        if cuts[second]:
            start = second


@kernel_part
def _decode(data: Array, at: int, stop: int, classes: Array, points: Array, kinds: Array, cuts: Array) -> int:
    """Reads valid UTF-8 into the last three arrays, and gives its length. Unsigned indices are faster."""
    length = 0
    while at < stop:
        point: Any = np.int64(data[np.uint64(at)])
        end = at + 1
        if point >= 0xC0:
            end += 1 + (point >= 0xE0) + (point >= 0xF0)
            point &= 0x7F >> (end - at)
            for place in range(at + 1, end):
                point = point << 6 | data[place] & 0x3F
        index = np.uint64(length)
        points[index], kinds[index], cuts[index] = point, classes[np.uint64(point)], 0
        at, length = end, length + 1
    return length


@kernel(
    "void(Array(u1, 1, 'C', readonly=True), i8[::1], i4[::1], u8[:, ::1], i4[::1], i4[::1], u1[::1], "
    "i8[::1], u8[::1], u8[::1], i4[::1], i4[::1])"
)
def find_words(
    data: Array,
    edges: Array,
    classes: Array,
    known: Array,
    points: Array,
    kinds: Array,
    cuts: Array,
    word_edges: Array,
    hashes: Array,
    shifts: Array,
    lengths: Array,
    word_kinds: Array,
) -> None:
    """Fills the last five arrays, as `Words` describes them, for the texts between `edges` of `data`.

    `points`, `kinds` and `cuts` are room for one text at a time.
    """
    count = 0
    for text in range(len(edges) - 1):
        at, end = 0, _decode(data, edges[text], edges[text + 1], classes, points, kinds, cuts)
        while at < end:
            if kinds[at] & SPACE:
                if count > word_edges[text] and (points[at] != _BLANK or kinds[at - 1] & SPACE):
                    word_kinds[count - 1] |= BEFORE_EXTRA_SPACE
                at += 1
                continue
            stop, key, shift = at, _ZERO, _ONE
            while stop < end and kinds[np.uint64(stop)] & PLAIN:
                key, shift = _extend(key, points[np.uint64(stop)]), shift * BASE
                stop += 1
            # Four pieces in five are letters alone, and no exception cuts them.
            if (stop == end or kinds[stop] & SPACE) and _look_up(known, key) <= EXCEPTION:
                hashes[count], shifts[count], lengths[count] = key, shift, stop - at
                word_kinds[count] = LETTER | CONTENT
                at, count = stop, count + 1
                continue
            while stop < end and not kinds[stop] & SPACE:
                stop += 1
            _cut_piece(points, kinds, known, cuts, at, stop)
            _join_exceptions(points, known, cuts, at, stop)
            while at < stop:
                start, key, shift, some, shared = at, _ZERO, _ONE, 0, -1
                while at == start or not cuts[at]:
                    key, shift = _extend(key, points[at]), shift * BASE
                    some, shared = some | kinds[at], shared & kinds[at]
                    at += 1
                hashes[count], shifts[count], lengths[count] = key, shift, at - start
                mark = some & SENTENCE_MARK if at - start == 1 else 0
                word_kinds[count] = some & (LETTER | CONTENT) | shared & PUNCTUATION | mark
                count += 1
        word_edges[text + 1] = count
