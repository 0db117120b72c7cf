"""The cache as one task uses it."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardwright.cache.blobs import BlobWriter
from shardwright.cache.paged_blobs import PagedBlobWriter
from shardwright.cache.store import Store
from shardwright.errors import ShardwrightError
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.progress import ShardProgress

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TaskWorkspace:
    def __init__(self, store: Store, heartbeat: Heartbeat, cleanup: ExitStack) -> None:
        self.store = store
        self.heartbeat = heartbeat
        self.progress = ShardProgress(heartbeat)
        self.cleanup = cleanup
        self.blobs: list[str] = []

    def tick(self) -> None:
        self.heartbeat.tick()

    def new_blob(self, *, paged: bool = False) -> BlobWriter:
        return self.cleanup.enter_context((PagedBlobWriter if paged else BlobWriter)(self.store, self.tick))

    def keep_blob(self, blob: BlobWriter) -> str:
        self.blobs.append(blob.keep())
        return self.blobs[-1]


@contextmanager
def open_workspace(store: Store, heartbeat: Heartbeat) -> Iterator[TaskWorkspace]:
    """Whatever was begun in it and not kept is removed on the way out."""
    with explain_full_disk(store), ExitStack() as cleanup:
        yield TaskWorkspace(store, heartbeat, cleanup)


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


@contextmanager
def explain_full_disk(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        place = store.location if store.local_path("") else f"{store.location} or its scratch folder (TMPDIR)"
        raise ShardwrightError(
            f"the disk is full: cannot write to {place} ({error.strerror}).\n"
            "Free some space, for instance with `shardwright gc`, and run the job again."
        ) from None
