"""Pad rows into a batch, with the code that makes a loader's torch batches."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.reading.arguments import ArgumentError, one_of
from shardwright.reading.formats import formatter, optional_import
from shardwright.reading.framework_compat import calling_collator
from shardwright.reading.rows.base import Tokens
from shardwright.reading.rows.batch import Lists, OutputBatch, Values
from shardwright.reading.token_batches import OWN_LOSS_MASKS, attention_mask_of

_Rows = Sequence[Mapping[str, Any]]
_RIGHT_CALL = "Pass train_dataset=ds.for_model() and data_collator=ds.collator()."
# What follows if one of these columns is left out.
_LOSSES = {
    **dict.fromkeys(("assistant_masks", *OWN_LOSS_MASKS), "prompts are learnt"),
    "seq_lengths": "packed documents see each other",
}
# These of transformers add an attention_mask or number the positions anew, which hides documents' borders.
_JOINING_COLLATORS = {
    "DataCollatorWithPadding",
    "DataCollatorForSeq2Seq",
    "DataCollatorForTokenClassification",
    "DataCollatorWithFlattening",
}


@dataclass(frozen=True)
class Collator:
    """Takes the rows of `for_model`, and also plain ones."""

    tokens: Tokens
    padding_side: str

    def __post_init__(self) -> None:
        one_of("padding_side", self.padding_side, ("right", "left"))

    def __call__(self, rows: _Rows) -> dict[str, Any]:
        torch = optional_import("torch")
        if not all(isinstance(row, Mapping) for row in rows):
            raise ArgumentError("the collator takes a list of rows, each a dict.")
        if any("position_ids" in row and "attention_mask" not in row for row in rows):
            rows = [row if "position_ids" in row else _as_one_document(torch, row) for row in rows]
        if len({"labels" in row for row in rows}) > 1 and any(row.get("label", 0) is None for row in rows):
            raise ArgumentError("some rows' label is null. Leave them out: ds.filter('label IS NOT NULL').")
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: _column(torch, [row.get(name) for row in rows]) for name in names}
        batch = formatter("torch", self.tokens._replace(classifier=True))(OutputBatch(columns, len(rows)))
        if isinstance(columns.get("input_ids"), Lists):
            # These are inputs already. What they lack would join packed documents, or the model cannot take.
            batch = {name: batch[name] for name in names if name in batch}
        if "labels" in batch or all(row.get("label") is None for row in rows):
            batch.pop("label", None)
        if self.padding_side == "left":
            self._pad_left(batch, rows)
        return {name: _padded_numbers(torch, values) for name, values in batch.items()}

    def _pad_left(self, batch: dict[str, Any], rows: _Rows) -> None:
        """Moves each row's padding to its start, in the ids and in all that has a value for each of them."""
        groups = {name: [name, f"{name}_mask", attention_mask_of(name)] for name, _ in self.tokens.other_ids}
        groups.pop("labels", None)
        groups["input_ids"] = [name for name in batch if not any(name in group for group in groups.values())]
        for ids, names in groups.items():
            if ids not in batch:
                continue
            lengths = [_length(row.get(ids)) for row in rows]
            for name in names:
                own = [_length(row.get(name)) if row.get(name) is not None else None for row in rows]
                if name in batch and all(
                    size in (None, length) for size, length in zip(own, lengths, strict=True)
                ):
                    batch[name] = _shifted(batch[name], lengths, batch[ids].shape)


def check_collator(rows: _Rows) -> None:
    """For the rows of `for_model`, on their way to whichever collator the caller chose."""
    collate, kept = calling_collator()
    if not rows or "labels" not in rows[0]:
        return
    if _makes_own_labels(collate):
        raise ArgumentError(
            "DataCollatorForLanguageModeling would replace these rows' labels, so that prompts are learnt "
            f"and packed documents see each other. {_RIGHT_CALL}"
        )
    if not any("position_ids" in row and "attention_mask" not in row for row in rows):
        return
    if type(collate).__name__ in _JOINING_COLLATORS:
        raise ArgumentError(
            f"{type(collate).__name__} would let packed documents see each other. {_RIGHT_CALL}"
        )
    if kept is not None and "position_ids" not in kept:
        warnings.warn("This model takes no position_ids, so packed documents see each other.", stacklevel=2)


def warn_of_dropped_columns(columns: Collection[str]) -> None:
    """For plain rows. Trainer removes the columns that the model does not name, before any collator."""
    collate, kept = calling_collator()
    for name, loss in _LOSSES.items():
        if name in columns and (_makes_own_labels(collate) or (kept is not None and name not in kept)):
            warnings.warn(f"The column {name} is ignored, so {loss}. {_RIGHT_CALL}", stacklevel=2)


def warn_unless_for_trl(columns: Collection[str]) -> None:
    """For a copy in `datasets`, whose reader cannot be seen. Only trl's trainers use these columns."""
    for name, loss in _LOSSES.items():
        if name in columns and "trl" not in sys.modules:
            warnings.warn(
                f"trl uses the column {name}, but transformers' Trainer would drop it, so that {loss}. "
                f"For Trainer: {_RIGHT_CALL}",
                stacklevel=4,
            )


def _makes_own_labels(collate: Any) -> bool:
    """transformers' stock collator, for a causal model. trl's has the same name, and no `mlm`."""
    return (
        type(collate).__name__ == "DataCollatorForLanguageModeling" and getattr(collate, "mlm", None) is False
    )


def _as_one_document(torch: Any, row: Mapping[str, Any]) -> Mapping[str, Any]:
    """For an unpacked row among packed ones, whose borders a model ignores if the batch has a mask."""
    others = {name: value for name, value in row.items() if name != "attention_mask"}
    return others | {"position_ids": torch.arange(len(row["input_ids"]))}


def _length(value: Any) -> int:
    """-1 for what is no sequence of tokens."""
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else -1


def _shifted(values: Any, lengths: list[int], shape: tuple[int, int]) -> Any:
    torch, width = optional_import("torch"), shape[1]
    if not all(isinstance(row, torch.Tensor) and row.ndim == 1 for row in values):
        return values
    full = [torch.nn.functional.pad(row, (0, width - len(row))) for row in values]
    return torch.stack([row.roll(width - length) for row, length in zip(full, lengths, strict=True)])


def _column(torch: Any, values: list[Any]) -> Values:
    """Tensors of ids are joined directly, which saves making a Python number of each."""
    if all(
        isinstance(value, torch.Tensor) and value.ndim == 1 and value.dtype == torch.int64 for value in values
    ):
        return Lists(np.concatenate(values), [len(value) for value in values], pa.list_(pa.int64()))
    return values


def _padded_numbers(torch: Any, values: Any) -> Any:
    """Other lists of numbers, such as a weight for each token, are padded with 0."""
    if not isinstance(values, list) or not all(isinstance(row, torch.Tensor) and row.ndim for row in values):
        return values
    alike = len({row.shape[1:] for row in values}) == 1
    return torch.nn.utils.rnn.pad_sequence(values, batch_first=True) if alike else values
