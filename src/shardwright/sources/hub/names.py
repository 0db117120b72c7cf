"""Tell a dataset's name on the Hub from a path."""

from __future__ import annotations

import os

from shardwright.job.source import HUB_NAME
from shardwright.sources.formats.detection import format_by_ending


def names_a_hub_dataset(text: str, *, is_expected: bool = False) -> bool:
    """`data/trian.jsonl` is a mistyped path, and no question for the Hub, unless a dataset `is_expected`."""
    if not HUB_NAME.fullmatch(text) or os.path.lexists(text):
        return False
    return is_expected or not format_by_ending(text)
