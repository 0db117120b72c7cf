"""Match names against globs, and spell out ranges in braces."""

from __future__ import annotations

import fnmatch
import re
from functools import lru_cache
from itertools import product
from math import prod

from shardwright.errors import JobError
from shardwright.job.secrets import public_url

WILDCARD = re.compile(r"[*?\[]")
_ENDING = re.compile(r"(.*?)((?:\.\w+)+)")
RANGE = re.compile(r"\{([0-9]{1,18})\.\.([0-9]{1,18})\}")
_MOST_IN_RANGES = 100_000


def expand_ranges(path: str) -> list[str]:
    """`a-{08..10}` gives `a-08`, `a-09` and `a-10`, as in a shell."""
    ranges = []
    for ends in RANGE.findall(path):
        low, high = sorted(map(int, ends))
        is_padded = any(len(end) > 1 and end.startswith("0") for end in ends)
        ranges.append((range(low, high + 1), max(map(len, ends)) if is_padded else 0))
    if prod(len(numbers) for numbers, _ in ranges) > _MOST_IN_RANGES:
        raise JobError(f"source {public_url(path)} stands for over {_MOST_IN_RANGES:,} paths. Use a glob.")
    first, *between = RANGE.split(path)[::3]
    choices = [
        [str(number).zfill(width) + text for number in numbers]
        for (numbers, width), text in zip(ranges, between, strict=True)
    ]
    return [first + "".join(rest) for rest in product(*choices)]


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
