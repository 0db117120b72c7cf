"""What shows only in the text of an SQL expression, before polars parses it. This imports no polars."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.errors import JobError

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_TEXT = r"'(?:[^']|'')*'"
_QUOTED = rf"""[eE]'(?:\\.|[^'\\]|'')*'|{_TEXT}|"(?:[^"]|"")*"|`[^`]*`|\$\$.*?\$\$"""
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})
      | (?P<like>(?i:i?like))\s*(?P<pattern>{_TEXT})(?:\s*(?i:escape)\s*(?P<escape>{_TEXT}))?
      | (?P<quoted>{_QUOTED})
      | (?P<word>[^\W\d]\w*)
      | (?P<number>(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][+-]?\d+)?)""",
    re.VERBOSE | re.DOTALL,
)
# Of a text that has been through `without_text`.
_PIECE = re.compile(r"array\s*<[\w\s<]*>+|\.?\w+|''|[-#]>>?|<=>|<<|>>|=>|[<>!=]=|<>|!?~~?\*?|&&|\|\||\S")
_EQUALITIES = {"=", "==", "!=", "<>", "<=>"}
_ORDERINGS = {"<", "<=", ">", ">="}
_TESTS = {"between", "in", "is", "like", "ilike", "rlike", "regexp", "~", "~*", "!~", "!~*"}
_JOINS = {"&": "AND", "&&": "AND", "|": "OR", "||": "OR"}
_SEPARATORS = {"and", "or", "xor", ",", "when", "then", "else"}
_INDEX_ZERO = re.compile(r"(?<!\barray)(?<=[\w\])'])\[\s*0+\s*\]")
_BARE_DATE = re.compile(r"\b\d{4}[-/]\d\d?[-/]\d")
_FLOAT_IN_LIST = re.compile(r"\b(in|any|array_contains)\s*\(")
_FLOAT = re.compile(r"\.\d|\d\.|\de")


def without_text(sql: str) -> str:
    """In lower case, with no comments and with nothing between its quotes."""

    def blank(token: re.Match[str]) -> str:
        if token["like"]:
            return f"{token['like']} ''"
        return "''" if token["quoted"] else " " if token["comment"] else token[0]

    return _TOKEN.sub(blank, sql).lower()


def for_polars(sql: str) -> str:
    """polars has no ESCAPE, and takes 0.5 for a decimal, whose arithmetic rounds to the literal's digits."""

    def respell(token: re.Match[str]) -> str:
        if token["escape"]:
            return _like_as_regex(sql, token)
        if not token["number"]:
            return token[0]
        number = token["number"].replace("_", "")
        return f"{number}0e0" if "." in number and "e" not in number.lower() else number

    return _TOKEN.sub(respell, sql)


def _like_as_regex(sql: str, token: re.Match[str]) -> str:
    pattern, escape = (token[part][1:-1].replace("''", "'") for part in ("pattern", "escape"))
    if len(escape) > 1:
        raise JobError(f"{sql!r} needs a single character after ESCAPE, such as '!'.")
    parts, characters = [], iter(pattern)
    for character in characters:
        if character != escape and character in "%_":
            parts.append(".*" if character == "%" else ".")
        elif literal := next(characters, "") if character == escape else character:
            parts.append(literal if literal.isalnum() else f"\\x{{{ord(literal):x}}}")
        else:
            raise JobError(
                f"{sql!r} has a pattern that ends in its escape character. Write it twice to match it."
            )
    return f"REGEXP '(?s{'i' * (token['like'].lower() == 'ilike')})^{''.join(parts)}$'"


def interval_literals(sql: str) -> list[str]:
    return re.findall(rf"(?i)\binterval\s*{_TEXT}(?:\s*(?:week|day|hour|minute|second)s?\b)?", sql)


def backslash_note(sql: str) -> str | None:
    """Other dialects of SQL escape with a backslash. Here it is a character, as in `LIKE 'C:\\%'`."""
    for token in _TOKEN.finditer(sql):
        if token["like"] and not token["escape"] and re.search(r"\\[%_]", token["pattern"]):
            return (
                f"in {token[0]}, the backslash stands for itself. Add ESCAPE '\\' if it is meant to make "
                "the % or _ after it a plain character, or ESCAPE '' if it is not."
            )
    return None


@dataclass(frozen=True)
class _Chain:
    """Two comparisons with no AND, OR or parenthesis between them. The second compares the first's result."""

    first: str
    second: str
    # The last of &, |, && and || between them.
    join: str | None


def _chains(bare: str) -> Iterator[_Chain]:
    # For each open bracket or CASE: what opened it, and the latest comparison and join outside it.
    outer: list[tuple[str, str | None, str | None]] = []
    latest = join = None
    for piece in _PIECE.findall(bare):
        if piece in ("(", "[", "case"):
            outer.append((piece, latest, join))
            latest = join = None
        elif outer and (piece in (")", "]") or (piece, outer[-1][0]) == ("end", "case")):
            _, latest, join = outer.pop()
        elif (piece, latest) == ("and", "between"):
            latest, join = "between and", None
        elif piece in _SEPARATORS:
            latest = join = None
        elif piece in _JOINS:
            join = piece
        elif piece in _EQUALITIES | _ORDERINGS | _TESTS:
            if latest:
                yield _Chain(latest, piece, join)
            latest, join = piece, None


def refuse_python_habits(sql: str) -> None:
    """Raise JobError for what is valid SQL with another meaning than in Python or pandas."""
    bare = without_text(sql)
    for chain in _chains(bare):
        # In `a = b || c IS TRUE`, || joins texts.
        if chain.join and (chain.join, chain.second) != ("||", "is"):
            raise JobError(
                f"{sql!r} has {chain.join} between two comparisons, where SQL applies it to the values "
                f"beside it. Write {_JOINS[chain.join]}, as in a > 1 {_JOINS[chain.join]} b < 9."
            )
        if chain.second in _ORDERINGS:
            raise JobError(chained_comparison(sql))
    if _INDEX_ZERO.search(bare):
        raise JobError(f"{sql!r} asks for item 0, which is always null. A list's first item is [1].")


def has_chain(sql: str) -> bool:
    """Such as `a = b = c`, which is right or wrong by its types."""
    return any(chain.first not in _TESTS for chain in _chains(without_text(sql)))


def chained_comparison(sql: str) -> str:
    return (
        f"{sql!r} chains comparisons, so that SQL would compare the first one's true or false with the next "
        "value. Join them with AND, as in 3 < x AND x < 8, or use BETWEEN, which includes both ends."
    )


def operator_advice(sql: str) -> str:
    """For an expression that has failed: the SQL for any of Python's operators that it has."""
    bare = without_text(sql)
    if re.search(r"&|(?<!\|)\|(?!\|)|(^|[(&|]|\band|\bor)\s*[~!]", bare):
        return ". Conditions are joined with AND, OR and NOT, not with &, | and ~."
    return ". For a power, write power(a, b)." if "**" in bare or "^" in bare.replace("^@", "") else ""


def was_corrected(sql: str) -> bool:
    """Whether release 0.1.0 may have stored wrong rows for it, which a key of its own keeps from reuse."""
    bare = without_text(sql)
    has_float_list = _FLOAT_IN_LIST.search(bare) and _FLOAT.search(bare)
    has_habit = _INDEX_ZERO.search(bare) or _BARE_DATE.search(bare) or any(_chains(bare))
    return bool(has_float_list or has_habit or re.search(r"\binterval\b", bare))
