"""The symbols of a short text, in which one of them can be the whole difference: 12 + 4 and 12 - 4."""

from __future__ import annotations

import re

import xxhash

# From here on, one changed word no longer takes a text below the default threshold either.
SHORT_WORDS = 50
SHORT_BYTES = 2000

# Symbols outside ASCII, such as ÷, are words already. These others are punctuation to Unicode.
_ALWAYS = r"#$%&()*+/<=>@\[\\\]^`{|}~·‰′″＃％＆（）＊／"
_DASHES = r"\-‐‑–－"
_MARKS = ".,:!"
_SYMBOL = re.compile(
    rf"""([{_ALWAYS}{_DASHES}{_MARKS}])
    (?: (?<=[{_ALWAYS}])
      | (?<=[{_DASHES}]) (?! (?<=[^\W\d]{{2}}.) [^\W\d] | (?<=[^\W\d].) [^\W\d]{{2}} )  # No hyphen in a word.
      | (?<=[.]) (?<![^\W\d].) (?=\d) | (?<=\d[,:]) (?=\d)                            # .5  1,5  3:4
      | (?<=!) (?: (?==) | (?<=\d.) | (?<!\w.) (?=\w) )                               # !=  5!  !x
    )
    (?= \W{{0,16}}+ (\w{{0,16}}+) \W{{0,16}}+ (\w{{0,16}}) )  # The next two words give its place.
    """,
    re.VERBOSE,
)
_SAME = str.maketrans("‐‑–－＃％＆（）＊／", "----#%&()*/")


def hash_symbols(text: str) -> int:
    """Zero if there are none. The punctuation of a sentence does not count."""
    found = _SYMBOL.findall(text)
    return (
        xxhash.xxh3_64_intdigest(" ".join(map(" ".join, found)).lower().translate(_SAME).encode())
        if found
        else 0
    )
