"""A look at the rows that were written: their lengths, and a few examples."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.cache.findings import Histogram
from shardwright.cache.sampled_rows import plain_row
from shardwright.columns.labels import is_list
from shardwright.display.report.decoding import TokenDecoder
from shardwright.display.samples import lengths_of
from shardwright.steps.measures import Measure
from shardwright.steps.tokens.output import IDS

_EXAMPLES = 6
_MOST_CHARTS = 6
_LABEL = 12


def length_histograms(sample: pa.Table) -> list[Histogram]:
    """Of the longest columns, unless all their values are as long, or as short as labels."""
    varying = [
        (name, found) for name, found in lengths_of(sample).items() if found.max() > max(found.min(), _LABEL)
    ]
    histograms = []
    for name, lengths in sorted(varying, key=lambda pair: -int(pair[1].sum()))[:_MOST_CHARTS]:
        unit = "tokens" if name == IDS else "items" if is_list(sample[name].type) else "characters"
        measure = Measure(f"{name}, in {unit}", 1, 1e6, log=True)
        histograms.append(
            Histogram(measure.name, measure.edges.tolist(), measure.histogram(lengths).tolist())
        )
    return histograms


def examples(sample: pa.Table, decoder: TokenDecoder) -> list[dict[str, Any]]:
    """Evenly spread rows."""
    indices = np.unique(np.linspace(0, sample.num_rows - 1, min(_EXAMPLES, sample.num_rows)).astype(int))
    ids = sample[IDS] if IDS in sample.schema.names else pa.nulls(sample.num_rows)
    return [decoder.text_of(ids[index].as_py()) | plain_row(sample, index) for index in indices.tolist()]
