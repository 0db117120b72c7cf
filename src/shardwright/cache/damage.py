"""A file of a cache whose bytes are not those that were written."""

from __future__ import annotations

import shlex

from shardwright.errors import ShardwrightError

WRONG_CHECKSUM = "is damaged: its checksum is wrong"
BAD_BATCH = "is damaged: a record batch has the wrong checksum"
CUT_SHORT = "is cut short"


class DamagedFile(ShardwrightError):
    """A run that meets one in its own cache builds it again."""

    def __init__(self, location: str, path: str, fault: str) -> None:
        super().__init__(location, path, fault)
        self.location, self.path, self.fault = location, path, fault
        self.name = f"{location}/{path}"

    def __str__(self) -> str:
        return f"{self.name} {self.fault}. {how_to_repair(self.location)}"


def how_to_repair(location: str) -> str:
    # A run reads no finished part by itself, so it learns of a flipped byte only from `verify`.
    return (
        f"Copy the cache again, or run `shardwright verify {shlex.quote(location)}` and then its job, "
        "which builds only the damaged files again."
    )
