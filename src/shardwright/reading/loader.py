"""Batches for training: an exact length, equal ranks, and a state that resumes on any topology."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from shardwright.reading.arguments import ArgumentError, epoch_number, whole_number
from shardwright.reading.dataset import Dataset
from shardwright.reading.formats import formatter
from shardwright.reading.framework_compat import (
    lightning_is_resuming,
    lightning_trainer,
    load_lightning_states,
)
from shardwright.reading.lightning_epochs import ENDLESS_STEPS, resumed_start
from shardwright.reading.loader_state import Remix, StateFormat
from shardwright.reading.rank_batches import RankBatches
from shardwright.reading.ranks import find_ranks


@dataclass
class _Progress:
    """A loader's position, in rows of all ranks, so that it holds for any ranks and batch size."""

    epoch: int = 0
    # Where a pass begins: 0, or the position of a loaded state.
    start: int = 0
    position: int = 0
    # The last batch is out, whether or not the caller has asked for another.
    finished: bool = False
    remix: Remix | None = None


class Loader:
    """With `W` ranks, rank `r` gets rows `r`, `r + W`, ... of the epoch, whatever the number of workers.

    Every rank gets `len(loader)` batches. `drop_last` drops an incomplete last step. Otherwise a
    rank with no row in that step repeats one from the epoch's start or, without `pad_ranks`, gets
    an empty batch. A finished pass advances the epoch; one that was left starts over.

    `collate_fn` gets a list of rows or, with another `format`, the batch in that format. It and
    the dataset's maps run in the workers. A worker that gives no batch in `timeout` seconds is an error.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 32,
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int = 0,
        format: str = "python",
        collate_fn: Callable[[Any], Any] | None = None,
        drop_last: bool = False,
        pad_ranks: bool = True,
        *,
        timeout: float = 300,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ArgumentError(f"Loader needs a shardwright dataset, not a {type(dataset).__name__}.")
        if collate_fn is not None and not callable(collate_fn):
            raise ArgumentError(f"collate_fn must be a function, not {collate_fn!r}.")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ArgumentError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        formatter(format, dataset._rows.tokens)  # A wrong format fails here, not in a worker.
        self._given_ranks = rank, world_size
        self._workers = whole_number("num_workers", num_workers)
        self._timeout = float(timeout)
        self._progress = _Progress()
        # Whether Lightning has begun a pass, and whether an epoch or a state has been chosen since its last.
        self._fitting = self._chosen = False
        self._states = StateFormat(dataset)
        self._template = RankBatches(
            order=dataset._order,
            rows=dataset._rows,
            batch_size=whole_number("batch_size", batch_size, 1),
            format=format,
            collate=collate_fn,
            drop_last=drop_last,
            pad_ranks=pad_ranks,
            ranks=find_ranks(rank, world_size),
        )

    def __len__(self) -> int:
        """The batches that each rank gets in the coming pass."""
        if lightning_trainer():  # It asks once, and takes the answer for every epoch.
            return self._epoch_steps()
        self._template.order.finite_length()
        return self._coming().steps

    def __iter__(self) -> Generator[Any, None, None]:
        trainer = lightning_trainer()
        return self._lightning_pass(trainer) if trainer and trainer.training else self._pass()

    def set_epoch(self, epoch: int) -> None:
        """Choose the coming pass's epoch. Naming that of a loaded state keeps its position."""
        epoch, self._chosen = epoch_number(epoch), True
        if epoch != self._progress.epoch or self._progress.finished:
            self._progress = _Progress(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank. It counts the batches handed out, not those read ahead."""
        return self._states.write(self._progress.epoch, self._progress.position, self._progress.remix)

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        """Go on with the first row that no rank was given. Nothing before it is read.

        With `remix`, the state may be of a mixture with other probabilities, or one that lacked the last
        sources of this one. Each source goes on where it stood.
        """
        epoch, position, remixed = self._states.read(state, remix)
        self._progress = _Progress(epoch, position, position, remix=remixed)
        self._chosen = True

    def _epoch_steps(self) -> int:
        if self._template.order.length is None and lightning_trainer():
            return ENDLESS_STEPS
        self._template.order.finite_length()
        return replace(self._template, ranks=find_ranks(*self._given_ranks)).steps

    def _pass(self) -> Generator[Any, None, None]:
        rank_batches = self._coming()
        progress = self._progress = self._coming_progress()
        return self._run(rank_batches, progress)

    def _lightning_pass(self, trainer: Any) -> Generator[Any, None, None]:
        """Decides nothing until the first batch, since Lightning makes the iterator before it has resumed."""
        load_lightning_states(trainer)
        progress, coming = self._progress, self._coming()
        if self._chosen:
            if coming.start and trainer.ckpt_path:
                start = resumed_start(trainer, coming, self._epoch_steps())
                if progress.remix and start is not None and start < coming.start:
                    progress = replace(progress, remix=self._states.rewound(progress.remix, start))
                self._progress = (
                    _Progress(coming.epoch + 1) if start is None else replace(progress, start=start)
                )
        elif lightning_is_resuming(trainer):  # At an epoch's end, where it loads no state.
            self._progress = _Progress(trainer.current_epoch)
        elif not self._fitting:
            self.set_epoch(max(coming.epoch, trainer.current_epoch))
        elif progress.position:  # The last pass may have been left early, and must not start over.
            self.set_epoch(progress.epoch + 1)
        self._fitting, self._chosen = True, False
        yield from self._pass()

    def _coming_progress(self) -> _Progress:
        progress = self._progress
        return (
            _Progress(progress.epoch + 1) if progress.finished else replace(progress, position=progress.start)
        )

    def _coming(self) -> RankBatches:
        coming = self._coming_progress()
        order = coming.remix.order if coming.remix else self._template.order
        # Looked up anew, since the process group may be younger than the loader.
        ranks = find_ranks(*self._given_ranks)
        return replace(self._template, order=order, ranks=ranks, epoch=coming.epoch, start=coming.start)

    def _run(self, rank_batches: RankBatches, progress: _Progress) -> Generator[Any, None, None]:
        steps, step_rows, end = rank_batches.steps, rank_batches.step_rows, rank_batches.order.end
        if self._workers:
            from shardwright.reading.workers.pool import batches_from_workers

            batches = batches_from_workers(rank_batches, self._workers, self._timeout)
        else:
            batches = rank_batches.batches()
        with closing(batches):
            for step, batch in enumerate(batches, 1):
                progress.position = min(end, rank_batches.start + step * step_rows)
                progress.finished = step == steps
                yield batch
        if self._progress is progress:
            self._progress = _Progress(rank_batches.epoch + 1)
