"""A prompt and its answer as one row of ids, of which only the answer's are learnt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.steps.tokens.documents import Numbers
from shardwright.steps.tokens.ragged import Ragged

Encode = Callable[[pa.ChunkedArray], Ragged]


def prompted(prompts: pa.ChunkedArray, answers: pa.ChunkedArray, encode: Encode) -> tuple[Ragged, Numbers]:
    """The rows, and their prompts' lengths. A prompt has the ids that it has alone, as at inference.

    An answer is not tokenized alone if that can be helped, since many tokenizers put a space before a
    text. It is tokenized after its prompt, or after a line end if a token would span the two.
    """
    prompts, answers = prompts.cast(pa.large_string()), answers.cast(pa.large_string())
    heads = encode(prompts)
    tails = _ids_after(prompts, heads.rows(), answers, encode)
    for lead in ("\n", ""):
        if left := [index for index in range(len(answers)) if index not in tails]:
            leads = pa.chunked_array([[lead] * len(left)], pa.large_string())
            found = _ids_after(leads, encode(leads[:1]).rows() * len(left), answers.take(left), encode)
            tails |= {left[place]: ids for place, ids in found.items()}
    rows = [np.concatenate([head, tails[index]]) for index, head in enumerate(heads.rows())]
    return Ragged.of(rows), heads.lengths


def _ids_after(
    leads: pa.ChunkedArray, lead_ids: list[NDArray[Any]], texts: pa.ChunkedArray, encode: Encode
) -> dict[int, NDArray[Any]]:
    """By index, the ids of each text that leaves the ids of its lead as they are."""
    joined = encode(pc.binary_join_element_wise(leads, texts, pa.scalar("", pa.large_string())))
    return {
        index: ids[len(lead) :]
        for index, (lead, ids) in enumerate(zip(lead_ids, joined.rows(), strict=True))
        if np.array_equal(ids[: len(lead)], lead)
    }


def mask_after(zeros: Numbers, lengths: Numbers) -> Ragged:
    """Rows of these lengths that start with so many zeros, and go on with ones."""
    runs = np.stack([zeros, lengths - zeros], axis=1).ravel()
    return Ragged(np.repeat(np.tile(np.array([0, 1], np.int8), len(lengths)), runs), lengths)
