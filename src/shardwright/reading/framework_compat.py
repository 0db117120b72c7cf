"""What accelerate, Lightning and transformers' Trainer are doing with the data that they ask for.

None of them tells a dataset that it will split the rows again, drop columns or end an epoch early, and
a dataset that does not know loses rows. So the call stack is read. The names used for that are
undocumented, and are all here. Nothing here imports a framework.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
_LIGHTNING_LOOPS = tuple(f"{package}.loops" for package in _LIGHTNING)
_LIGHTNING_FETCHERS = tuple(f"{package}.loops.fetchers" for package in _LIGHTNING)
_LIGHTNING_LENGTHS = ("lightning.fabric.utilities.data", "lightning_fabric.utilities.data")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _frames(*modules: str) -> Iterator[FrameType]:
    """The running calls, innermost first, in modules whose names start so. A forked worker inherits them."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if _module(frame).startswith(modules):
            yield frame
        frame = frame.f_back


def _caller(module: str, *classes: str) -> Any:
    """The innermost object of one of these classes that is in a method, or None."""
    for frame in _frames(module):
        if frame.f_code.co_qualname.partition(".")[0] in classes:
            return frame.f_locals.get("self")
    return None


def starting_torch_worker() -> bool:
    return _caller("torch.utils.data.dataloader", "_MultiProcessingDataLoaderIter") is not None


def calling_collator() -> tuple[Any, list[str] | None]:
    """The `collate_fn` of the DataLoader that is asking, and the columns that Trainer lets reach it."""
    fetcher = _caller("torch.utils.data._utils.fetch", "_MapDatasetFetcher", "_IterableDatasetFetcher")
    collate = getattr(fetcher, "collate_fn", None)
    if type(collate).__name__ == "RemoveColumnsCollator":
        return collate.data_collator, collate.signature_columns  # type: ignore[union-attr]
    return collate, None


def split_by_accelerate() -> bool:
    """Whether accelerate is asking, and will share out among the ranks whatever it gets."""
    return _caller("accelerate.data_loader", "DataLoaderDispatcher", "IterableDatasetShard") is not None


def skipped_by_accelerate() -> bool:
    """Whether the loader that `skip_first_batches` made is asking, and will drop some batches."""
    return bool(getattr(_caller("accelerate.data_loader", "SkipDataLoader"), "skip_batches", 0))


def calling_trainer() -> Any:
    return _caller("transformers.trainer", "Trainer")


def calling_accelerator() -> Any:
    return _caller("accelerate.accelerator", "Accelerator")


@contextmanager
def active_in_accelerate(accelerator: Any, loader: Any) -> Iterator[None]:
    """Lets `accumulate` and `gather_for_metrics` read the loader's `end_of_dataloader` and `remainder`."""
    accelerator.gradient_state._add_dataloader(loader)
    try:
        yield
    finally:
        accelerator.gradient_state._remove_dataloader(loader)


def lightning_trainer() -> Any:
    """The Trainer, if Lightning itself is asking for batches or a length. None within the user's hooks."""
    # Its loops call hooks too, so they count only if nothing but `len` lies between them and here.
    others = (frame for frame in _frames("") if frame.f_code.co_name != "__len__")
    nearest = next((name for name in map(_module, others) if not name.startswith("shardwright.")), "")
    if not nearest.startswith(_LIGHTNING_LOOPS) and not any(
        _frames(*_LIGHTNING_FETCHERS, *_LIGHTNING_LENGTHS)
    ):
        return None
    trainers = (getattr(frame.f_locals.get("self"), "trainer", None) for frame in _frames(*_LIGHTNING_LOOPS))
    return next(filter(None, trainers), None)


def lightning_batches_done(trainer: Any) -> int:
    """How many batches of this epoch Lightning takes to be behind it."""
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.ready)


def lightning_is_resuming(trainer: Any) -> bool:
    """Whether this is the first epoch since a checkpoint was loaded."""
    return bool(trainer.fit_loop.is_resuming)


def load_lightning_states(trainer: Any) -> None:
    """Lightning forgets the loaders' states if `estimated_stepping_batches` made it set them up early."""
    trainer.fit_loop._load_combined_loader_states()


def awaiting_lightning_rank() -> bool:
    """Lightning runs the script again for each further device, and gives it its rank only in `fit`."""
    launched = "NODE_RANK" in os.environ and "LOCAL_RANK" in os.environ and "RANK" not in os.environ
    return launched and any(name in sys.modules for name in (*_LIGHTNING, *_LIGHTNING_LENGTHS))
