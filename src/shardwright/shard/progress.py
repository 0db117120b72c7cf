"""How much of a shard is done. A row counts when the steps have dealt with it, not when it is read."""

from __future__ import annotations

from dataclasses import dataclass

from shardwright.shard.heartbeat import Heartbeat


@dataclass
class StepProgress:
    # Only the user's functions can be so slow that the rows of one block take long.
    is_users: bool
    given: int = 0
    passed_on: int = 0
    # Of the batch in hand.
    called: int = 0


class ShardProgress:
    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self.steps: list[StepProgress] = []
        self.bytes_read = 0
        self.rows_read = 0

    def update(self) -> None:
        """Give the heartbeat what was read, times the mean share of it that the user's steps have done."""
        reached, shares = 1.0, []
        for step in self.steps:
            if step.is_users:
                shares.append(reached * ((step.passed_on + step.called) / step.given if step.given else 1))
            reached *= step.passed_on / step.given if step.given else 1
        done = sum(shares) / len(shares) if shares else reached
        self._heartbeat.advance(round(done * self.bytes_read), round(done * self.rows_read))
