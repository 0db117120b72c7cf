"""Match names against globs."""

from __future__ import annotations

import fnmatch
import re
from functools import lru_cache

WILDCARD = re.compile(r"[*?\[]")
_ENDING = re.compile(r"(.*?)((?:\.\w+)+)")


def gives_ending(glob: str) -> bool:
    return bool(WILDCARD.search(glob) and _ENDING.fullmatch(glob))


@lru_cache(maxsize=256)
def compile_segment(segment: str) -> re.Pattern[str]:
    """The regex for one segment of a glob. Its file ending matches in either case."""
    if not (parts := _ENDING.fullmatch(segment)):
        return re.compile(fnmatch.translate(segment))
    either_case = "".join(f"[{char.lower()}{char.upper()}]" if char.isalpha() else char for char in parts[2])
    return re.compile(fnmatch.translate(parts[1] + either_case))


def matches(glob: str, path: str) -> bool:
    """Whether the glob matches the path, or a folder above it."""
    names = path.split("/")
    # How many of the names the segments so far can have matched.
    counts = {0}
    for segment in glob.split("/"):
        if segment == "**":
            counts = set(range(min(counts), len(names)))
        else:
            match = compile_segment(segment).match
            counts = {n + 1 for n in counts if n < len(names) and (names[n] == segment or match(names[n]))}
        if not counts:
            return False
    return True
