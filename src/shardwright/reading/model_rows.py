"""Rows one at a time as a model's inputs, for a trainer that samples and batches them itself."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from shardwright.reading.arguments import ArgumentError
from shardwright.reading.collator import check_collator
from shardwright.reading.formats import formatter, optional_import
from shardwright.reading.positions import checked_positions

if TYPE_CHECKING:
    import torch

    from shardwright.reading.dataset import Dataset
else:
    torch = optional_import("torch")


class ModelRows(torch.utils.data.Dataset[dict[str, Any]]):
    """Each row is a torch batch of one, without the batch's axis."""

    def __init__(self, dataset: Dataset) -> None:
        if dataset._order.length is None:
            raise ArgumentError("for_model needs a dataset that ends. Use take(n), or to_dataloader().")
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._row(index, self._formatter())

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        # From a remote cache, the rows are then fetched together.
        self._dataset._expect(checked_positions(self._dataset._order, indices))
        convert = self._formatter()
        rows = [self._row(index, convert) for index in indices]
        check_collator(rows)
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        convert = self._formatter()
        return (self._row(index, convert) for index in range(len(self)))

    def _formatter(self) -> Callable[[Any], dict[str, Any]]:
        return formatter("torch", self._dataset._rows.tokens._replace(classifier=True))

    def _row(self, index: int, convert: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        batch = convert(
            self._dataset._fetch(checked_positions(self._dataset._order, [operator.index(index)]))
        )
        row = {name: values[0] for name, values in batch.items()}
        # Trainer never removes `label`, and would hand it to the model beside `labels`.
        if "labels" in row and isinstance(row.pop("label", None), str):
            raise ArgumentError(
                "column 'label' holds text. For a classifier, add the step encode_labels to the job. For a "
                "language model, leave the column out with select_columns."
            )
        return row
