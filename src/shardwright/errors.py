"""What can go wrong, and how it is put to the user."""

from __future__ import annotations

import os
from dataclasses import dataclass

EXCERPT_CHARACTERS = 160
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class ShardwrightError(Exception):
    """A job, a cache or a read failed. The message says where, why and what to do."""


class JobError(ShardwrightError):
    """The call or the job file is wrong."""


class StepError(ShardwrightError):
    """A step cannot work on these columns, whatever their rows hold."""


class SetupError(ShardwrightError):
    """The user's code raised while it was imported or built. Another attempt may pass."""


class StartShardAgain(ShardwrightError):
    """A step no longer trusts the rows that it gave, and will not repeat its fault in this process."""


@dataclass(eq=False)
class DataError(ShardwrightError):
    """A fault at a place in the input.

    Whoever finds it gives the cause and the line within the shard. The build adds the file
    and turns the line into the file's own.
    """

    cause: str
    line: int | None = None
    raw: str = ""
    advice: str = ""
    file: str = ""
    last_line: int | None = None
    # The user's traceback or stack, where their code is involved.
    trace: str = ""

    def __str__(self) -> str:
        place = describe_place(self.file, self.line, self.last_line)
        lines = [f"{place}: {self.cause}" if place else self.cause]
        if self.raw:
            lines.append(f"  {excerpt(self.raw)}")
        return "\n".join(filter(None, [*lines, self.trace.rstrip(), self.advice]))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.cause,), self.__dict__


class BadRow(DataError):
    """One row is unusable and the rows after it are not: `on_bad_row` decides."""


class TooManyBadRows(DataError):
    """One shard alone has more than `max_bad_rows` allows. Its cause and its line are those of the first."""


class BadFile(DataError):
    """The file cannot be read to its end: `on_bad_file` decides."""


class CodeError(DataError):
    """A step raised on these rows. Unlike other faults in the data, it may pass on another attempt."""


class GeneratorError(BadFile, CodeError):
    """The user's generator raised. It cannot go on past that row, but another call may."""


class TransientError(DataError):
    """An attempt met a failed read or write, or an error that nobody foresaw. The next one may not."""


def is_own_frame(filename: str) -> bool:
    """Whether a frame is the product's or the import system's, and so only noise to the user."""
    return filename.startswith((_PACKAGE_FOLDER, "<frozen ")) or filename.endswith("importlib/__init__.py")


def is_generated(file: str) -> bool:
    """Whether this names a shard of a generator or of data in memory, which has rows and no lines."""
    return file.startswith("<")


def describe_place(file: str, line: int | None, last_line: int | None = None) -> str:
    """`a.jsonl, line 3`, or `a.jsonl, lines 3 to 9`."""
    file = printable(file)
    if line is None:
        return file
    unit = "row" if is_generated(file) else "line"
    lines = f"{unit} {line}" if last_line in (None, line) else f"{unit}s {line} to {last_line}"
    return f"{file}, {lines}" if file else lines


def printable(text: str) -> str:
    """`text` with every control character spelt out, so that data cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def excerpt(text: str, length: int = EXCERPT_CHARACTERS) -> str:
    """The start of `text`, on one line."""
    return printable(text[:length]) + ("..." if len(text) > length else "")
