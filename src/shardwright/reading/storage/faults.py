"""Put a failed read of a cache's file in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from shardwright.errors import ShardwrightError

REPAIR = "Copy the cache again, or run `shardwright verify` on it and then its job."


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ShardwrightError(
            f"{name} is missing. If `gc` has removed this version, open the cache again. Otherwise: {REPAIR}"
        ) from None
    except (ValueError, EOFError, OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise ShardwrightError(f"{name} cannot be read: {error.strerror}.") from None
        raise ShardwrightError(f"{name} is damaged: {error}. {REPAIR}") from None
