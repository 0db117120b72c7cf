"""A dataset's first rows as a table, which is how a notebook shows it."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from shardwright.columns.type_names import type_name
from shardwright.errors import excerpt

if TYPE_CHECKING:
    from shardwright.reading.dataset import Dataset

_ROWS = 10
_COLUMNS = 50
_CHARACTERS = 200
# Without these, Jupyter typesets whatever stands between two dollar signs. One is for each MathJax version.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_CELL_STYLE = "text-align: left; vertical-align: top; white-space: pre-wrap"


def html_table(dataset: Dataset) -> str:
    length, schema = dataset._order.length, dataset._rows.schema
    batch = dataset._fetch(np.arange(min(dataset._order.end, _ROWS)))
    names = list(batch.columns)[:_COLUMNS]
    types = {field.name: f"<br><small>{_text(type_name(field.type))}</small>" for field in schema or ()}
    columns = [batch.values(name) for name in names]
    head = _row("th", "", [_text(name) + types.get(name, "") for name in names])
    body = "".join(
        _row("td", str(row), [_text(values[row]) for values in columns]) for row in range(batch.rows)
    )
    rows = (
        f"{batch.rows} rows of an endless dataset" if length is None else f"{batch.rows} of {length:,} rows"
    )
    return (
        f'<div class="{_NO_MATH}" style="overflow-x: auto">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        f"<p>{rows}, {len(names)} of {len(batch.columns):,} columns</p></div>"
    )


def _row(tag: str, label: str, cells: list[str]) -> str:
    joined = "".join(f'<{tag} style="{_CELL_STYLE}">{cell}</{tag}>' for cell in cells)
    return f"<tr><th>{label}</th>{joined}</tr>"


def _text(value: object) -> str:
    if value is None:
        return "<i>null</i>"
    if isinstance(value, list | bytes):  # No more than this can show, and all of it may be huge.
        value = value[:_CHARACTERS]
    return escape(excerpt(str(value), _CHARACTERS))
