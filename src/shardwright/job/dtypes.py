"""Normalise the names that pandas, polars, Arrow and job files give to column types."""

import re
from difflib import get_close_matches

ANY = "object"
_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NUMBERS += ["float16", "float32", "float64"]
_NAMES = {name: name for name in _NUMBERS} | {
    spelling: name
    for name, spellings in {
        "int64": "int integer",
        "float64": "float double",
        "bool": "bool boolean",
        "string": "string str utf8 large_string category categorical enum",
        "binary": "binary bytes large_binary",
        "timestamp": "timestamp datetime datetime64",
        "date": "date date32 date64",
        "time": "time time32 time64",
        "duration": "duration timedelta timedelta64",
        "decimal": "decimal decimal128 decimal256",
        "list": "list array large_list fixed_size_list",
        "struct": "struct dict",
        "map": "map",
        "json": "json",
        "null": "null",
        ANY: "object",
    }.items()
    for spelling in spellings.split()
}


def plain_dtype(spelling: str) -> str:
    """`Int64` is `int64`, `datetime64[ns]` is `timestamp`, and `List(String)` is `list<string>`."""
    bare = re.sub(r"^typing\.|^<class '(\w+)'>$", r"\1", spelling.strip().lower())
    head, inner = re.split(r"[<(\[]|$", bare, maxsplit=1)
    if head not in _NAMES:
        near = get_close_matches(head, _NAMES, n=1)
        hint = (
            f"Did you mean {near[0]!r}?" if near else "Some are: string, int64, float64, bool, list<int32>."
        )
        raise ValueError(f"{spelling!r} is not a type. {hint}")
    if _NAMES[head] == "list" and inner:
        return f"list<{plain_dtype(re.sub(r'^[a-z]+: ', '', _first_argument(inner)))}>"
    return _NAMES[head]


def _first_argument(arguments: str) -> str:
    depth = 0
    for index, character in enumerate(arguments):
        depth += (character in "<([") - (character in ">)]")
        if depth < 0 or (depth == 0 and character == ","):
            return arguments[:index]
    return arguments
