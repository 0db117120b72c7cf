"""Let several builds share the workers, with no threads.

A build is a generator. It yields a `Round` whenever it has tasks to run, and goes on when they are done.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from shardwright.shard.task import Outcome, Task


@dataclass(frozen=True)
class Round:
    """The arguments of `Dispatcher.execute`."""

    title: str
    tasks: Iterable[Task]
    sizes: Sequence[int]
    done: Callable[[Task, Outcome], None]


# What a round's `done` raises is thrown into the generator.
Rounds = Generator[Round, None, None]


def run_rounds(work: Rounds, execute: Callable[..., None]) -> None:
    this = next(work, None)
    while this:
        try:
            execute(this.title, this.tasks, this.sizes, this.done)
        except Exception as error:
            this = _throw(work, error)
        else:
            this = next(work, None)


def together(works: Sequence[Rounds]) -> Rounds:
    """Each round holds the next round of every build that has one.

    A failure ends the round for all, so a build must ask again for the tasks that were not done.
    """
    due = {work: this for work in works if (this := next(work, None))}
    while due:
        joined = _JoinedRound(due)
        try:
            yield joined.as_round()
        except Exception as error:
            failed = joined.failed or next(iter(due))
            after = {failed: _throw(failed, error)}
        else:
            after = {}
        due = {work: this for work in due if (this := after[work] if work in after else next(work, None))}


def _throw(work: Rounds, error: Exception) -> Round | None:
    try:
        return work.throw(error)
    except StopIteration:
        return None


class _JoinedRound:
    def __init__(self, rounds: dict[Rounds, Round]) -> None:
        self._rounds = rounds
        self._owners: dict[int, Rounds] = {}
        # The build whose `done` has raised.
        self.failed: Rounds | None = None

    def as_round(self) -> Round:
        rounds = self._rounds.values()
        title = "; ".join(dict.fromkeys(each.title for each in rounds))
        return Round(title, self._tasks(), [size for each in rounds for size in each.sizes], self._done)

    def _tasks(self) -> Iterator[Task]:
        for work, each in self._rounds.items():
            for task in each.tasks:
                self._owners[id(task)] = work
                yield task

    def _done(self, task: Task, outcome: Outcome) -> None:
        self.failed = work = self._owners.pop(id(task))
        self._rounds[work].done(task, outcome)
        self.failed = None
