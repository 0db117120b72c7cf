"""Notes: what the user should know about rows that were kept, though they may not be the ones meant."""

from __future__ import annotations

import re
from collections.abc import Iterable

from shardwright.cache.manifest import Report
from shardwright.errors import describe_place, printable
from shardwright.job.units import counted

_SHOWN_OF_A_KIND = 5
_NAME_OR_NUMBER = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")|\d+""")


def stored_notes(report: Report) -> list[str]:
    """Those of the sources and of the steps. A step gives its own as `note` or `notes` in its details."""
    notes = [
        f"column {found.column!r} is stored as JSON, since no Arrow type holds all its values: "
        f"first at {describe_place(found.file, found.line)}"
        for found in report.json_columns
    ]
    notes += report.notes
    for step in report.steps:
        own = [step.details.get("note"), *step.details.get("notes", ())]
        notes += [f"{step.title}: {note}" for note in own if note]
    return notes


def condense(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Lines for pairs of a place and a note. Notes that differ only in names and numbers are one kind.

    Each kind is cut short by itself, so that one which every file has cannot crowd out a rare one.
    """
    places: dict[str, dict[str, None]] = {}
    for place, note in notes:
        places.setdefault(note, {})[place] = None
    kinds: dict[str, list[str]] = {}
    for note, (first, *others) in places.items():
        more = f" and {len(others):,} more" if others else ""
        kinds.setdefault(_NAME_OR_NUMBER.sub("", note), []).append(printable(f"{first}{more}: {note}"))
    lines = []
    for alike in kinds.values():
        lines += alike[:_SHOWN_OF_A_KIND]
        if rest := alike[_SHOWN_OF_A_KIND:]:
            lines[-1] += f" ({counted(len(rest), 'more note')} of this kind)"
    return lines
