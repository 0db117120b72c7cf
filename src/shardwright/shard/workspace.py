"""The cache as one task uses it."""

from __future__ import annotations

import errno
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardwright.cache.blobs import BlobWriter
from shardwright.cache.filesystems import http_status
from shardwright.cache.paged_blobs import PagedBlobWriter
from shardwright.cache.store import Store
from shardwright.errors import DataError, ShardwrightError, printable
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.progress import ShardProgress
from shardwright.shard.records import Unsettled
from shardwright.sources.places import Members, find_member, move_fault

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TaskWorkspace:
    def __init__(self, store: Store, heartbeat: Heartbeat, cleanup: ExitStack) -> None:
        self.store = store
        self.heartbeat = heartbeat
        self.progress = ShardProgress(heartbeat)
        self.cleanup = cleanup
        # The files that the task's lines are of, where its shard has several.
        self.members: Members = []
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
        workspace = TaskWorkspace(store, heartbeat, cleanup)
        try:
            yield workspace
        except (DataError, Unsettled) as error:
            # A task that fails leaves no record, in which its fault's member could be found later.
            fault = error.fault if isinstance(error, Unsettled) else error
            if isinstance(fault, DataError) and fault.line and workspace.members:
                move_fault(fault, *find_member(workspace.members, fault.line))
            raise


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


@contextmanager
def explain_full_disk(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise ShardwrightError(f"the disk is full: {_describe_full_disk(error, store)}") from None


def _describe_full_disk(error: OSError, store: Store) -> str:
    # A failed write names no file, so where it was made must tell whose disk it was.
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_in_cache_code = any(module.startswith("shardwright.cache.") for module in modules)
    # The drafts of a remote cache are temporary files.
    if is_in_cache_code if store.local_path("") else http_status(error):
        return (
            f"cannot write to {store.location} ({error.strerror}).\n"
            "Free some space, for instance with `shardwright gc`, and run the job again."
        )
    scratch = tempfile.gettempdir()
    return (
        f"cannot write {printable(str(error.filename or 'a file'))} outside the cache ({error.strerror}).\n"
        f"Temporary files go to {scratch}. Free some space there, or set TMPDIR to a larger disk. "
        "If a step writes files of its own, check their disk too."
    )
