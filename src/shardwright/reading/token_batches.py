"""Token rows as the int64 arrays that a causal language model trains on."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import ShardwrightError
from shardwright.reading.arrays import flat_lists, is_integer_lists
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.base import Tokens
from shardwright.reading.rows.batch import Lists, OutputBatch

# The label that torch's cross entropy ignores.
IGNORED = -100
# Columns of the caller's own with a value for each token, and what pads them.
_OWN_COLUMNS = {"labels": IGNORED, "attention_mask": 0, "position_ids": 0, "token_type_ids": 0}

_Lists = tuple[NDArray[Any], list[int]]


def token_arrays(batch: OutputBatch, tokens: Tokens) -> tuple[dict[str, Ints], list[str]]:
    """The model's inputs, and the names of the columns that are no part of them."""
    if (found := _lists(batch, "input_ids")) is None:
        return {}, list(batch.columns)
    ids, lengths = found
    width = max(tokens.pack_length, max(lengths, default=0))
    arrays = {"input_ids": _padded(ids, lengths, width, tokens.pad_id or 0)}
    documents, masks = _lists(batch, "seq_lengths"), _lists(batch, "assistant_masks")
    if documents is not None:
        arrays["position_ids"], starts = _positions(documents, lengths, width)
        arrays["labels"] = _labels(arrays["input_ids"], lengths, masks, starts)
    elif tokens.pack_length and masks is None:
        # Packed rows without their borders: the caller asked for the ids alone.
        if len(ids) < len(lengths) * width:
            arrays["attention_mask"] = _attention_mask(lengths, width)
    else:
        arrays["attention_mask"] = _attention_mask(lengths, width)
        starts = [row * width for row, length in enumerate(lengths) if length]
        arrays["labels"] = _labels(arrays["input_ids"], lengths, masks, starts)
    if len(batch.columns) == 1 + bool(documents) + bool(masks):
        return arrays, []
    used = {"input_ids", documents and "seq_lengths", masks and "assistant_masks"}
    for name, fill in _OWN_COLUMNS.items():
        if name in batch.columns and (own := _lists(batch, name)):
            size = width if own[1] == lengths else max(own[1])
            arrays[name] = _padded(*own, size, fill)
            used.add(name)
    return arrays, [name for name in batch.columns if name not in used]


def _lists(batch: OutputBatch, name: str) -> _Lists | None:
    if isinstance(found := batch.columns.get(name), Lists) and found.values.dtype.kind in "iu":
        return found.values, found.lengths
    if found is None or not is_integer_lists((column := batch.arrow(name)).type):
        return None
    try:
        return flat_lists(column)
    except ValueError as error:
        raise ShardwrightError(f"column {name!r} cannot become a tensor: {error}.") from None


def _padded(values: NDArray[Any], lengths: list[int], width: int, fill: int) -> Ints:
    if len(values) == len(lengths) * width:
        return values.astype(np.int64).reshape(len(lengths), width)
    padded = np.full((len(lengths), width), fill, np.int64)
    for row, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        padded[row, :length] = values[end - length : end]
    return padded


def _attention_mask(lengths: list[int], width: int) -> Ints:
    return (np.arange(width) < np.array(lengths, np.int64)[:, None]).astype(np.int64)


@lru_cache(maxsize=4)
def counting(width: int) -> Callable[[int], memoryview]:
    """Gives the numbers below a size of at most `width`, without a copy."""
    numbers = np.arange(width, dtype=np.int64).data
    return cache(lambda size: numbers[:size])


def _positions(documents: _Lists, lengths: list[int], width: int) -> tuple[Ints, list[int]]:
    """Each token's place in its document, and where the documents start in the flattened batch."""
    sizes, counts = documents[0].tolist(), documents[1]
    ends = list(accumulate(sizes, initial=0))
    full = lengths.count(width) == len(lengths) and min(sizes, default=0) > 0
    if not full or [ends[last] for last in accumulate(counts)] != list(accumulate(lengths)):
        sizes = _with_padding(sizes, counts, lengths, width)
        ends = list(accumulate(sizes, initial=0))
    positions = np.frombuffer(bytearray().join(map(counting(width), sizes)), np.int64)
    return positions.reshape(len(lengths), width), ends[:-1]


def _with_padding(sizes: list[int], counts: list[int], lengths: list[int], width: int) -> list[int]:
    """The documents' sizes, with each row's padding as one more, so that it is kept apart too."""
    padded: list[int] = []
    for length, count, end in zip(lengths, counts, accumulate(counts), strict=True):
        # In a mixture, a row from an unpacked source has no `seq_lengths`.
        own = sizes[end - count : end] or [length]
        if sum(own) != length or min(own) < 0:
            raise ShardwrightError(
                f"a row has {length} input_ids, and its seq_lengths are {own}. A map that changes one "
                "must change the other."
            )
        padded += own
        padded.append(width - length)
    return list(filter(None, padded))


def _labels(ids: Ints, lengths: list[int], masks: _Lists | None, starts: list[int]) -> Ints:
    labels = ids.copy()
    if masks is not None:
        if any(count not in (0, length) for count, length in zip(masks[1], lengths, strict=True)):
            raise ShardwrightError(
                "a row's assistant_masks and input_ids differ in length. A map that changes one must "
                "change the other."
            )
        # In a mixture, a row of plain text has no mask, and all of it is learnt.
        np.putmask(labels, _padded(*masks, ids.shape[1], 1) == 0, IGNORED)
    if sum(lengths) < ids.size:
        for row, length in enumerate(lengths):
            labels[row, length:] = IGNORED
    # Otherwise the end of one document would be trained to predict the start of the next.
    labels.put(starts, IGNORED)
    return labels
