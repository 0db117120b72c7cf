"""The masks that data tokenized elsewhere brings to `pack`: where its padding is, and what is learnt."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.labels import is_list
from shardwright.steps.tokens.output import IDS, KEEP_MASK, LABELS, LOSS_MASKS, MASKS
from shardwright.steps.tokens.ragged import Ragged

Flags = NDArray[np.bool_]

_MASK_LIKE = re.compile("mask|label|loss|weight", re.IGNORECASE)


def own_masks(schema: pa.Schema) -> list[str]:
    return [name for name in _number_lists(schema) if name in (KEEP_MASK, LABELS, *LOSS_MASKS)]


def note_dropped_masks(schema: pa.Schema, read: list[str], note: Callable[[str], None]) -> None:
    for name in _number_lists(schema):
        if name not in (MASKS, *read) and _MASK_LIKE.search(name):
            note(
                f"it drops the column {name!r}. If that is 1 on the tokens to learn, rename it to {MASKS}; "
                "if it is not needed, list it in remove_columns first."
            )


def tokens_that_are_on(column: pa.ChunkedArray, name: str, ids: Ragged, note: Callable[[str], None]) -> Flags:
    """For each of `ids`, whether the column `name` leaves it on. In a row where that is null, all are."""
    lists = column.combine_chunks()
    given = lists.is_valid().to_numpy(zero_copy_only=False)
    fits = given & (lists.value_lengths().fill_null(0).to_numpy() == ids.lengths)
    values = lists.filter(fits).flatten().cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy()
    tokens, rows = np.repeat(fits, ids.lengths), np.repeat(np.flatnonzero(fits), ids.lengths[fits])
    if name == LABELS:
        on = values >= 0
        fits[rows[(on & (values != ids.values[tokens])) | np.isnan(values)]] = False
    else:
        on = values != 0
        fits[rows[np.isnan(values)]] = False
        if name != KEEP_MASK and (fits[rows] & on & (values != 1)).any():
            note(f"the column {name!r} holds weights other than 0 and 1. Those tokens are learnt in full.")
    if (given & ~fits).any():
        wanted = "the token's own id or -100" if name == LABELS else "a number"
        note(
            f"in some rows the column {name!r} does not hold {wanted} for each of {IDS}, so it is dropped "
            "and all of their tokens count. Correct it in a map, or list it in remove_columns first."
        )
    flags: Flags = np.ones(len(ids.values), np.bool_)
    flags[tokens] = on | ~fits[rows]
    return flags


def _number_lists(schema: pa.Schema) -> list[str]:
    def is_number(arrow: Any) -> bool:
        return bool(pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_boolean(arrow))

    return [field.name for field in schema if is_list(field.type) and is_number(field.type.value_type)]
