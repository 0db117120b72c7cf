"""What a run tells of its tasks. A direct run tells nobody, and a flow tells Prefect."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from shardwright.cache.leases import Lease
    from shardwright.tasks.batching import OpenTask
    from shardwright.tasks.messages import Trouble

P = ParamSpec("P")
T = TypeVar("T")


class Reporter:
    def task(self, name: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do a step of the pipeline in the flow's own process."""
        return work(*args, **kwargs)

    def output_claimed(self, lease: Lease) -> None:
        lease.clear_expired()

    def dashboard_found(self, link: str) -> None:
        """That of the Dask cluster."""

    def shards(self, count: int) -> AbstractContextManager[None]:
        """Around a set of tasks for the workers. Those that have not ended in it were abandoned."""
        return nullcontext()

    def shard_began(self, shard: OpenTask) -> None:
        """It may begin again, on another worker."""

    def logging_to(self, shard: OpenTask) -> AbstractContextManager[None]:
        """What the run says in this block belongs to that shard."""
        return nullcontext()

    def shard_troubled(self, shard: OpenTask, trouble: Trouble) -> None:
        """An attempt is stuck, was stopped, or is followed by another."""

    def shard_ended(self, shard: OpenTask, seconds: float, failure: str | None) -> None:
        """`failure` is the error, if it has failed for good."""
