"""What the Hub said of a dataset at one commit. A ledger keeps it, to plan a run with no network."""

from typing import Any

import msgspec


class HubSnapshot(msgspec.Struct):
    # As the job gave them.
    dataset: str
    revision: str
    config: str | None
    commit: str
    # What the card says of that config.
    card: dict[str, Any]
    # Each file's size and hash, by its path.
    files: dict[str, tuple[int, str]]
