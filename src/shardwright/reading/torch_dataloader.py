"""A `Loader` as a torch DataLoader, which is what accelerate and Lightning take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from inspect import signature
from typing import TYPE_CHECKING, Any

from shardwright.reading.arguments import ArgumentError, one_of
from shardwright.reading.dataset import Dataset
from shardwright.reading.formats import optional_import
from shardwright.reading.framework_compat import (
    active_in_accelerate,
    calling_accelerator,
    calling_trainer,
    skipped_by_accelerate,
)
from shardwright.reading.loader import Loader

if TYPE_CHECKING:
    import torch
else:
    torch = optional_import("torch")


class LoaderBatches(torch.utils.data.IterableDataset[Any]):
    """Finished batches. Being iterable keeps Lightning from adding a sampler that splits them again."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return self.loader._epoch_steps()

    def __iter__(self) -> Iterator[Any]:
        if skipped_by_accelerate():
            if trainer := calling_trainer():  # Its `set_epoch` does not get through the skipping loader.
                self.loader.set_epoch(int(trainer.state.epoch))
            if self.loader._coming().start:
                raise ArgumentError(
                    "this loader has loaded a state and goes on from there, so skip_first_batches would lose "
                    "rows. Use only one of the two."
                )
        return iter(self.loader)


class ResumableDataLoader(torch.utils.data.DataLoader[Any]):
    """Made by `Dataset.to_dataloader`. It has torch's constructor, which Lightning calls to copy it."""

    dataset: LoaderBatches
    _accelerator: Any = None
    # accelerate reads these two: whether the last batch is out, and the rows of all ranks in its step.
    end_of_dataloader = False
    remainder = -1

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # torch's iterator takes as long for a batch as making it does, so it is used only to pin.
        batches = super().__iter__() if self.pin_memory else iter(self.dataset)
        return batches if self._accelerator is None else self._accelerated(batches)

    def __len__(self) -> int:
        """The batches that each rank gets in a whole epoch, even if a loaded state leaves fewer."""
        return len(self.dataset)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        self.dataset.loader.load_state_dict(state, remix)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`accelerator.prepare` asks this, or else builds a loader that has no state and splits again."""
        if (accelerator := calling_accelerator()) is not None:
            self._prepare(accelerator)
        return self._accelerator is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `accelerator.save_state` stores the state without being asked."""
        return bool(self._accelerator and self._accelerator.use_stateful_dataloader)

    def _prepare(self, accelerator: Any) -> None:
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise ArgumentError(
                "to_dataloader's batch_size counts the rows of one process. Turn split_batches off, and "
                f"divide batch_size by {accelerator.num_processes}."
            )
        self._accelerator, loader = accelerator, self.dataset.loader
        if loader._given_ranks == (None, None):
            # Neighbouring processes that hold parts of one model need the same rows.
            split = accelerator.parallelism_config
            together = split.tp_size * split.cp_size if split else 1
            loader._given_ranks = accelerator.process_index // together, accelerator.num_processes // together

    def _accelerated(self, batches: Iterator[Any]) -> Iterator[Any]:
        """What accelerate's own loader does besides splitting."""
        accelerator, loader = self._accelerator, self.dataset.loader
        send_to_device = optional_import("accelerate.utils").send_to_device
        plan = loader._coming()
        self.end_of_dataloader = False
        self.remainder = 0 if plan.drop_last else (plan.order.end - plan.start) % plan.step_rows
        with active_in_accelerate(accelerator, self):
            for step, batch in enumerate(batches, 1):
                self.end_of_dataloader = step == plan.steps
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, non_blocking=accelerator.non_blocking)
                yield batch


def to_dataloader(
    dataset: Dataset, batch_size: int, num_workers: int, pin_memory: bool, options: dict[str, Any]
) -> ResumableDataLoader:
    if "shuffle" in options:
        raise ArgumentError("to_dataloader keeps the dataset's order. Use ds.shuffle().to_dataloader(...).")
    known = [name for name in signature(Loader).parameters if name != "dataset"]
    for name in options:
        one_of("argument", name, [*known, "pin_memory"])
    options = {"format": "python" if options.get("collate_fn") else "torch"} | options
    loader = Loader(dataset, batch_size, num_workers=num_workers, **options)
    loader._template = replace(loader._template, classifier=True)
    return ResumableDataLoader(
        LoaderBatches(loader), batch_size=None, collate_fn=_same, pin_memory=pin_memory
    )


def _same(batch: Any) -> Any:
    return batch
